// What a stream that mirrors or sources asks of its origin's leader, and the answer.
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { readContent, writeContent } from "../../../support/headers.js";
import { Refusal } from "../../../support/refusal.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import type { OriginPosition } from "./state.js";

/** The stream that takes the copies. */
interface Taker {
  readonly id: number;
  readonly version: number;
  readonly account: string;
  readonly name: string;
  /** Its last sequence, if it is a mirror. */
  readonly mirroredThrough: number | undefined;
  /** Its copies end with its server's process, so its position acknowledges nothing that a stored origin would drop. */
  readonly isVolatile?: boolean;
}

/** A fetch says all that the origin needs, so neither side keeps anything that a change of leader would lose. */
export interface FetchRequest {
  readonly origin: { readonly id: number; readonly account: string; readonly name: string };
  readonly taker: Taker;
  /** The origin key, under the name that format 1 gave it. */
  readonly feed: string;
  readonly filters: readonly string[];
  /** Everything up to here is committed in the taker's log, and synced unless the taker is volatile. */
  readonly position: OriginPosition | undefined;
  /** Where to begin, without a position. */
  readonly start: { readonly sequence?: number; readonly time?: bigint };
  /** The user's own consumer to read through. */
  readonly consumer: { readonly name: string; readonly deliver_subject: string } | undefined;
  readonly messagesMax: number;
  /** A response ends with the message that takes it to this. */
  readonly softBytes: number;
  /** Whether to answer only once there is a message. */
  readonly waits: boolean;
  /** From the response that ended at the position. */
  readonly backlog: Backlog | undefined;
}

/** What a taker wants of its origin, wherever that is. */
export type Demand = Omit<FetchRequest, "origin">;

/** How many matching messages came after a response, when the origin's last sequence was `through`. */
export interface Backlog {
  readonly count: number;
  readonly through: number;
}

export interface FetchResponse {
  readonly originCreatedMs: number;
  /** The origin may drop these messages once they are copied. */
  readonly givesUp: boolean;
  /** The origin would drop them, and keeps them because the taker is volatile. */
  readonly withholdsAcks?: boolean;
  readonly backlog: Backlog;
  readonly messages: readonly StoredMessage[];
}

type Heading = Omit<FetchResponse, "messages"> | { readonly refusal: Pick<Refusal, keyof Refusal> };

export function encodeFetchResponse(response: FetchResponse | Refusal): Buffer {
  const writer = new ByteWriter();
  if (response instanceof Refusal) return writer.bytes(encodeJson({ refusal: response })).view();
  const { messages, ...heading } = response;
  writer.bytes(encodeJson(heading));
  for (const message of messages)
    writeContent(writer.count(message.sequence).count(message.seconds).count(message.nanoseconds), message);
  return writer.view();
}

export function decodeFetchResponse(answer: Buffer): FetchResponse | Refusal {
  const reader = new ByteReader(answer);
  const heading = decodeJson<Heading>(reader.bytes());
  if ("refusal" in heading)
    return new Refusal(heading.refusal.status, heading.refusal.code, heading.refusal.description);
  const messages: StoredMessage[] = [];
  while (!reader.done) {
    const stamp = { sequence: reader.count(), seconds: reader.count(), nanoseconds: reader.count() };
    messages.push({ ...stamp, ...readContent(reader) });
  }
  return { ...heading, messages };
}

// Why a mirror or a source is not moving, as its stream's info shows it.

/** It passes by itself, and is not worth a line in the log. */
export const ORIGIN_UNAVAILABLE = new Refusal(503, 10008, "the origin stream is temporarily unavailable");

export const ACKS_WITHHELD =
  "messages are copied but not acknowledged, so the origin keeps them, because this stream is in one server's " +
  "memory and a restart would lose the only copy. Give it file storage or more replicas";

export function mirroringFailure(isMirror: boolean, cause: string): Refusal {
  return new Refusal(500, isMirror ? 10029 : 10045, cause);
}

export function originReplaced(sequence: number, mirroredThrough: number): Refusal {
  return mirroringFailure(
    true,
    `the origin stream has begun again: it has a new message at sequence ${sequence}, and this mirror has used ` +
      `sequences through ${mirroredThrough}. Create the mirror again, or purge the origin through that sequence`,
  );
}

export function notFlowControlled(isMirror: boolean): Refusal {
  const [code, role] = isMirror ? [10214, "mirror"] : [10217, "source"];
  return new Refusal(400, code, `stream ${role} consumer requires flow control ack policy`);
}
