// JSON for our own records, with bigints. The tag holds an array because users' metadata holds only strings,
// and so can never be mistaken for one.

export function encodeJson(value: unknown): Buffer {
  return Buffer.from(
    JSON.stringify(value, (_, item: unknown) => (typeof item === "bigint" ? { $bigint: [`${item}`] } : item)),
  );
}

/** The bytes must be ours, checksummed, and written from a `T`. */
export function decodeJson<T>(bytes: Buffer): T {
  return JSON.parse(bytes.toString(), (_, item: unknown) =>
    typeof item === "object" && item !== null && "$bigint" in item && Array.isArray(item.$bigint)
      ? BigInt(String(item.$bigint[0]))
      : item,
  ) as T;
}
