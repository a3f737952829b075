import { encodeRun } from "../../streams/features/migration/wire.js";
import { HEADER_BYTES_MAX, isStorableSubject } from "../../store/segments/record.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { NANOSECONDS_PER_SECOND, parseTime } from "../../support/time.js";
import { type Api, persistently } from "./api.js";
import type { Message } from "./shapes.js";

const RUN_BYTES = 2 * 1024 * 1024;
/** A request's body may have 1 MiB, or less where `max_payload` says so. */
const REQUEST_BYTES_MAX = 1024 * 1024;
const ENVELOPE_BYTES = 128;

/** Stores them in the target, each run while the next is being read. Gives how many there were. */
export async function copyMessages(
  target: Api,
  stream: string,
  rounds: AsyncIterable<Message[]>,
  onCopied: (count: number) => void,
): Promise<number> {
  let count = 0;
  let storing: Promise<void> = Promise.resolve();
  for await (const messages of rounds) {
    await storing;
    storing = store(target, stream, messages.map(toStored)).then(() => onCopied(messages.length));
    // It is awaited in the next turn, unless reading fails first.
    storing.catch(() => {});
    count += messages.length;
  }
  await storing;
  return count;
}

async function store(target: Api, stream: string, messages: readonly StoredMessage[]): Promise<void> {
  for (let start = 0, end = 0; start < messages.length; start = end) {
    for (let bytes = 0; end < messages.length && bytes < RUN_BYTES; end++) bytes += messages[end]!.end;
    const run = encodeRun(messages.slice(start, end));
    await persistently(() => sendRun(target, stream, run));
  }
}

async function sendRun(target: Api, stream: string, run: Buffer): Promise<void> {
  const requestBytes = Math.min(REQUEST_BYTES_MAX, target.connection.info?.max_payload ?? Infinity);
  const partBytes = 3 * Math.max(1, Math.floor((requestBytes - ENVELOPE_BYTES) / 4));
  for (let offset = 0; offset < run.length; offset += partBytes) {
    const records = run.toString("base64", offset, offset + partBytes);
    const more = offset + partBytes < run.length;
    await target.once(`STREAM.IMPORT.${stream}`, { step: "messages", offset, records, more });
  }
}

function toStored({ seq, subject, time, hdrs, data }: Message): StoredMessage {
  const headers = Buffer.from(hdrs, "base64");
  const stamp = parseTime(time) ?? -1n;
  if (stamp < 0n) throw new Error(`message ${seq} has no valid time`);
  if (headers.length > HEADER_BYTES_MAX || !isStorableSubject(subject))
    throw new Error(`message ${seq} has headers or a subject of over ${HEADER_BYTES_MAX} bytes`);
  const bytes = Buffer.concat([headers, Buffer.from(data, "base64")]);
  return {
    sequence: seq,
    seconds: Number(stamp / NANOSECONDS_PER_SECOND),
    nanoseconds: Number(stamp % NANOSECONDS_PER_SECOND),
    subject,
    bytes,
    start: 0,
    end: bytes.length,
    headerBytes: headers.length,
  };
}
