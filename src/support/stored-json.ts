// JSON for our own records, with bigints. The tag holds an array because users' metadata holds only strings,
// and so can never be mistaken for one.
import { parseJson } from "./json.js";

export function encodeJson(value: unknown): Buffer {
  return Buffer.from(
    JSON.stringify(value, (_, item: unknown) => (typeof item === "bigint" ? { $bigint: [`${item}`] } : item)),
  );
}

/**
 * The bytes must be ours, checksummed, and written from a `T`. A record of format 1 may hold a string that is not
 * well formed, which is mended here before any machine sees it.
 */
export function decodeJson<T>(bytes: Buffer): T {
  const text = bytes.toString();
  // A reviver makes parsing several times slower.
  if (!text.includes('"$bigint"')) return parseJson(text) as T;
  return parseJson(text, (_, item: unknown) =>
    typeof item === "object" && item !== null && "$bigint" in item && Array.isArray(item.$bigint)
      ? BigInt(String(item.$bigint[0]))
      : item,
  ) as T;
}
