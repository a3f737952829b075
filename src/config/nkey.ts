const BASE32 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const USER_PREFIX = BASE32.indexOf("U") << 3;
const KEY_BYTES = 32;

/**
 * The Ed25519 key in a user's public nkey: base 32 of a prefix, the key and a checksum. The nkeys library
 * keeps those bytes to itself, and its own verifier would hold the event loop for milliseconds a login.
 */
export function userPublicKey(nkey: string): Buffer | undefined {
  if (!/^[A-Z2-7]{56}$/.test(nkey)) return undefined;
  const body = checkedBody(nkey, 1 + KEY_BYTES);
  return body?.[0] === USER_PREFIX ? body.subarray(1) : undefined;
}

/** A seed has a prefix of two bytes: that it is a seed, and whose. */
export function isUserSeed(seed: string): boolean {
  return /^SU[A-Z2-7]{56}$/.test(seed) && checkedBody(seed, 2 + KEY_BYTES) !== undefined;
}

/** The bytes before the checksum, or undefined if it is not theirs. */
function checkedBody(text: string, bodyBytes: number): Buffer | undefined {
  let bits = 0n;
  for (const letter of text) bits = (bits << 5n) | BigInt(BASE32.indexOf(letter));
  bits >>= BigInt((text.length * 5) % 8);
  const bytes = Buffer.from(bits.toString(16).padStart((bodyBytes + 2) * 2, "0"), "hex");
  const body = bytes.subarray(0, bodyBytes);
  return crc16(body) === bytes.readUInt16LE(bodyBytes) ? body : undefined;
}

/** CRC-16/XMODEM. */
function crc16(bytes: Buffer): number {
  let crc = 0;
  for (const byte of bytes) {
    crc ^= byte << 8;
    for (let bit = 0; bit < 8; bit++) crc = ((crc << 1) ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xffff;
  }
  return crc;
}
