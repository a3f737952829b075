// What the page may read, each put together from the whole cluster.
import type { Identity } from "../../auth/identity.js";
import type { Mesh } from "../../mesh/mesh.js";
import type { Accounts } from "../../routing/account.js";
import { forbiddenSubject } from "../../routing/publish-rights.js";
import { ANY_TAIL, isValidSubject } from "../../subject/syntax.js";
import { combine } from "../cluster-status.js";
import { sum } from "../format.js";
import type { Observation } from "../observation.js";
import { BadQuery, type Query } from "../query.js";
import { answer, type Input, type AnswerOf, type Question, type NodeShare } from "./answers.js";
import { bySubject, deadLetterRows } from "./dead-letters.js";
import { RowSelection, wantedOf } from "./rows.js";
import type { DeadLetterRow, DeadLetterTable, Gathered, MessagePage, Overview, TableName } from "./shapes.js";
import { Problem } from "./sign-ins.js";

export interface ReadingContext {
  readonly self: string;
  readonly accounts: Accounts;
  readonly query: Query;
  readonly ask: <Name extends Question>(question: Name, input: Input<Name>) => Promise<PeerAnswers<Name>>;
  /** Rejects for one who has not signed in. */
  readonly identify: () => Promise<Identity>;
}

type Reading = (context: ReadingContext) => Promise<object>;

export const READINGS: ReadonlyMap<string, Reading> = new Map<string, Reading>([
  ["overview", overview],
  ["streams", table("streams")],
  ["consumers", table("consumers")],
  ["connections", table("connections")],
  ["leaf-links", table("leaf-links")],
  ["origins", table("origins")],
  ["sessions", table("sessions")],
  ["dead-letters", deadLetters],
  ["stream", async ({ ask, query }) => theOne(await ask("stream", streamNamed(query)), "stream")],
  [
    "consumer",
    async ({ ask, query }) =>
      theOne(
        await ask("consumer", { ...streamNamed(query), consumer: required(query, "consumer") }),
        "consumer",
      ),
  ],
  ["messages", messages],
]);

async function overview({ ask, self }: ReadingContext): Promise<Overview> {
  const { answers } = await ask("server", undefined);
  const { status, cluster, attention, attention_omitted, missing_servers } = combine(
    answers.map((one) => one.status),
  );
  return {
    status,
    self,
    cluster,
    attention,
    attentionOmitted: attention_omitted,
    servers: answers.map(({ summary }) => summary).sort((a, b) => (a.server < b.server ? -1 : 1)),
    missingServers: missing_servers,
  };
}

function table(name: Exclude<TableName, "dead-letters">): Reading {
  return async ({ ask, query }) => {
    const wanted = wantedOf(name, query);
    const { answers, silent } = await ask(name, wanted);
    const selection = new RowSelection(wanted);
    for (const page of answers) selection.merge(page);
    return selection.table(silent);
  };
}

async function deadLetters({ ask, query }: ReadingContext): Promise<DeadLetterTable> {
  const selection = new RowSelection<DeadLetterRow>(wantedOf("dead-letters", query));
  const sending = await ask("deadLetterSenders", undefined);
  const senders = bySubject(sending.answers.flat());
  const storing = await ask("deadLetterStores", senders);
  const rows = deadLetterRows(senders, storing.answers.flat());
  for (const row of rows) selection.offer(row, [row.account, row.name, row.stream]);
  return {
    ...selection.table([...new Set([...sending.silent, ...storing.silent])]),
    waiting: sum(rows, ({ waiting }) => waiting),
    stored: sum(rows, ({ stored }) => stored),
  };
}

async function messages(context: ReadingContext): Promise<MessagePage> {
  const { ask, query } = context;
  const name = streamNamed(query);
  await reader(context, name);
  const filter = query.text("subject") ?? ANY_TAIL;
  if (!isValidSubject(filter)) throw new BadQuery("That is not a subject. Try one such as orders.*");
  const through = query.count("through") || Number.MAX_SAFE_INTEGER;
  const page = theOne(await ask("messages", { ...name, filter, through }), "stream with a leader");
  // Judged again, since a reload may have come during the read.
  const { permissions } = await reader(context, name);
  return {
    messages: page.messages.map((message) =>
      permissions.isWithheld(message.subject) ? { sequence: message.sequence, withheld: true } : message,
    ),
    older: page.older,
  };
}

async function reader(
  { identify, accounts }: ReadingContext,
  { account, stream }: Input<"stream">,
): Promise<Identity> {
  const identity = await identify();
  if (identity.account !== account)
    throw new Problem(403, "This stream is in another account. Sign in as one of that account's users.");
  const request = `$JS.API.STREAM.MSG.GET.${stream}`;
  if (!isValidSubject(request)) throw new BadQuery("stream must be a stream's name");
  if (forbiddenSubject(accounts.get(account).router, identity.permissions, request) !== undefined)
    throw new Problem(403, `To read this stream, a user must be allowed to publish to ${request}`);
  return identity;
}

function theOne<Found>(
  { answers, silent }: Gathered & { readonly answers: readonly (Found | undefined)[] },
  what: string,
): Found {
  const found = answers.find((one) => one !== undefined);
  if (found !== undefined) return found;
  if (silent.length > 0) throw new Problem(504, `No answer came in time from ${silent.join(", ")}.`);
  throw new Problem(404, `There is no such ${what}.`);
}

function streamNamed(query: Query): Input<"stream"> {
  return { account: required(query, "account"), stream: required(query, "stream") };
}

function required(query: Query, name: string): string {
  const text = query.text(name);
  if (text === undefined) throw new BadQuery(`${name} is required`);
  return text;
}

// Puts a question to every server, over the cluster's own links, so that it needs no account and no other port.

const METHOD = "dashboard";
const ANSWER_MS_MAX = 4000;

export type Links = Pick<Mesh, "peers" | "call" | "serve">;

interface Asked<Name extends Question = Question> extends NodeShare {
  readonly question: Name;
  readonly input: Input<Name>;
}

export interface PeerAnswers<Name extends Question> extends Gathered {
  readonly answers: readonly AnswerOf<Name>[];
}

/** Every server answers, with or without a monitoring port of its own. */
export function answerPeers(links: Links, observe: () => Observation): void {
  links.serve(METHOD, async (_, request) => {
    const own = await answerHere(observe(), JSON.parse(request.toString()) as Asked);
    return Buffer.from(JSON.stringify({ answer: own }));
  });
}

export async function askPeers<Name extends Question>(
  observation: Observation,
  links: Links | undefined,
  question: Name,
  input: Input<Name>,
): Promise<PeerAnswers<Name>> {
  const peers = [...(links?.peers.values() ?? [])];
  const standIn =
    observation.store === undefined ? peers.find(({ profile }) => profile.jetstream) : undefined;
  const silent: string[] = [];
  const fromPeers = peers.map(async (peer) => {
    const asked: Asked<Name> = { question, input, reportsLeaderless: peer === standIn };
    const bytes = await links?.call(
      peer.name,
      METHOD,
      Buffer.from(JSON.stringify(asked)),
      "bulk",
      ANSWER_MS_MAX,
    );
    if (bytes !== undefined) return [(JSON.parse(bytes.toString()) as { answer: AnswerOf<Name> }).answer];
    silent.push(peer.name);
    return [];
  });
  const fromHere = answerHere(observation, { question, input, reportsLeaderless: true }).then((own) => [own]);
  // This server's answer goes last, so that a leader's word comes before its belief that there is none.
  const answers = (await Promise.all([...fromPeers, fromHere])).flatMap((some) => some);
  return { answers, silent: silent.sort() };
}

async function answerHere<Name extends Question>(
  observation: Observation,
  asked: Asked<Name>,
): Promise<AnswerOf<Name>> {
  return answer(observation, asked.question, asked.input, asked);
}
