import { isUtf8 } from "node:buffer";

/** Longer text is decoded sooner than it is hashed and compared. */
const TEXT_BYTES_MAX = 24;

/** Undefined if the bytes are not UTF-8. */
export function decodeUtf8(bytes: Buffer, start: number, end: number): string | undefined {
  const text = bytes.toString("utf8", start, end);
  return text.includes("\ufffd") && !isUtf8(bytes.subarray(start, end)) ? undefined : text;
}

/**
 * Decodes subjects, giving back the string it made before when the same bytes come again. That saves the
 * allocation, and every `Map` that the string is then looked up in finds its hash already computed.
 */
export class TextCache {
  readonly #slots: string[];

  /** `slots` is a power of two. */
  constructor(slots: number) {
    this.#slots = Array.from({ length: slots }, () => "");
  }

  /** Undefined if the bytes are not UTF-8. `likely` is tried first, which spares hashing a run of one subject. */
  decode(bytes: Buffer, start: number, end: number, likely: string): string | undefined {
    if (spellsAscii(bytes, start, end, likely)) return likely;
    if (end - start > TEXT_BYTES_MAX) return decodeUtf8(bytes, start, end);
    let hash = 0;
    let allBits = 0;
    for (let at = start; at < end; at++) {
      const byte = bytes[at]!;
      hash = (Math.imul(hash, 31) + byte) | 0;
      allBits |= byte;
    }
    if (allBits >= 0x80) return decodeUtf8(bytes, start, end);
    const slot = hash & (this.#slots.length - 1);
    const known = this.#slots[slot] ?? "";
    if (spellsAscii(bytes, start, end, known)) return known;
    return (this.#slots[slot] = bytes.toString("latin1", start, end));
  }
}

/** Compares from the end, where subjects of one family differ. */
export function spellsAscii(bytes: Buffer, start: number, end: number, text: string): boolean {
  if (text.length !== end - start) return false;
  for (let index = text.length - 1; index >= 0; index--) {
    const byte = bytes[start + index]!;
    if (byte !== text.charCodeAt(index) || byte >= 0x80) return false;
  }
  return true;
}
