// Walks a stream on both servers at once, and compares every message.
import { withoutStatus } from "../../routing/status-line.js";
import { parseTtlMs } from "../../streams/features/expiry/state.js";
import { parseTime } from "../../support/time.js";
import type { CopiedMessage, StreamSettings } from "./api.js";

/** How far the two servers' clocks may disagree about whether a message has expired. */
const CLOCKS_DIFFER_MS = 5000;
const TTL_HEADER = /\r\nNats-TTL:[ \t]*([^\r]*)/;

/** The target's stream is no earlier state of the source's, so catching up cannot mend it. */
export class Divergence extends Error {}

export interface Comparison {
  /** How many the source gave. */
  readonly read: number;
  /** Those that only the target has. */
  readonly surplus: readonly number[];
}

/** Throws a `Divergence` at the first message that the target lacks, or has otherwise. */
export async function compareMessages(
  config: StreamSettings,
  source: AsyncIterable<CopiedMessage[]>,
  target: AsyncIterable<CopiedMessage[]>,
  onRead: (messages: readonly CopiedMessage[]) => void,
): Promise<Comparison> {
  const found = { read: 0, surplus: [] as number[] };
  const copies = oneByOne(target);
  let copy = await copies.next();
  for await (const messages of source) {
    for (const message of messages) {
      for (; !copy.done && copy.value.seq < message.seq; copy = await copies.next())
        found.surplus.push(copy.value.seq);
      if (copy.done || copy.value.seq > message.seq) {
        if (hasExpired(config, message)) continue;
        throw new Divergence(`message ${message.seq} is at the source, and gone from the target`);
      }
      if (!isSame(message, copy.value))
        throw new Divergence(`message ${message.seq} differs between the two`);
      copy = await copies.next();
    }
    found.read += messages.length;
    onRead(messages);
  }
  for (; !copy.done; copy = await copies.next()) found.surplus.push(copy.value.seq);
  return found;
}

export function headersOf(message: CopiedMessage): string {
  return Buffer.from(message.hdrs, "base64").toString();
}

async function* oneByOne(rounds: AsyncIterable<CopiedMessage[]>): AsyncGenerator<CopiedMessage, void> {
  for await (const messages of rounds) yield* messages;
}

function isSame(one: CopiedMessage, other: CopiedMessage): boolean {
  const isSameTime = one.time === other.time || parseTime(one.time) === parseTime(other.time);
  return isSameTime && one.subject === other.subject && one.data === other.data && hasSameHeaders(one, other);
}

/** An older server gives a publisher's status line with its message, and the target does not. */
function hasSameHeaders(source: CopiedMessage, copy: CopiedMessage): boolean {
  if (source.hdrs === copy.hdrs) return true;
  const block = Buffer.from(source.hdrs, "base64");
  const { bytes, start, end } = withoutStatus({
    bytes: block,
    start: 0,
    end: block.length,
    headerBytes: block.length,
  });
  return bytes.toString("base64", start, end) === copy.hdrs;
}

/** The target may have been quicker to drop it, between two runs. */
function hasExpired({ max_age }: StreamSettings, message: CopiedMessage): boolean {
  const ttlMs = parseTtlMs(TTL_HEADER.exec(headersOf(message))?.[1] ?? "");
  const lifeMs = ttlMs === Infinity ? ttlMs : Math.min(ttlMs ?? Infinity, Number(max_age) / 1e6 || Infinity);
  return Date.parse(message.time) + lifeMs <= Date.now() + CLOCKS_DIFFER_MS;
}
