import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { type NatsConnection, nkeys } from "@nats-io/transport-node";
import { expect, onTestFinished, test } from "vitest";
import { testAuthority } from "../support/certificates.js";
import { temporaryFolder, testClient, testServer, until } from "../support/server.js";
import { configuredServer, HOST, watch } from "../transport/harness.js";

const authority = await testAuthority();
const hubKeys = await authority.issue({ name: "hub" });
const edgeKeys = await authority.issue({ name: "edge", hosts: ["edge.example"] });
const strangerKeys = await (await testAuthority("Stranger")).issue({ name: "edge" });
const PAIR = nkeys.createUser();
const SEED = Buffer.from(PAIR.getSeed()).toString();

const tls = (...keys: string[]) => `tls { ${keys.join(", ")}, timeout: 60 }`;
const TRUST = `ca_file: '${authority.caFile}'`;
const FIRST = "handshake_first: true";
const MAPPED = `${tls(hubKeys.config, "verify_and_map: true")}, authorization { users: [{ user: edge.example }], timeout: 60 }`;
const BY_NKEY = `authorization { nkey: ${PAIR.getPublicKey()}, timeout: 60 }`;
const BY_PASSWORD = "authorization { user: edge, password: hunter2, timeout: 60 }";

interface Way {
  /** What comes before the host in the remote's URL. */
  readonly url: string;
  /** Keys of the hub's `leafnodes` block, of its `websocket` block, and of the remote. */
  readonly hub?: string;
  readonly websocket?: string;
  readonly remote?: string;
}

function hubConfig({ hub = "", websocket = "no_tls: true" }: Way) {
  return `leafnodes { listen: "${HOST}:-1", ${hub} }
    websocket { listen: "${HOST}:-1", handshake_timeout: 60, ${websocket} }`;
}

function leafConfig({ url, remote = "" }: Way, port: number) {
  return `leafnodes { reconnect: 20ms, remotes: [{ url: "${url}${HOST}:${port}", first_info_timeout: 60, ${remote} }] }`;
}

async function hubAndLeaf(way: Way) {
  const hub = await configuredServer(hubConfig(way));
  const { port } = (way.url.startsWith("ws") ? hub.server.websocketAddress : hub.server.leafAddress)!;
  const leaf = await configuredServer(leafConfig(way, port));
  return { hub, leaf, port, remote: () => leaf.server.parts.leaves!.remotes()[0]! };
}

/** A request of half a megabyte, and its answer, cross in each direction. */
async function expectCarried(...ends: [NatsConnection, NatsConnection]) {
  const body = Buffer.alloc(500_000, "leaf ");
  for (const [place, asker] of ends.entries()) {
    ends[1 - place]!.subscribe(`echo.${place}`, {
      callback: (_, message) => void message.respond(message.data),
    });
    const answer = await until(() =>
      asker.request(`echo.${place}`, body, { timeout: 60_000 }).catch(() => undefined),
    );
    expect(body.equals(answer.data)).toBe(true);
  }
}

test.each<[string, Way]>([
  ["TLS", { url: "tls://", hub: tls(hubKeys.config), remote: tls(TRUST) }],
  ["mutual TLS", { url: "nats://", hub: tls(hubKeys.config, "verify: true"), remote: tls(edgeKeys.config) }],
  ["TLS that names the user", { url: "tls://", hub: MAPPED, remote: tls(edgeKeys.config) }],
  ["TLS first", { url: "tls://", hub: tls(hubKeys.config, FIRST), remote: tls(TRUST, FIRST) }],
  ["TLS after a wait", { url: "tls://", hub: tls(hubKeys.config, "first: auto"), remote: tls(TRUST) }],
  [
    "TLS, with an nkey",
    { url: "tls://", hub: `${tls(hubKeys.config)}, ${BY_NKEY}`, remote: `${tls(TRUST)}, nkey: ${SEED}` },
  ],
  ["TCP, with an nkey", { url: "nats-leaf://", hub: BY_NKEY, remote: `nkey: ${SEED}` }],
  ["WebSocket, with a password", { url: "ws://edge:hunter2@", hub: BY_PASSWORD }],
  [
    "compressed WebSocket",
    { url: "ws://", websocket: "no_tls: true, compression: true", remote: "ws_compression: true" },
  ],
  [
    "WebSocket and TLS, with an nkey",
    { url: "wss://", hub: BY_NKEY, websocket: tls(hubKeys.config), remote: `${tls(TRUST)}, nkey: ${SEED}` },
  ],
])("a link carries messages over %s", async (name, way) => {
  const { hub, leaf } = await hubAndLeaf(way);
  await expectCarried(await testClient(hub), await testClient(leaf));
  const transport = { isTls: name.includes("TLS"), isWebSocket: name.includes("WebSocket") };
  for (const { server } of [hub, leaf]) expect(server.parts.leaves!.links()).toMatchObject([transport]);
});

const STRANGER_SEED = Buffer.from(nkeys.createUser().getSeed()).toString();
const STRANGER_FILES = `cert_file: '${strangerKeys.files.certFile}', key_file: '${strangerKeys.files.keyFile}'`;

test.each<[string, Way, string]>([
  ["the hub has no TLS", { url: "tls://edge:hunter2@", hub: BY_PASSWORD }, "does not offer"],
  ["the hub is not trusted", { url: "nats://edge:hunter2@", hub: tls(hubKeys.config) }, "not trusted"],
  ["the leaf has no certificate", { url: "tls://", hub: MAPPED, remote: tls(TRUST) }, "gave no certificate"],
  [
    "the leaf is not trusted",
    { url: "tls://", hub: MAPPED, remote: tls(TRUST, STRANGER_FILES) },
    "not trusted",
  ],
  [
    "the certificate is no user's",
    { url: "tls://", hub: MAPPED, remote: tls(hubKeys.config) },
    "no user has a name",
  ],
  [
    "the nkey is no user's",
    { url: "nats://", hub: BY_NKEY, remote: `nkey: ${STRANGER_SEED}` },
    "not a user's",
  ],
  ["the password is wrong", { url: "ws://edge:hunter3@", hub: BY_PASSWORD }, "is wrong"],
])("no link comes up if %s, and a log says why", async (_, way, cause) => {
  const { hub, leaf, remote } = await hubAndLeaf(way);
  const logs = () => [...hub.log, ...leaf.log].join("\n");
  await until(() => remote().problem !== undefined && logs().includes(cause));
  expect(remote().linkCount).toBe(0);
  expect(hub.server.parts.leaves!.links()).toEqual([]);
  expect(logs() + remote().problem).not.toMatch(/hunter|SU[A-Z2-7]{56}/);
});

test("a reload changes the hub's certificate and its logins", async () => {
  const way = {
    url: "tls://edge:hunter2@",
    hub: `${tls(strangerKeys.config)}, ${BY_PASSWORD}`,
    remote: tls(TRUST),
  };
  const { hub, remote } = await hubAndLeaf(way);
  await until(() => remote().problem?.includes("not trusted"));
  await hub.reload(hubConfig({ ...way, hub: `${tls(hubKeys.config)}, ${BY_PASSWORD}` }));
  await until(() => hub.server.parts.leaves!.links().length === 1);
  await hub.reload(hubConfig({ ...way, hub: `${tls(hubKeys.config)}, ${BY_NKEY}` }));
  await expect.poll(() => hub.server.parts.leaves!.links()).toEqual([]);
});

test("a reload may spell out the port that was picked, and may add a server's first remote", async () => {
  const [hub, leaf] = [await configuredServer(hubConfig({ url: "" })), await configuredServer("")];
  const { port } = hub.server.leafAddress!;
  expect(await hub.reload(hubConfig({ url: "" }).replace(":-1", `:${port}`))).toEqual([]);
  await leaf.reload(leafConfig({ url: "ws://" }, hub.server.websocketAddress!.port));
  await expectCarried(await testClient(hub), await testClient(leaf));
});

test("a leaf logs in with its creds file, once there is one", async () => {
  const peers: ReturnType<typeof watch<Socket>>[] = [];
  const hub = createServer((socket) => {
    peers.push(watch(socket));
    const info = {
      server_id: "HUB",
      server_name: "hub",
      version: "2.12.0",
      client_id: 1,
      headers: true,
      proto: 1,
    };
    socket.write(
      `INFO ${JSON.stringify({ ...info, nonce: "nonce", info_on_connect: true, max_payload: 1024 })}\r\n`,
    );
  });
  await once(hub.listen(0, HOST), "listening");
  onTestFinished(() => void hub.close());
  const credentials = join(temporaryFolder(), "edge.creds");
  const url = `nats://${HOST}:${(hub.address() as AddressInfo).port}`;
  const leaf = await testServer({ leafnodes: { remotes: [{ url, credentials }], reconnectMs: 20 } });
  await until(() => leaf.leafRemotes()[0]!.problem?.includes(`cannot read ${credentials}`));

  const jwt = "eyJ0eXAiOiJKV1QifQ.eyJzdWIiOiJhbm4ifQ.c2ln";
  writeFileSync(credentials, `${jwt}\n${SEED}\n`);
  const line = await until(() => /^CONNECT (.*)\r\n/.exec(peers.at(-1)?.text ?? "")?.[1]);
  const sig = Buffer.from(PAIR.sign(Buffer.from("nonce"))).toString("base64url");
  expect(JSON.parse(line)).toMatchObject({ jwt, sig });
  expect(line).not.toContain(SEED);
});

test("an embedded leaf links to an embedded hub, and tells whether it is online", async () => {
  const authorization = { user: "edge", password: "hunter2" };
  const hub = await testServer({ leafnodes: { port: 0, authorization } });
  expect(hub.leafUrl).toMatch(/^nats:\/\/127.0.0.1:\d+$/);
  const leaf = await testServer({
    leafnodes: { remotes: [{ url: hub.leafUrl!.replace("//", "//edge:hunter2@") }] },
  });
  await expectCarried(await testClient(hub), await testClient(leaf));
  expect([hub.leafRemotes(), leaf.leafUrl]).toEqual([[], undefined]);
  await until(() => leaf.leafRemotes()[0]!.isOnline);
  expect(leaf.leafRemotes()).toEqual([
    { urls: [hub.leafUrl], account: "$G", isOnline: true, offlineSince: undefined, problem: undefined },
  ]);
  await hub.close();
  await until(() => !leaf.leafRemotes()[0]!.isOnline);
  expect(leaf.leafRemotes()).toMatchObject([{ offlineSince: expect.any(Date), problem: expect.any(String) }]);
});
