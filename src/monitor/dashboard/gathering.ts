// Puts a question to every server, over the cluster's own links, so that it needs no account and no other port.
import type { Mesh } from "../../mesh/mesh.js";
import type { Observation } from "../observation.js";
import { answer, type Input, type Output, type Question, type Share } from "./answers.js";
import type { Gathered } from "./shapes.js";

const METHOD = "dashboard";
const ANSWER_MS_MAX = 4000;

export type Links = Pick<Mesh, "peers" | "call" | "serve">;

interface Asked<Name extends Question = Question> extends Share {
  readonly question: Name;
  readonly input: Input<Name>;
}

export interface Answers<Name extends Question> extends Gathered {
  readonly answers: readonly Output<Name>[];
}

/** Every server answers, with or without a monitoring port of its own. */
export function answerPeers(links: Links, observe: () => Observation): void {
  links.serve(METHOD, async (_, request) => {
    const own = await answerHere(observe(), JSON.parse(request.toString()) as Asked);
    return Buffer.from(JSON.stringify({ answer: own }));
  });
}

export async function gather<Name extends Question>(
  observation: Observation,
  links: Links | undefined,
  question: Name,
  input: Input<Name>,
): Promise<Answers<Name>> {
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
    if (bytes !== undefined) return [(JSON.parse(bytes.toString()) as { answer: Output<Name> }).answer];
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
): Promise<Output<Name>> {
  return answer(observation, asked.question, asked.input, asked);
}
