const ALPHABET = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/** Letters and digits, so that it is a valid name and a single token of a subject. */
export function randomName(random: { bytes(length: number): Buffer }, length: number): string {
  return Array.from(random.bytes(length), (byte) => ALPHABET.charAt(byte % ALPHABET.length)).join("");
}
