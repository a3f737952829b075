import { crc32 } from "node:zlib";

export type Headers = ReadonlyMap<string, string>;

export interface Message {
  readonly subject: string;
  readonly headers: Headers;
  readonly headerBlock: Buffer;
  readonly payload: Buffer;
  readonly digest: string;
}

export function createMessage(subject: string, headers: Headers, payload: Buffer): Message {
  const lines = [...headers].map(([name, value]) => `${name}: ${value}\r\n`).join("");
  const headerBlock = Buffer.from(headers.size === 0 ? "" : `NATS/1.0\r\n${lines}\r\n`);
  return { subject, headers, headerBlock, payload, digest: digestOf(subject, headerBlock, payload) };
}

/** One line that differs whenever any byte of the message does. */
export function digestOf(subject: string, headerBlock: Buffer, payload: Buffer): string {
  const checksum = payload.length === 0 ? 0 : crc32(payload);
  return `${subject} ${JSON.stringify(headerBlock.toString("latin1"))} ${payload.length}B#${checksum}`;
}

/** The size that nats-server counts against `max_bytes`. */
export function storedBytes({ subject, headerBlock, payload }: Message, storage: "file" | "memory"): number {
  const overhead = storage === "memory" ? 16 : headerBlock.length > 0 ? 34 : 30;
  return overhead + Buffer.byteLength(subject) + headerBlock.length + payload.length;
}

export function matches(filter: string, subject: string): boolean {
  const wanted = filter.split(".");
  const tokens = subject.split(".");
  if (wanted.at(-1) === ">" ? tokens.length < wanted.length : tokens.length !== wanted.length) return false;
  return wanted.every((token, index) => token === ">" || token === "*" || token === tokens[index]);
}
