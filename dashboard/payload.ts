// A message's bytes as text: itself if it is UTF-8, and otherwise a hex dump.
import { visible } from "./format.js";

const BYTES_PER_LINE = 16;
const PREVIEW_LENGTH = 200;
const BINARY = /(?![\t\n\r])\p{Cc}/u;

export interface Payload {
  readonly isBinary: boolean;
  readonly shownBytes: number;
  /** On one line. */
  readonly preview: string;
  whole(): string;
}

export function readPayload(base64: string, totalBytes: number): Payload {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const text = asText(bytes, bytes.length < totalBytes);
  return {
    isBinary: text === undefined,
    shownBytes: bytes.length,
    preview:
      text === undefined
        ? hex(bytes.subarray(0, PREVIEW_LENGTH / 4))
        : visible(text.slice(0, PREVIEW_LENGTH).replace(/\s+/g, " ")),
    whole: () => (text === undefined ? dump(bytes) : visible(text, "\t\n\r")),
  };
}

function asText(bytes: Uint8Array, isCut: boolean): string | undefined {
  try {
    // The cut may fall within a character.
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: isCut });
    return BINARY.test(text) ? undefined : text;
  } catch {
    return undefined;
  }
}

function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
}

function dump(bytes: Uint8Array): string {
  const lines = [];
  for (let at = 0; at < bytes.length; at += BYTES_PER_LINE) {
    const line = bytes.subarray(at, at + BYTES_PER_LINE);
    const letters = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(line).padEnd(3 * BYTES_PER_LINE)} ${letters}`);
  }
  return lines.join("\n");
}
