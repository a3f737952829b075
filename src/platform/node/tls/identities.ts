import { createHash, type X509Certificate } from "node:crypto";
import type { PeerIdentities } from "../../tls.js";

/** Node.js quotes a name as JSON if it could be mistaken for several, so splitting at commas is not enough. */
const ALTERNATIVE_NAME = /([^:,]+):("(?:[^"\\]|\\.)*"|[^,]*)(?:, |$)/gy;

/** Whatever its type says, a certificate may have no subject. SPIFFE's often do not. */
export function identitiesOf({
  subject = "",
  subjectAltName = "",
}: Partial<X509Certificate>): PeerIdentities {
  const names = [...subjectAltName.matchAll(ALTERNATIVE_NAME)];
  const ofKind = (wanted: string): string[] =>
    names
      .filter(([, kind]) => kind === wanted)
      .map(([, , name = ""]) => (name.startsWith('"') ? String(JSON.parse(name)) : name));
  return {
    emails: ofKind("email"),
    dnsNames: ofKind("DNS"),
    uris: ofKind("URI"),
    // One part a line, and already escaped as RFC 2253 asks.
    subject: subject
      .split("\n")
      .map((part) => part.split(" + ").toReversed().join("+"))
      .toReversed()
      .join(","),
  };
}

/** As `pinned_certs` spells it. */
export function keyFingerprint({ publicKey }: X509Certificate): string {
  return createHash("sha256")
    .update(publicKey.export({ type: "spki", format: "der" }))
    .digest("hex");
}
