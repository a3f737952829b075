import { nkeys } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { readEmbeddedOptions } from "../../src/config/embedded.js";
import { isUserSeed } from "../../src/config/nkey.js";
import { settle } from "../transport/harness.js";

const PAIR = nkeys.createUser();
const SEED = Buffer.from(PAIR.getSeed()).toString();
const ACCOUNT_SEED = Buffer.from(nkeys.createAccount().getSeed()).toString();

const remotes = (...list: string[]) =>
  `leafnodes { remotes: [${list.map((each) => `{ ${each} }`).join(", ")}] }`;
const remote = (keys: string) => remotes(`url: "nats://ann:hunter2@hub", ${keys}`);

function expectNoSecret(message: string) {
  for (const secret of ["hunter2", SEED.slice(4, 24), ACCOUNT_SEED.slice(4, 24)])
    expect(message).not.toContain(secret);
}

test("a hub's keys fill the options", async () => {
  const { options, warnings } = await settle(`accounts: [A], jetstream: on
    leaf {
      port: -1, leafnode_advertise: "hub.example:7000", no_advertise: true, min_version: v2.10.3, isolate: true
      write_deadline: 3s, ping_interval: 5s, ping_max: 4, reconnect_interval: 250ms, compression: off
      authorization { nkey: ${PAIR.getPublicKey()}, account: A, timeout: 1.5 }
    }`);
  expect(warnings).toEqual([]);
  expect(options).toMatchObject({
    leafHost: "0.0.0.0",
    leafPort: 0,
    leafAdvertise: { host: "hub.example", port: 7000 },
    leafNoAdvertise: true,
    leafVersionMin: "2.10.3",
    leafIsolation: true,
    leafWriteDeadlineMs: 3000,
    leafPingIntervalMs: 5000,
    leafPingsOutstandingMax: 4,
    leafReconnectMs: 250,
    leafAccess: { users: [{ name: PAIR.getPublicKey(), hasNkey: true, account: "A" }], timeoutMs: 1500 },
  });
});

test("a remote's keys fill the options, and a disabled one is left out", async () => {
  const { options } = await settle(`accounts: [A], jetstream: on
    leafnodes { dial_timeout: 2s, remotes: [
      { url: "leaf://off", disabled: true }
      { urls: ["ws://a", "wss://b", "ws://a"], local: A, seed: ${SEED}, deny_import: "in.>", deny_exports: [x, y],
        hub: true, dont_randomize: true, ignore_discovered_servers: true, isolate: true, request_isolation: true,
        first_info_timeout: 9s, ws_compress: true, tls { handshake_first: true, timeout: 7 } }
    ] }`);
  expect(options.leafRemotes).toMatchObject([
    {
      urls: [{ host: "a" }, { host: "b" }],
      account: "A",
      nkeySeed: SEED,
      denyImports: ["in.>"],
      denyExports: ["x", "y"],
      isHub: true,
      keepsUrlOrder: true,
      ignoresDiscovered: true,
      isolates: true,
      requestsIsolation: true,
      greetingTimeoutMs: 9000,
      dialTimeoutMs: 2000,
      websocketCompression: true,
      tls: { handshakeFirstMs: Infinity, timeoutMs: 7000, certificates: [] },
    },
  ]);
});

test("a block that only dials sets nothing about the port, so that a reload can add it", async () => {
  const { options } = await settle(remotes("url: 'nats://hub'"));
  expect(Object.keys(options).filter((name) => name.startsWith("leaf"))).toEqual(["leafRemotes"]);
});

test.each([
  ["hub", { scheme: "nats", host: "hub", port: 7422, user: undefined, password: undefined }],
  ["NATS-LEAF://token@hub:1", { scheme: "nats", port: 1, user: "token", password: undefined }],
  ["tls://a%40b:p/q@r:s@[::1]:9", { scheme: "tls", host: "::1", user: "a@b", password: "p/q@r:s" }],
  ["wss://hub:443/edge/nats/", { scheme: "wss", port: 443, path: "/edge/nats" }],
  ["ws://hub/", { scheme: "ws", port: 7422, path: "" }],
])("the URL %s is read", async (url, expected) => {
  const { options } = await settle(remotes(`url: "${url}"`));
  expect(options.leafRemotes![0]!.urls).toMatchObject([expected]);
});

test("default domains and an account's limit on links are read", async () => {
  const { options } = await settle(`default_js_domain { A: hub, B: "" }
    accounts { A { limits { max_leafnodes: 2 } }, B { jetstream: enabled, limits { max_subs: 1 } } }`);
  expect([...options.defaultDomains!]).toEqual([
    ["A", "hub"],
    ["B", ""],
  ]);
  expect(options.accounts.map(({ limits }) => limits!.leafLinksMax)).toEqual([2, Infinity]);
});

test.each([
  [remotes("account: '$G'"), "a remote needs a url"],
  [remotes("url: 'tsl://ann:hunter2@hub'"), "scheme must be one of"],
  [remotes("url: 'nats://ann:hunter2'"), "must be one URL"],
  [remotes("url: 'nats://ann:hunter2@hub:70000'"), "must be one URL"],
  [remotes("url: 'nats://ann:hunter2@a,nats://ann:hunter2@b'"), "must be one URL"],
  [remotes("url: 'nats://a,nats://b'"), "must be one URL"],
  [remotes("urls: ['ws://ann:hunter2@a', 'nats://b']"), "must all be WebSocket"],
  [remotes("url: 'nats://ann:hunter2@a'", "urls: ['leaf://ann:hunter2@a:7422']"), "an earlier remote"],
  ["leafnodes { remotes: ['nats://ann:hunter2@a'] }", "each remote must be a block"],
  [remote("account: NONE"), '"NONE", which is not among the accounts'],
  [remote("deny_imports: ['a..b']"), "deny_imports must be a subject"],
  [remote("deny_exports: ['a.{{account-name()}}']"), "without {{placeholders}}"],
  [remote(`nkey: ${ACCOUNT_SEED}`), "must be a user's seed"],
  [remote(`nkey: ${SEED}, creds: a.creds`), "credentials or an nkey, not both"],
  [remote(`creds: ${SEED}`), "must be the path of a file"],
  [remote("proxy { url: 'http://ann:hunter2@proxy' }"), "does not implement proxy"],
  [remote("tls { cert_file: a.pem }"), "cert_file needs a key_file"],
  [remote("compression: zip"), "compression must be off, accept"],
  ["leafnodes { min_version: '2.7.4' }", 'a version from "2.8.0" on'],
  ["leafnodes { port: -1, tls {} }", "leafnodes tls block needs a certificate"],
  ["leafnodes { authorization { password: hunter2 } }", "a password but no user"],
  ["leafnodes { authorization { user: '', password: hunter2 } }", "user is empty"],
  ["leafnodes { authorization { user: a, users: [{ user: b }] } }", "only one of user, nkey and users"],
  ["leafnodes { authorization { users: [{ user: a }, { user: a }] } }", '"a" is defined twice'],
  ["leafnodes { authorization { users: [{ password: hunter2 }] } }", "a user needs a name"],
  ["leafnodes { authorization { users: [{ user: a, account: NONE }] } }", "not among the accounts"],
  ["leafnodes { authorization { token: hunter2 } }", 'unknown field "token"'],
  [`leafnodes { authorization { nkey: ${SEED} } }`, "must be a user's public key"],
  ["default_js_domain { NONE: hub }", "not among the accounts"],
  ["default_js_domain { '$SYS': hub }", "cannot name the system account"],
  ["default_js_domain { A: 'a.b' }", "without spaces, dots"],
  ["default_js_domain { A: hub }, accounts { A { jetstream: on } }", "has JetStream here"],
  ["default_js_domain { '$G': hub }, jetstream: on", "has JetStream here"],
])("%s is refused, and no secret is quoted", async (config, cause) => {
  const message = await settle(config).then(() => "it was accepted", String);
  expect(message).toContain(cause);
  expectNoSecret(message);
});

test.each([
  [remotes("url: 'nats://a', compression { mode: s2_auto, rtt_thresholds: [10ms] }"), "S2 compression"],
  [remotes("url: 'nats://a', js_cluster_migrate: true"), "has no effect"],
  [remotes("url: 'nats://a', tls { insecure: true }"), "any server may pose as its hub"],
  ["leafnodes { tls { ca_file: a.pem } }", "tls is for the port that leaves connect to"],
  ["leafnodes { port: -1, authorization { user: a } }", "its name is enough"],
  ["leafnodes { port: -1, authorization { user: a, password: b } }", "Plaintext passwords"],
])("%s gets a warning", async (config, warning) => {
  expect((await settle(config, ["-js"])).warnings).toEqual([expect.stringContaining(warning)]);
});

test("a seed is known by its checksum", () => {
  const damaged = SEED.slice(0, 20) + (SEED[20] === "A" ? "B" : "A") + SEED.slice(21);
  expect([SEED, damaged, ACCOUNT_SEED].map(isUserSeed)).toEqual([true, false, false]);
});

describe("startServer", () => {
  const url = "nats://ann:hunter2@hub";

  test("takes leaf nodes in its own spelling, and keeps the port on its own host", () => {
    const tls = { caFile: "ca.pem", handshakeFirst: true };
    const leafnodes = { port: 0, reconnectMs: 50, remotes: [{ url, denyExports: ["local.>"], tls }] };
    expect(readEmbeddedOptions({ domain: "edge", leafnodes })).toMatchObject({
      jetstreamDomain: "edge",
      leafHost: undefined,
      leafPort: 0,
      leafReconnectMs: 50,
      leafRemotes: [{ denyExports: ["local.>"], tls: { caFile: "ca.pem", handshakeFirstMs: Infinity } }],
    });
  });

  test("requires its TLS on the leaf port too", () => {
    const options = readEmbeddedOptions({ leafnodes: { port: 0 }, tls: { certFile: "a", keyFile: "b" } });
    expect(options.leafTls?.certificates).toEqual([{ certFile: "a", keyFile: "b" }]);
  });

  test.each<[unknown, string]>([
    [url, "leafnodes must be an object"],
    [{ port: -1 }, "leafnodes.port must be a whole number from 0"],
    [{ port: 0, host: "" }, "leafnodes.host must be"],
    [{ reconnectMs: 0 }, "reconnectMs must be"],
    [{ remotes: [url] }, "a remote must be an object"],
    [{ remotes: [{ url, deny_imports: [] }] }, "has no option 'deny_imports'"],
    [{ remotes: [{ url, denyImports: undefined }] }, "denyImports is undefined"],
    [{ remotes: [{ url, denyImports: ["a b"] }] }, "denyImports must be a subject"],
    [{ remotes: [{ url, account: "NONE" }] }, "not among the accounts"],
    [{ remotes: [{ url, credentials: `creds\n${SEED}\n` }] }, "must be the path of a file"],
    [{ remotes: [{ url, tls: { keyFile: "-----BEGIN KEY\nhunter2" } }] }, "keyFile must be the path"],
    [{ port: 0, authorization: { user: "a", password: undefined } }, "password must be text"],
  ])("refuses %j, and quotes no secret", async (leafnodes, cause) => {
    const error = await Promise.resolve({ leafnodes })
      .then(readEmbeddedOptions)
      .catch((thrown: unknown) => thrown);
    expect(error).toBeInstanceOf(TypeError);
    expect((error as Error).message).toContain(cause);
    expectNoSecret((error as Error).message);
  });
});
