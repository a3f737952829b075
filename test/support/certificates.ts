// Certificates made while the tests run, so that none is kept in the repository or ever expires.

import { createHash, X509Certificate } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { generate } from "selfsigned";
import { afterAll } from "vitest";

interface Subject {
  name: string;
  unit?: string;
  /** More of its subject, which comes before the unit and the name: pairs of a type or an OID, and a value. */
  parts?: [string, string][];
  hosts?: string[];
  emails?: string[];
  uris?: string[];
  expired?: boolean;
}

interface Signer {
  cert: string;
  key: string;
}

const KEY = { keyType: "ec", algorithm: "sha256" } as const;
const HOUR_MS = 3_600_000;

export type Issued = Awaited<ReturnType<Awaited<ReturnType<typeof testAuthority>>["issue"]>>;

/** Call it at the top of a test file. Its files are removed when that file's tests end. */
export async function testAuthority(authorityName = "Test Authority", parent?: Signer, expired = false) {
  const folder = mkdtempSync(join(tmpdir(), "holdfast-test-"));
  afterAll(() => rmSync(folder, { recursive: true, force: true }));
  let files = 0;
  const save = (pem: string) => {
    const path = join(folder, `${++files}.pem`);
    writeFileSync(path, pem);
    return path;
  };
  const root = await generate([{ name: "commonName", value: authorityName }], {
    ...KEY,
    ...(parent && { ca: parent }),
    notBeforeDate: new Date(Date.now() - 3 * HOUR_MS),
    notAfterDate: new Date(Date.now() + (expired ? -HOUR_MS : 48 * HOUR_MS)),
    extensions: [{ name: "basicConstraints", cA: true, critical: true }],
  });
  const caFile = save(root.cert);

  async function issue({ name, unit, hosts = ["localhost", "127.0.0.1"], ...subject }: Subject) {
    const altNames = [
      ...hosts.map((host) => (/^[\d.]+$/.test(host) ? { type: 7, ip: host } : { type: 2, value: host })),
      ...(subject.emails ?? []).map((value) => ({ type: 1, value })),
      ...(subject.uris ?? []).map((value) => ({ type: 6, value })),
    ] as { type: 2 }[];
    const attributes = [
      ...(subject.parts ?? []).map(([shortName, value]) => ({ shortName, value })),
      ...(unit ? [{ shortName: "OU", value: unit }] : []),
      { name: "commonName", value: name },
    ];
    const { cert, private: key } = await generate(attributes, {
      ...KEY,
      ca: { cert: root.cert, key: root.private },
      notBeforeDate: new Date(Date.now() - 2 * HOUR_MS),
      notAfterDate: new Date(Date.now() + (subject.expired ? -HOUR_MS : 24 * HOUR_MS)),
      extensions: [{ name: "subjectAltName", altNames }],
    });
    const [certFile, keyFile] = [save(cert), save(key)];
    const publicKey = new X509Certificate(cert).publicKey.export({ type: "spki", format: "der" });
    return {
      /** For Node.js's `tls`, and the clients built on it. */
      pem: { cert, key, ca: root.cert },
      files: { certFile, keyFile, caFile },
      /** The inside of a `tls` block. */
      config: `cert_file: '${certFile}', key_file: '${keyFile}', ca_file: '${caFile}'`,
      pin: createHash("sha256").update(publicKey).digest("hex"),
    };
  }
  return { ca: root.cert, caFile, issue, signer: { cert: root.cert, key: root.private } };
}
