/** FNV-1a with a last mix, so that any of its bits may choose a bucket. Files depend on its result with a seed of 0. */
export function hashBytes(bytes: Buffer, start: number, end: number, seed = 0): number {
  let hash = 0x811c9dc5 ^ seed;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ bytes[at]!, 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  return (hash ^ (hash >>> 13)) >>> 0;
}
