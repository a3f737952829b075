import { once } from "node:events";
import { copyFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { connect } from "node:net";
import { join } from "node:path";
import mqtt from "mqtt";
import { describe, expect, onTestFinished, test } from "vitest";
import { silentLogger } from "../../src/platform/logger.js";
import type { Connection } from "../../src/platform/network.js";
import { NodeTransports } from "../../src/server/node-transports.js";
import { testAuthority } from "../support/certificates.js";
import { jetstreamClient, temporaryFolder, testClient, testServer, until } from "../support/server.js";
import { configuredServer, greeted, handshake, HOST, settle, watch } from "./harness.js";

const { ca, issue } = await testAuthority();
const own = await issue({ name: "server" });
const ann = await issue({ name: "ann" });
const bob = await issue({ name: "bob" });
const stranger = await (await testAuthority("Another Authority")).issue({ name: "ann" });

describe("NATS clients", () => {
  test("store and read megabytes over TLS", async () => {
    const { certFile, keyFile } = own.files;
    const server = await testServer({ tls: { certFile, keyFile } });
    expect(server.url).toMatch(/^tls:/);
    const { nc, js, jsm } = await jetstreamClient(server, { tls: { ca } });
    expect(nc.info).toMatchObject({ tls_required: true });
    await jsm.streams.add({ name: "S", subjects: ["s"] });
    const payloads = [1, 2, 3, 4].map((fill) => Buffer.alloc(1_000_000, fill));
    await Promise.all(payloads.map((payload) => js.publish("s", payload)));
    const consumer = await js.consumers.get("S");
    for await (const { data } of await consumer.fetch({ max_messages: 4 })) {
      expect(payloads.shift()!.equals(data)).toBe(true);
    }
    expect(payloads).toEqual([]);
  });

  test("one that goes on in the clear is told why, and none of what it sent is acted on", async () => {
    const server = await configuredServer(`tls { ${own.config} }`);
    const client = await greeted(server.port);
    client.socket.write("CONNECT {}\r\nPUB a 0\r\n\r\nPING\r\n");
    await client.closed;
    expect(client.text).toMatch(/^INFO .*\r\n-ERR 'Secure Connection - TLS Required'\r\n$/);
    await until(() => server.server.stats().connections === 0);
    expect(server.server.stats().inMessages).toBe(0);
  });

  test.each([
    ["never begins", "", "did not begin within 50 ms"],
    ["stops half way", "\x16\x03\x01", "within 50 ms"],
  ])("one that %s is closed at the timeout", async (_, bytes, reason) => {
    const server = await configuredServer(`tls { ${own.config}, timeout: 0.05, handshake_first: true }`);
    const client = watch(connect(server.port, HOST));
    client.socket.write(bytes);
    await client.closed;
    await server.logged(reason);
  });

  test("allow_non_tls serves both kinds", async () => {
    const server = await configuredServer(`tls { ${own.config} }\nallow_non_tls: true`);
    const plain = await greeted(server.port);
    expect(plain.info).toMatchObject({ tls_available: true });
    expect(plain.info.tls_required).toBeUndefined();
    plain.socket.write("CONNECT {}\r\nSUB a 1\r\nPING\r\n");
    await plain.read("PONG");
    (await testClient(server, { tls: { ca } })).publish("a", "hello");
    await plain.read("hello");
  });

  test("handshake_first sends nothing in the clear", async () => {
    const server = await configuredServer(`tls { ${own.config}, handshake_first: true }`);
    await (await testClient(server, { tls: { ca, handshakeFirst: true } })).flush();
    const plain = watch(connect(server.port, HOST));
    plain.socket.write("PING\r\n");
    await plain.closed;
    expect(plain.text).not.toContain("INFO");
  });

  test("handshake_first with a delay serves those who begin, and greets those who wait", async () => {
    const server = await configuredServer(`tls { ${own.config}, handshake_first: "1m" }`);
    await (await testClient(server, { tls: { ca, handshakeFirst: true } })).flush();
    await server.reload(`tls { ${own.config}, handshake_first: auto }`);
    await (await testClient(server, { tls: { ca } })).flush();
  });

  test("one too many hears so through TLS", async () => {
    const server = await configuredServer(`tls { ${own.config} }\nmax_connections: 1`);
    await testClient(server, { tls: { ca } });
    const { socket } = await greeted(server.port);
    await (await handshake(server.port, { ca, socket })).read("maximum connections");
  });

  test("the flags do what the block does", async () => {
    const { certFile, keyFile, caFile } = own.files;
    const flags = ["--tlsverify", "--tlscert", certFile, "--tlskey", keyFile, "--tlscacert", caFile];
    const server = await configuredServer("", flags);
    expect((await testClient(server, { tls: ann.pem })).info).toMatchObject({ tls_verify: true });
    await expect(testClient(server, { tls: { ca } })).rejects.toThrow();
  });
});

describe("clients' certificates", async () => {
  const expired = await issue({ name: "ann", expired: true });

  test.each([
    ["none", { ca }, "it gave no certificate"],
    ["another authority's", { ...stranger.pem, ca }, "is not trusted"],
    ["an expired one", expired.pem, "CERT_HAS_EXPIRED"],
    ["one that is not pinned", bob.pem, "is not in pinned_certs"],
  ])("%s is refused", async (_, tls, reason) => {
    const server = await configuredServer(
      `tls { ${own.config}, verify: true, pinned_certs: ["${ann.pin}"] }`,
    );
    await expect(testClient(server, { tls })).rejects.toThrow();
    await server.logged(reason);
    await (await testClient(server, { tls: ann.pem })).flush();
  });

  test("a name with commas in it cannot pass for several", async () => {
    const holder = await issue({
      name: String.raw`eve\,OU=admin`,
      unit: "sales",
      hosts: ["a.example"],
      emails: ["eve@example.com"],
      uris: ["spiffe://x, email:root@example.com"],
    });
    const { options } = await settle(`mqtt { tls { ${own.config}, verify_and_map: true } }`);
    const transports = await NodeTransports.load(options, silentLogger);
    let accepted: Connection | undefined;
    const listener = await transports.mqtt.listen({ host: HOST, port: 0 }, (it) => (accepted = it));
    onTestFinished(() => listener.close());
    await handshake(listener.address.port, holder.pem);
    const connection = await until(() => accepted);
    onTestFinished(() => connection.destroy());
    expect(connection.tls).toEqual({
      version: "1.3",
      cipher: expect.stringMatching(/^TLS_/),
      mapsIdentity: true,
      peer: {
        subject: String.raw`CN=eve\,OU=admin,OU=sales`,
        dnsNames: ["a.example"],
        emails: ["eve@example.com"],
        uris: ["spiffe://x, email:root@example.com"],
      },
    });
  });
});

describe("what is negotiated", () => {
  const tlsFirst = (more: string) => configuredServer(`tls { ${own.config}, first: true, ${more} }`);

  test("min_version turns older clients away", async () => {
    const { port } = await tlsFirst(`min_version: "1.3"`);
    await expect(handshake(port, { ca, maxVersion: "TLSv1.2" })).rejects.toThrow(/protocol version/);
  });

  test("cipher_suites and curve_preferences bind a client, and leave TLS 1.3 on", async () => {
    const suite = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    const { port } = await tlsFirst(`cipher_suites: [${suite}], curve_preferences: [CurveP384, CurveP256]`);
    const { socket } = await handshake(port, { ca, maxVersion: "TLSv1.2" });
    expect(socket.getCipher().standardName).toBe(suite);
    expect(socket.getEphemeralKeyInfo()).toMatchObject({ name: "secp384r1" });
    expect((await handshake(port, { ca })).socket.getProtocol()).toBe("TLSv1.3");
  });

  test("of several certificates, a client gets the one for the name it asks for", async () => {
    const other = await issue({ name: "other", hosts: ["*.b.example"] });
    const pairs = [own, other].map(
      ({ files }) => `{ cert_file: '${files.certFile}', key_file: '${files.keyFile}' }`,
    );
    const { port } = await configuredServer(`tls { first: true, certs: [${pairs.join()}] }`);
    const nameFor = async (servername: string) =>
      (await handshake(port, { servername, rejectUnauthorized: false })).socket.getPeerCertificate().subject
        .CN;
    expect([await nameFor("a.b.example"), await nameFor("unknown.example")]).toEqual(["other", "server"]);
  });
});

describe("a reload", () => {
  test("takes renewed files, refuses half-renewed ones, and keeps its clients", async () => {
    const folder = temporaryFolder();
    const [certFile, keyFile] = [join(folder, "cert"), join(folder, "key")];
    copyFileSync(own.files.certFile, certFile);
    copyFileSync(own.files.keyFile, keyFile);
    const config = `tls { cert_file: '${certFile}', key_file: '${keyFile}', first: true }`;
    const server = await configuredServer(config);
    const nc = await testClient(server, { tls: { ca, handshakeFirst: true } });
    const servedName = async () =>
      (await handshake(server.port, { ca })).socket.getPeerCertificate().subject.CN;

    writeFileSync(certFile, bob.pem.cert);
    await expect(server.reload(`${config}\nmax_payload: 10`)).rejects.toThrow(
      "is not that of the certificate",
    );
    expect(await servedName()).toBe("server");
    nc.publish("a", "more than ten bytes");

    writeFileSync(keyFile, bob.pem.key);
    await server.reload(config);
    expect(await servedName()).toBe("bob");
    await nc.flush();
  });

  test("closes only those whose key is no longer pinned", async () => {
    const config = (...pins: string[]) =>
      `tls { ${own.config}, verify: true, pinned_certs: ${JSON.stringify(pins)} }`;
    const server = await configuredServer(config(ann.pin, bob.pin));
    const [kept, dropped] = [
      await testClient(server, { tls: ann.pem }),
      await testClient(server, { tls: bob.pem }),
    ];
    await server.reload(config(ann.pin));
    await dropped.closed();
    await kept.flush();
  });
});

test("MQTT is served over TLS, to those with a certificate", async () => {
  const { server } = await configuredServer(
    `jetstream {}\nmqtt { listen: "${HOST}:-1", tls { ${own.config}, verify: true } }`,
  );
  const url = `mqtts://localhost:${server.mqttAddress?.port}`;
  await expect(mqtt.connectAsync(url, { ca, reconnectPeriod: 0 }, false)).rejects.toThrow();
  const device = await mqtt.connectAsync(url, { ...ann.pem, reconnectPeriod: 0 });
  onTestFinished(() => device.endAsync(true));
  await device.subscribeAsync("t", { qos: 1 });
  const received = new Promise((resolve) => device.once("message", (_, payload) => resolve(String(payload))));
  await device.publishAsync("t", "hello", { qos: 1 });
  expect(await received).toBe("hello");
});

test("monitoring is served over HTTPS without a client's certificate, and a silent peer does not delay a stop", async () => {
  const { launched } = await configuredServer(
    `tls { ${own.config}, verify: true, timeout: "2m" }\nhttps: "${HOST}:-1"`,
  );
  const { port } = launched.monitorAddress!;
  const silent = watch(connect(port, HOST));
  const [response] = await once(get({ host: HOST, port, path: "/healthz", ca, agent: false }), "response");
  expect(response.resume().statusCode).toBe(200);
  expect((await fetch(`http://${HOST}:${port}/healthz`)).status).toBe(400);
  await launched.close();
  await silent.closed;
});

test.each([
  ["tls {}", "The tls block needs a certificate"],
  ["tls { cert_file: a }", "cert_file needs a key_file"],
  ["tls { cert_file: missing, key_file: missing }", "cannot read missing: there is no such file"],
  [`tls { cert_file: '${own.files.keyFile}', key_file: '${own.files.keyFile}' }`, "holds no certificate"],
  [`tls { ${own.config}, ca_file: '${own.files.keyFile}' }`, "holds no certificate"],
  [`tls { ${own.config}, min_version: "1.1" }`, 'must be "1.2" or "1.3"'],
  [`tls { ${own.config}, cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA] }`, "is insecure"],
  [`tls { ${own.config}, curve_preferences: [P1] }`, '"P1", which is not supported'],
  [`tls { ${own.config}, pinned_certs: ["${own.pin}"] }`, "pinned_certs needs verify"],
  [`tls { ${own.config}, ocsp_peer: true }`, "does not implement ocsp_peer"],
  [`tls { ${own.config} }\nhttp: 1\nhttps: 2`, "http or https, not both"],
  ["websocket { port: 1 }", "needs a tls block, or no_tls"],
  ["websocket { allowed_origins: [example.com] }", "an origin must be a URL"],
  ['websocket { headers { Upgrade: "x" } }', "not a header that can be set"],
  ['websocket { headers { A: "x\\r\\nB: y" } }', "must be one line"],
])("a bad setting is named: case %#", async (config, message) => {
  await expect(configuredServer(config)).rejects.toThrow(message);
});
