import { once } from "node:events";
import { copyFileSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { join } from "node:path";
import { nkeys } from "@nats-io/transport-node";
import { describe, expect, onTestFinished, test } from "vitest";
import { silentLogger } from "../../src/platform/logger.js";
import type { Connection } from "../../src/platform/network.js";
import { NodeTransports } from "../../src/server/node-transports.js";
import { testAuthority } from "../support/certificates.js";
import { temporaryFolder, until } from "../support/server.js";
import { HOST, settle, watch } from "./harness.js";

const [authority, stranger] = [await testAuthority(), await testAuthority("Stranger")];
const hubKeys = await authority.issue({ name: "hub" });
const otherKeys = await authority.issue({ name: "other", hosts: ["other.example"] });
const TRUST = `ca_file: '${authority.caFile}', timeout: 60`;
const GREETING = 'INFO {"tls_required":true}\r\n';

async function transportsOf(config: string) {
  const { options } = await settle(config);
  return { options, transports: await NodeTransports.load(options, silentLogger) };
}

/** Gives a way to dial the remote with these keys. */
async function dialler(keys: string) {
  const { options, transports } = await transportsOf(`leafnodes { remotes: [{ ${keys} }] }`);
  const remote = options.leafRemotes![0]!;
  const ending = new AbortController();
  onTestFinished(() => ending.abort());
  const dial = (name = HOST) => transports.dialHub(remote, remote.urls[0]!, name, ending.signal);
  return Object.assign(dial, { abort: () => ending.abort() });
}

/** It greets, and then sends back all that it gets. */
function echo(connection: Connection) {
  onTestFinished(() => connection.destroy());
  connection.write(Buffer.from(GREETING));
  connection.start({ onData: (bytes) => connection.write(bytes), onClose() {} });
}

async function tlsHub(tls: string) {
  const { transports } = await transportsOf(`leafnodes { port: -1, tls { ${tls}, timeout: 60 } }`);
  const listener = await transports.leaves.listen({ host: HOST, port: 0 }, echo);
  onTestFinished(() => listener.close());
  return `${HOST}:${listener.address.port}`;
}

async function websocketHub(keys: string, leaf: typeof echo | undefined) {
  const { transports } = await transportsOf(`websocket { port: -1, handshake_timeout: 60, ${keys} }`);
  const routes = { nats: (connection: Connection) => connection.destroy(), mqtt: undefined, leaf };
  const listener = await transports.listenForWebSocket({ host: HOST, port: 0 }, routes);
  onTestFinished(() => listener.close());
  return `${HOST}:${listener.address.port}`;
}

/** A server that says this to each connection, and no more. */
async function scriptedHub(text: string) {
  const peers: ReturnType<typeof watch<Socket>>[] = [];
  const server = createServer((socket) => {
    peers.push(watch(socket));
    socket.write(text);
  });
  await once(server.listen(0, HOST), "listening");
  onTestFinished(() => void server.close());
  return { at: `${HOST}:${(server.address() as AddressInfo).port}`, peers };
}

function reading(connection: Connection) {
  const read = { text: "", isClosed: false };
  connection.start({
    onData: (bytes) => (read.text += bytes.toString()),
    onClose: () => (read.isClosed = true),
  });
  return read;
}

async function expectEcho({ connection }: { connection: Connection }, text = "hello") {
  const read = reading(connection);
  connection.write(Buffer.from(text));
  await until(() => read.text.length >= GREETING.length + text.length);
  expect(read.text === GREETING + text).toBe(true);
}

test("in the clear, the caller reads all that came with the greeting", async () => {
  const { at } = await scriptedHub("INFO {}\r\nPING\r\n");
  const { connection, signer } = await (await dialler(`url: "${at}"`))();
  const read = reading(connection);
  await until(() => read.text === "INFO {}\r\nPING\r\n");
  expect([connection.tls, signer]).toEqual([undefined, undefined]);
});

test.each([
  ["after the greeting", ""],
  ["first", ", handshake_first: true"],
])("with TLS %s, the caller reads the greeting once", async (_, first) => {
  const at = await tlsHub(hubKeys.config + first);
  const dialled = await (await dialler(`url: "${at}", tls { ${TRUST}${first} }`))();
  expect(dialled.connection.tls?.peer?.subject).toBe("CN=hub");
  await expectEcho(dialled);
});

test("the hub is asked for the certificate of the name that was configured", async () => {
  const pairs = [hubKeys, otherKeys].map(
    ({ files }) => `{ cert_file: '${files.certFile}', key_file: '${files.keyFile}' }`,
  );
  const dial = await dialler(`url: "${await tlsHub(`certs: [${pairs.join(", ")}]`)}", tls { ${TRUST} }`);
  expect((await dial("other.example")).connection.tls?.peer?.subject).toBe("CN=other");
  await expect(dial("third.example")).rejects.toThrow("its certificate is not for third.example");
});

test.each([
  [`tls { ca_file: '${stranger.caFile}', timeout: 60 }`, "its certificate is not trusted"],
  [`tls { ${TRUST}, pinned_certs: ["${otherKeys.pin}"] }`, "is not in pinned_certs"],
  ["", "its certificate is not trusted"],
])("a hub that requires TLS is refused under %j", async (tls, cause) => {
  const dial = await dialler(`url: "${await tlsHub(hubKeys.config)}", ${tls}`);
  await expect(dial()).rejects.toThrow(cause);
});

test("a renewed file is used at the next dial, and an unusable one refuses a start or a reload", async () => {
  const caFile = join(temporaryFolder(), "ca.pem");
  const remote = `url: "tls://ann:hunter2@${await tlsHub(hubKeys.config)}", tls { ca_file: '${caFile}', timeout: 60 }`;
  await expect(dialler(remote)).rejects.toThrow(/TLS for the remote 127.0.0.1:\d+: cannot read/);
  copyFileSync(stranger.caFile, caFile);
  const dial = await dialler(remote);
  await expect(dial()).rejects.toThrow("not trusted");
  copyFileSync(authority.caFile, caFile);
  await expectEcho(await dial());
});

test.each([
  ["tls://", "", "INFO {}\r\n", "which the hub does not offer"],
  ["nats://", "tls {}", "INFO {}\r\n", "which the hub does not offer"],
  ["tls://", "", "220 mail\r\n", "which the hub does not offer"],
  ["nats://", "", `${GREETING}LS+ >\r\n`, "more than its greeting before TLS"],
  ["nats://", "", "x".repeat(70_000), "its greeting is longer than"],
])(
  "case %#: a greeting that will not do ends the attempt with nothing sent",
  async (scheme, tls, text, cause) => {
    const { at, peers } = await scriptedHub(text);
    await expect((await dialler(`url: "${scheme}${at}", ${tls}`))()).rejects.toThrow(cause);
    await peers[0]!.closed;
    expect(peers[0]!.text).toBe("");
  },
);

test("a handshake that the hub does not answer times out", async () => {
  const { at } = await scriptedHub(GREETING);
  const dial = await dialler(`url: "${at}", tls { timeout: 50ms }`);
  await expect(dial()).rejects.toThrow("the TLS handshake did not finish within 50 ms");
});

test.each([
  ["nats", ""],
  ["ws", ""],
  ["wss", "tls { timeout: 60 }"],
])("the signal ends an attempt over %s", async (scheme, tls) => {
  const { at, peers } = await scriptedHub("");
  const dial = await dialler(`url: "${scheme}://${at}", ${tls}`);
  const attempt = dial();
  await until(() => peers.length > 0);
  dial.abort();
  await expect(attempt).rejects.toThrow("aborted");
  await peers[0]!.closed;
});

test("the signal ends a connection that has been made", async () => {
  const dial = await dialler(`url: "${await tlsHub(hubKeys.config)}", tls { ${TRUST} }`);
  const read = reading((await dial()).connection);
  dial.abort();
  await expect.poll(() => read.isClosed).toBe(true);
});

describe("over WebSocket", () => {
  test.each([
    ["ws", "no_tls: true", ""],
    ["ws", "no_tls: true, compression: true", "ws_compression: true"],
    ["wss", `tls { ${hubKeys.config}, timeout: 60 }`, `tls { ${TRUST} }`],
    ["ws", `tls { ${hubKeys.config}, timeout: 60 }`, `tls { ${TRUST} }`],
  ])("case %#: %s carries a message that is larger than a client may send", async (scheme, hub, remote) => {
    const dialled = await (
      await dialler(`url: "${scheme}://${await websocketHub(hub, echo)}/prefix", ${remote}`)
    )();
    expect(dialled.connection.kind).toBe("websocket");
    await expectEcho(dialled, "x".repeat(9 * 2 ** 20));
  });

  test("a server that takes no leaves says so", async () => {
    const dial = await dialler(`url: "ws://${await websocketHub("no_tls: true", undefined)}"`);
    await expect(dial()).rejects.toThrow(/WebSocket handshake error: .*404/);
  });
});

describe("a login by signature", () => {
  const pair = nkeys.createUser();
  const seed = Buffer.from(pair.getSeed()).toString();
  const jwt = "eyJ0eXAiOiJKV1QifQ.eyJzdWIiOiJhbm4ifQ.c2ln-_";
  const creds = `-----BEGIN NATS USER JWT-----\n${jwt}\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n${seed}\n------END USER NKEY SEED------\n`;
  const sig = Buffer.from(pair.sign(Buffer.from("nonce"))).toString("base64url");

  async function withCreds(content: string | Buffer | undefined) {
    const path = join(temporaryFolder(), "edge.creds");
    const dial = await dialler(`url: "${(await scriptedHub("INFO {}\r\n")).at}", creds: '${path}'`);
    if (content !== undefined) writeFileSync(path, content);
    return dial();
  }

  test("gives the public key of a seed", async () => {
    const { signer } = await (
      await dialler(`url: "${(await scriptedHub("INFO {}\r\n")).at}", nkey: ${seed}`)
    )();
    expect(signer!("nonce")).toEqual({ nkey: pair.getPublicKey(), sig });
  });

  test.each([
    ["as it is written", creds],
    ["with CRLF and a byte order mark", `\ufeff${creds.replaceAll("\n", "\r\n")}`],
    ["in UTF-16", Buffer.from(`\ufeff${creds}`, "utf16le")],
    ["indented, and with no last line ending", creds.replace(/^/gm, "  ").trimEnd()],
  ])("reads a creds file %s", async (_, content) => {
    expect((await withCreds(content)).signer!("nonce")).toEqual({ jwt, sig });
  });

  test.each([
    ["is missing", undefined, "cannot read"],
    ["is empty", "", "no line with a JWT"],
    ["holds only a seed", seed, "give it as the remote's nkey"],
    ["holds only a JWT", jwt, "no line with a seed"],
    ["has a seed that was cut short", creds.replace(seed, seed.slice(0, -1)), "is damaged"],
    ["is too large", creds.padEnd(2 ** 20 + 1), "must be a file of at most"],
  ])("names the cause when the creds file %s", async (_, content, cause) => {
    const message = await withCreds(content).then(() => "it was taken", String);
    expect(message).toContain(cause);
    expect(message).toContain("edge.creds");
    expect(message).not.toContain(seed.slice(4, 24));
  });
});
