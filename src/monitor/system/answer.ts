import type { PresentVisitor } from "../../routing/roster.js";
import { describeError } from "../../support/errors.js";
import { jsonChunks } from "../json-stream.js";
import type { Observation } from "../observation.js";
import { BadQuery, Query } from "../query.js";
import { isAddressed } from "./envelope.js";
import type { SystemEvents } from "./events.js";
import {
  ACCOUNT_READS,
  EVERY_ACCOUNT_STATZ,
  type Responder,
  SERVER_CHANGES,
  SERVER_READS,
  STATSZ,
  USER_INFO,
} from "./requests.js";

/** An answer is one message, which has to fit in a client's `max_pending` and cross a link between nodes. */
const ANSWER_BYTES_MAX = 16 * 1024 * 1024;
const TENANT_READS = ["CONNZ", "STATZ", "STATUSZ"];

/**
 * The system account may ask anything, and another only about itself. A server with no logins has no system account
 * that anyone could reach, so there `everyone` may read what its monitoring port would show, and change nothing.
 */
export type Audience = "system" | "everyone" | "tenant";

export interface Asked {
  readonly subject: string;
  readonly json: string;
  readonly asker: PresentVisitor | undefined;
}

export interface AnswerContext {
  readonly observation: Observation;
  readonly audience: Audience;
  /** The asker's. */
  readonly account: string;
  readonly reload: () => Promise<unknown>;
  readonly stamps: Pick<SystemEvents, "server" | "newId">;
}

class Forbidden extends Error {}

/** Undefined if this server is not to answer. It never rejects. */
export async function answer(
  { subject, json, asker }: Asked,
  context: AnswerContext,
): Promise<Buffer | undefined> {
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

  if (kind === "USER") return [USER_INFO, query];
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
