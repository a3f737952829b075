// Reading and rewriting headers, for the features that do. A plain publish never comes here.
import type { ByteReader, ByteWriter } from "./bytes.js";

const LINE_END = "\r\n";
const OPENING = "NATS/1.0";

/** A message's subject, and where its headers and then its payload lie in a buffer. */
export interface Content {
  readonly subject: string;
  readonly bytes: Buffer;
  readonly start: number;
  readonly end: number;
  readonly headerBytes: number;
}

export interface Changes {
  readonly subject?: string;
  /** Each replaces the headers of its name. Undefined only removes them. */
  readonly set?: Readonly<Record<string, string | undefined>>;
  /** Headers whose names begin with one of these are removed. */
  readonly without?: readonly string[];
  readonly payload?: Buffer;
}

/** As on nats-server, the first of a name counts and letter case matters. */
export function headerOf({ bytes, start, headerBytes }: Content, name: string): string | undefined {
  if (headerBytes === 0) return undefined;
  const block = bytes.subarray(start, start + headerBytes);
  const at = block.indexOf(`\n${name}:`, 0, "latin1");
  if (at < 0) return undefined;
  const end = block.indexOf("\n", at + 1, "latin1");
  return block.toString("utf8", at + name.length + 2, end < 0 ? block.length : end).replace(/^ +|\r$/g, "");
}

export function payloadOf({ bytes, start, end, headerBytes }: Content): Buffer {
  return bytes.subarray(start + headerBytes, end);
}

export function sizeOf({ subject, start, end }: Content): number {
  return subject.length + end - start;
}

export function emptyContent(subject: string): Content {
  return { subject, bytes: Buffer.alloc(0), start: 0, end: 0, headerBytes: 0 };
}

/** A copy that outlives the buffer it came in. */
export function copyOf({ subject, bytes, start, end, headerBytes }: Content): Content {
  return { subject, bytes: Buffer.from(bytes.subarray(start, end)), start: 0, end: end - start, headerBytes };
}

/** Lays a message out for a call between nodes. */
export function writeContent(writer: ByteWriter, { subject, headerBytes, bytes, start, end }: Content): void {
  writer.text(subject).count(headerBytes).bytes(bytes, start, end);
}

export function readContent(reader: ByteReader): Content {
  const [subject, headerBytes, bytes] = [reader.text(), reader.count(), reader.bytes()];
  return { subject, bytes, start: 0, end: bytes.length, headerBytes };
}

/** No value may hold a line end. The result's headers may be too large to store. */
export function rewrite(content: Content, changes: Changes): Content {
  const { subject = content.subject, set = {}, without = [], payload = payloadOf(content) } = changes;
  const { bytes, start, headerBytes } = content;
  if (headerBytes === 0) return withFirstHeaders(subject, set, payload);
  const prefixes = [...without, ...Object.keys(set).map((name) => `${name}:`)];
  // One character to a byte, so that the lines that are kept come out as they went in.
  const lines = bytes.toString("latin1", start, start + headerBytes).split(/\r?\n/);
  const opening = lines[0]!.startsWith(OPENING) ? lines.shift()! : OPENING;
  const kept = lines.filter((line) => line !== "" && !prefixes.some((prefix) => line.startsWith(prefix)));
  const added = Object.entries(set).flatMap(([name, value]) =>
    value === undefined ? [] : Buffer.from(`${name}: ${value}`).toString("latin1"),
  );
  const headers = Buffer.from([opening, ...kept, ...added, "", ""].join(LINE_END), "latin1");
  const whole = Buffer.concat([headers, payload]);
  return { subject, bytes: whole, start: 0, end: whole.length, headerBytes: headers.length };
}

/** A source does this to every message that it copies, so it is one buffer and no search. */
function withFirstHeaders(subject: string, set: NonNullable<Changes["set"]>, payload: Buffer): Content {
  let block = OPENING + LINE_END;
  for (const name in set) if (set[name] !== undefined) block += `${name}: ${set[name]}${LINE_END}`;
  block += LINE_END;
  const headerBytes = Buffer.byteLength(block);
  const bytes = Buffer.allocUnsafe(headerBytes + payload.length);
  bytes.write(block);
  bytes.set(payload, headerBytes);
  return { subject, bytes, start: 0, end: bytes.length, headerBytes };
}
