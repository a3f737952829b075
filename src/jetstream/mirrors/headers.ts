import type { StoredMessage } from "../../stream/stream.js";

const FIRST_LINE = "NATS/1.0\r\n";
const LINE_END = "\r\n";

export type Content = Pick<StoredMessage, "bytes" | "start" | "end" | "headerBytes">;

/**
 * The content without the header lines that `unwanted` matches, and with the `added` ones. The pattern is global,
 * and takes each line together with the line end before it.
 */
export function withHeaders(content: Content, unwanted: RegExp, added: string): Content {
  const { bytes, start, end, headerBytes } = content;
  if (headerBytes === 0 && added === "") return content;
  // Latin-1, because stored headers need not be valid UTF-8.
  const block = bytes.toString("latin1", start, start + headerBytes);
  const kept = block.replace(unwanted, "");
  if (kept.length === block.length && added === "") return content;
  const lines = kept.replace(/\r?\n\r?\n$/, "");
  const opening = lines === "" ? FIRST_LINE : lines + LINE_END;
  const isBare = opening === FIRST_LINE && added === "";
  const header = isBare ? [] : [Buffer.from(opening, "latin1"), Buffer.from(added + LINE_END)];
  const joined = Buffer.concat([...header, bytes.subarray(start + headerBytes, end)]);
  const payloadBytes = end - start - headerBytes;
  return { bytes: joined, start: 0, end: joined.length, headerBytes: joined.length - payloadBytes };
}
