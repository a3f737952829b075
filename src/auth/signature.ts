import { createPublicKey, verify } from "node:crypto";
import { userPublicKey } from "../config/nkey.js";

/** Whether the holder of an nkey signed the nonce. Clients send either alphabet of base 64, and Node reads both. */
export function isSignedBy(nkey: string, nonce: string, signature: string): boolean {
  const x = userPublicKey(nkey)?.toString("base64url");
  if (x === undefined) return false;
  const key = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
  return verify(undefined, Buffer.from(nonce), key, Buffer.from(signature, "base64"));
}
