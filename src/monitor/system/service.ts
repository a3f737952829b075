import type { Options } from "../../config/options.js";
import type { Account } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import type { OpenClient } from "../../routing/clients.js";
import { describeError } from "../../support/errors.js";
import { Serial } from "../../support/serial.js";
import { jsonChunks } from "../json-stream.js";
import type { Observation } from "../observation.js";
import { BadQuery, Query } from "../query.js";
import {
  ACCOUNT_READS,
  EVERY_ACCOUNT_STATZ,
  isAddressed,
  type Responder,
  SERVER_CHANGES,
  SERVER_READS,
  STATSZ,
  SystemEvents,
  type SystemSetup,
  userInfo,
} from "./events.js";

/** For each account. Its requests are answered one at a time, so that it cannot crowd out another's. */
const WAITING_MAX = 1024;
const REQUEST_BYTES_MAX = 64 * 1024;

const USER_INFO = "$SYS.REQ.USER.INFO";
/** What any account may ask about itself. */
const TENANT_SUBJECTS = [
  "$SYS.REQ.ACCOUNT.PING.CONNZ",
  "$SYS.REQ.ACCOUNT.PING.LEAFZ",
  "$SYS.REQ.ACCOUNT.PING.STATZ",
  "$SYS.REQ.SERVER.PING.CONNZ",
  "$SYS.REQ.SERVER.PING.STATUSZ",
];

/** Answers the requests under `$SYS.REQ`, and publishes the system account's events. */
export class SystemService {
  readonly events: SystemEvents;
  readonly #setup: SystemSetup;
  readonly #stopWatching: () => void;
  #closed = false;

  constructor(setup: SystemSetup) {
    this.#setup = setup;
    this.events = new SystemEvents(setup);
    this.#stopWatching = setup.accounts.watch((account) => this.#serve(account));
  }

  close(): void {
    this.#closed = true;
    this.#stopWatching();
    this.events.close();
  }

  #serve(account: Account): void {
    const { serverId, observe } = this.#setup;
    const audience = this.#audienceOf(account, observe().options);
    if (audience === "system") this.events.publishIn(account.router);
    const subjects =
      audience === "tenant"
        ? TENANT_SUBJECTS
        : [
            "$SYS.REQ.SERVER.PING",
            "$SYS.REQ.SERVER.PING.*",
            `$SYS.REQ.SERVER.${serverId}.*`,
            "$SYS.REQ.ACCOUNT.*.*",
          ];
    const deliver = this.#receiver(account);
    for (const subject of [...subjects, USER_INFO])
      account.router.subscribe({
        subject,
        queue: "",
        endpoint: undefined,
        shared: subject !== USER_INFO,
        deliver,
      });
  }

  #receiver(account: Account): (message: Message) => boolean {
    const work = new Serial();
    let waiting = 0;
    return ({ subject, reply, bytes, start, headerBytes, end, origin }) => {
      if (reply === "" || this.#closed) return false;
      // The account that it imports the request from knows more, and a client takes the first answer.
      if (account.router.border?.exitsFor(subject).some(({ service }) => service)) return false;
      const refuse = (code: number, description: string): boolean => {
        account.router.reply(reply, JSON.stringify({ error: { code, description } }));
        return true;
      };
      if (end - start > REQUEST_BYTES_MAX)
        return refuse(400, `the request exceeds ${REQUEST_BYTES_MAX} bytes`);
      if (waiting >= WAITING_MAX) return refuse(429, `${WAITING_MAX} system requests are waiting already`);
      const asker = this.#setup.accounts.clients.publisherOf(origin);
      const json = bytes.toString("utf8", start + headerBytes, end);
      waiting++;
      void work.run(() => this.#respond(account, reply, { subject, json, asker })).finally(() => waiting--);
      return true;
    };
  }

  async #respond(account: Account, reply: string, asked: Asked): Promise<void> {
    const { platform, observe } = this.#setup;
    // A turn for each, so that a flood of small requests does not hold the event loop either.
    await new Promise<void>((resolve) => platform.clock.defer(resolve));
    if (this.#closed) return;
    const observation = observe();
    // Judged again, since a reload may have brought logins to a server that was open.
    const audience = this.#audienceOf(account, observation.options);
    const body = await answer(asked, {
      observation,
      audience,
      account: account.name,
      reload: this.#setup.reload,
      stamps: this.events,
    });
    if (body !== undefined && !this.#closed) account.router.reply(reply, body);
  }

  #audienceOf(account: Account, options: Options): AskerKind {
    if (account.name === options.systemAccount) return "system";
    const isOpen =
      options.accounts.length + options.users.length === 0 &&
      (options.authUser ?? options.authToken) === undefined;
    return isOpen && account === this.#setup.accounts.global ? "everyone" : "tenant";
  }
}

/** An answer is one message, which has to fit in a client's `max_pending` and cross a link between nodes. */
const ANSWER_BYTES_MAX = 16 * 1024 * 1024;
const TENANT_READS = ["CONNZ", "LEAFZ", "STATZ", "STATUSZ"];

/**
 * The system account may ask anything, and another only about itself. A server with no logins has no system account
 * that anyone could reach, so there `everyone` may read what its monitoring port would show, and change nothing.
 */
export type AskerKind = "system" | "everyone" | "tenant";

export interface Asked {
  readonly subject: string;
  readonly json: string;
  readonly asker: OpenClient | undefined;
}

export interface AnswerContext {
  readonly observation: Observation;
  readonly audience: AskerKind;
  /** The asker's. */
  readonly account: string;
  readonly reload: () => Promise<unknown>;
  readonly stamps: Pick<SystemEvents, "server" | "newId">;
}

class Forbidden extends Error {}

/** Undefined if this server is not to answer. It never rejects. */
async function answer({ subject, json, asker }: Asked, context: AnswerContext): Promise<Buffer | undefined> {
  const { observation, reload, stamps } = context;
  try {
    const given = Query.ofJson(json);
    if (!isAddressed(observation, given)) return undefined;
    const [respond, query] = resolve(subject, given, context);
    const fields = await respond({ observation, query, asker, reload, newId: () => stamps.newId() });
    return fields && (await render({ server: stamps.server(observation), ...fields }, observation));
  } catch (error) {
    const code = error instanceof BadQuery ? 400 : error instanceof Forbidden ? 403 : 500;
    const description = describeError(error);
    return render({ server: stamps.server(observation), error: { code, description } }, observation);
  }
}

function resolve(subject: string, query: Query, { audience, account }: AnswerContext): [Responder, Query] {
  const [, , kind, target = "", name = ""] = subject.split(".");
  const known = (responder: Responder | undefined): Responder => {
    if (responder === undefined) throw new BadQuery(`Holdfast does not implement ${subject}`);
    return responder;
  };
  const about = (acc: string): [Responder, Query] => [
    known(ACCOUNT_READS.get(name)),
    query.with({ acc, accounts: [acc] }),
  ];

  if (kind === "USER") return [userInfo, query];
  if (audience === "tenant") {
    if (target !== "PING" || !TENANT_READS.includes(name))
      throw new Forbidden("only the system account may ask this");
    return about(account);
  }
  if (kind === "ACCOUNT") {
    if (target !== "PING") return about(target);
    return name === "STATZ" ? [EVERY_ACCOUNT_STATZ, query] : about(account);
  }
  const change = target === "PING" ? undefined : SERVER_CHANGES.get(name);
  if (change !== undefined && audience !== "system")
    throw new Forbidden("only the system account may do this");
  return [change ?? (name === "" ? STATSZ : known(SERVER_READS.get(name))), query];
}

async function render(body: object, { clock, options }: Observation): Promise<Buffer> {
  const bytesMax = Math.min(ANSWER_BYTES_MAX, options.maxPendingBytes);
  const parts = [];
  let bytes = 0;
  for await (const chunk of jsonChunks(body, clock)) {
    const part = Buffer.from(chunk);
    parts.push(part);
    bytes += part.length;
    if (bytes > bytesMax && "data" in body)
      throw new BadQuery(
        `the answer exceeds ${bytesMax} bytes; ask for less at a time, or use the monitoring port`,
      );
  }
  return Buffer.concat(parts);
}
