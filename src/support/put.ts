// Text and numbers written straight into a buffer that has room, with no string made on the way. Each function gives the
// offset after what it wrote.

/** Up to this length, copying by characters is faster than a call into the runtime. */
const CHARACTER_COPY_MAX = 24;
export const DECIMAL_DIGITS_MAX = 16;
const DIGIT_ZERO = 0x30;
/** By a number below 100, its tens in the high byte and its units in the low one. */
const DIGIT_PAIRS = Uint16Array.from(
  { length: 100 },
  (_, value) => ((DIGIT_ZERO + Math.floor(value / 10)) << 8) | (DIGIT_ZERO + (value % 10)),
);
const BILLION = 1e9;

export function putBytes(target: Buffer, at: number, bytes: Buffer): number {
  target.set(bytes, at);
  return at + bytes.length;
}

/** As UTF-8. */
export function putText(target: Buffer, at: number, text: string): number {
  if (text.length > CHARACTER_COPY_MAX) return at + target.write(text, at);
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code >= 0x80) return at + target.write(text, at);
    target[at + index] = code;
  }
  return at + text.length;
}

/** A whole number from 0 to 2^53. */
export function putDecimal(target: Buffer, at: number, value: number): number {
  if (value < BILLION) return putDigits(target, at, value, decimalDigits(value));
  const low = value % BILLION;
  return putDigits(target, putDecimal(target, at, (value - low) / BILLION), low, 9);
}

/** A whole number below 2^31, with zeros before it up to `count` digits. Such a number divides faster than a double. */
export function putDigits(target: Buffer, at: number, value: number, count: number): number {
  let index = at + count - 1;
  let rest = value | 0;
  for (; index > at; index -= 2) {
    const hundreds = (rest / 100) | 0;
    const pair = DIGIT_PAIRS[rest - hundreds * 100]!;
    target[index] = pair;
    target[index - 1] = pair >> 8;
    rest = hundreds;
  }
  if (index === at) target[at] = DIGIT_ZERO + rest;
  return at + count;
}

export function decimalDigits(value: number): number {
  let count = 1;
  for (let bound = 10; value >= bound; bound *= 10) count++;
  return count;
}
