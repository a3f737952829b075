import { expect, test } from "vitest";
import { certificateNames } from "../../src/auth/certificates.js";
import { Denial } from "../../src/auth/identity.js";
import { Users } from "../../src/auth/users.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { identitiesOf } from "../../src/platform/node/tls/terminator.js";
import { device } from "../mqtt/harness.js";
import { testAuthority } from "../support/certificates.js";
import { testClient } from "../support/server.js";
import { guardedServer, listen, users } from "./harness.js";

const authority = await testAuthority();
const own = await authority.issue({ name: "server" });
const ann = await authority.issue({ name: "x", hosts: [], emails: ["ann@example.com"] });
const bob = await authority.issue({ name: "bob", unit: "sales" });
const stranger = await authority.issue({ name: "bob", unit: "other" });

test("with verify_and_map the certificate is the user, with that user's permissions", async () => {
  const tls = `tls { ${own.config}, verify_and_map: true }`;
  const server = await guardedServer(`${tls}\njetstream: on\nmqtt { listen: "127.0.0.1:-1", ${tls} }
    ${users("{ user: ann@example.com }", '{ user: "OU=sales, CN=bob", permissions: { subscribe: open } }')}`);
  expect(await listen(await testClient(server, { tls: ann.files }), "closed")).toEqual([]);
  const asBob = await testClient(server, { tls: bob.files, user: "ann@example.com" });
  expect(await listen(asBob, "closed")).toEqual(['Permissions Violation for Subscription to "closed"']);
  await expect(testClient(server, { tls: stranger.files, user: "ann@example.com" })).rejects.toThrow(
    /Authorization Violation/,
  );

  const { client } = await device(server, 5, { protocol: "mqtts", ...bob.pem });
  await client.subscribeAsync("open");
  await expect(client.subscribeAsync("closed")).rejects.toThrow(/Not authorized/);
  await expect(device(server, 5, { protocol: "mqtts", ...stranger.pem })).rejects.toThrow(/refused/);
});

const EMAIL = "1.2.840.113549.1.9.1";
const UID = "0.9.2342.19200300.100.1.1";
const issued = await authority.issue({
  name: "Zoë",
  hosts: [],
  parts: [
    ["DC", "com"],
    ["DC", "corp"],
    ["O", "Acme\\, Inc."],
    [UID, "42"],
    [EMAIL, "z@corp.com"],
  ],
});

test("a subject with emailAddress is the user that nats-server would take it for, unless one is named in full", async () => {
  const short = `{ user: 'CN=Zoë,O=Acme\\, Inc.' }`;
  const full = `{ user: 'CN=Zoë,E=z@corp.com,UID=42,O=Acme\\2C Inc.,DC=corp,DC=com', permissions: { subscribe: open } }`;
  const tls = `tls { ${own.config}, verify_and_map: true }`;
  const server = await guardedServer(`${tls}\n${users(short)}`);
  expect(await listen(await testClient(server, { tls: issued.files }), "closed")).toEqual([]);
  await server.reload(`${tls}\n${users(short, full)}`);
  expect(await listen(await testClient(server, { tls: issued.files }), "closed")).toHaveLength(1);
});

test.each<[subject: string, users: string[], chosen: number | undefined]>([
  ["emailAddress=b@x.io,CN=bob,C=US", ["C = US, CN = bob, emailAddress = b@x.io"], 0],
  ["emailAddress=b@x.io,CN=bob,C=US", [`CN=bob,C=US,${EMAIL}=#0c066240782e696f`], 0],
  ["emailAddress=b@x.io,CN=bob,C=US", ["b@x.io", "CN=bob", "emailAddress=c@x.io,CN=bob,C=US"], undefined],
  ["CN=bob,UID=42,DC=corp,DC=com", ["CN=bob", "CN=bob,DC=com,DC=corp"], 1],
  ["CN=Bob,CN=Users,DC=corp", ["CN=Users", "CN=Bob"], 1],
  ["CN=d+serialNumber=7,OU=x+OU=y", ["SERIALNUMBER=7,CN=d,OU=y+OU=x"], 0],
  ["CN=d+serialNumber=7,OU=x+OU=y", ["CN=d,OU=x+OU=y"], undefined],
  ["CN=a,OU=x,OU=y", ["cn=a, ou=x, ou=y", "CN=a,OU=y,OU=x"], 0],
  ["CN=日本,O=Müller", ["CN=日本,O=müller", "CN=\\E6\\97\\A5\\E6\\9C\\AC,O=M\\C3\\BCller"], 1],
  ['CN=a\\+b \\"q\\",O=A\\, B', ['O = "A, B", CN = "a+b \\"q\\""'], 0],
  ["CN=x\\,O=admin", ["CN=x,O=admin"], undefined],
  ["UID=1,CN=x\\,O=admin", ["CN=x,O=admin"], undefined],
  ["CN=admin\\ ", ["CN=admin"], undefined],
  ["UID=1,CN=\\#0c0161", ["CN=a"], undefined],
])("the subject %s, among the users %j", (subject, names, chosen) => {
  const known = names.map((name) => ({ name, hasNkey: false, password: "", account: "$G" }));
  const roster = new Users({ ...DEFAULT_OPTIONS, users: known as never });
  const peer = { subject, emails: [], dnsNames: [], uris: [] };
  const { outcome } = roster.claim({ connectionType: "STANDARD", certificateNames: certificateNames(peer) });
  expect(outcome instanceof Denial ? undefined : names.indexOf(outcome.user)).toBe(chosen);
});

test("of two common names in one part of a subject the last counts, as it does in nats-server", () => {
  expect(certificateNames(identitiesOf({ subject: "O=Acme\nCN=bob + CN=eve" })).at(-1)).toBe("CN=eve,O=Acme");
});
