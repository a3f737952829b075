import { once } from "node:events";
import { connect } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { Throttle } from "../../src/platform/node/tls/acceptor.js";
import { guardedServer, MQTT, PASSWORD, user, users } from "../auth/harness.js";
import { RawDevice } from "../mqtt/harness.js";
import { rawClient } from "../nats/harness.js";
import { testAuthority } from "../support/certificates.js";
import { until } from "../support/server.js";
import { configuredServer, handshake, HOST, watch } from "../transport/harness.js";

const KIB = 1024;
const TOO_LARGE = 1009;

describe.each([true, false])("over WebSocket, with compression %s", (compression) => {
  const config = `${MQTT}\n${users(user("ann"))}
    websocket { listen: "${HOST}:-1", no_tls: true, compression: ${compression}, authorization { timeout: 60 } }`;

  async function open(url: string) {
    const socket = new WebSocket(url);
    onTestFinished(() => socket.terminate());
    const heard: string[] = [];
    socket.on("error", () => {}).on("message", (bytes: Buffer) => heard.push(bytes.toString()));
    const closed = once(socket, "close").then(([code]) => code);
    await once(socket, "open");
    return { socket, closed, read: (text: string) => until(() => heard.join("").includes(text)) };
  }

  test("a message may be 128 KiB before a login, and larger after it", async () => {
    const { websocketUrl } = await configuredServer(config);
    for (const path of ["", "/mqtt"]) {
      const stranger = await open(websocketUrl + path);
      stranger.socket.send(Buffer.alloc(128 * KIB + 1));
      expect(await stranger.closed).toBe(TOO_LARGE);
    }
    const { socket, read } = await open(websocketUrl);
    socket.send(`CONNECT {"user":"ann","pass":"${PASSWORD}"}\r\n`);
    socket.send(`PUB a ${512 * KIB}\r\n${"x".repeat(512 * KIB)}\r\nPING\r\n`);
    await read("PONG");
  });
});

describe("connection_rate_limit", () => {
  test("each second has its own allowance", () => {
    const throttle = new Throttle();
    expect([0, 1, 2, 999, 1000].map((atMs) => throttle.excess(2, atMs))).toEqual([0, 0, 1, 2, 0]);
  });

  test("handshakes past it are closed, and the first of them is logged", async () => {
    const { ca, issue } = await testAuthority();
    const { config } = await issue({ name: "server" });
    const server = await configuredServer(
      `tls { ${config}, handshake_first: true, connection_rate_limit: 1 }`,
    );
    const attempt = () => handshake(server.port, { ca, servername: "localhost" }).then(Boolean, () => false);
    expect(await attempt()).toBe(true);
    await until(async () => (await Promise.all([attempt(), attempt()])).includes(false));
    await server.logged("connection_rate_limit is 1 a second");
  });
});

test("max_subscription_tokens refuses a deeper subscription, over NATS and MQTT", async () => {
  const server = await guardedServer(`${MQTT}\nmax_subscription_tokens: 2`);
  const client = await rawClient(server);
  expect(await client.exchange('CONNECT {"verbose":false}\r\nSUB a.* 1\r\nSUB a.b.> 2\r\n')).toBe(
    `-ERR 'Permissions Violation for Subscription to "a.b.>", too many tokens'\r\n`,
  );
  const subscriptions = ["a/+", "a/b/#", "$share/g/a/b"].map((topic) => ({ topic, qos: 1 }));
  const device = (await RawDevice.connected(server, 5)).send({
    cmd: "subscribe",
    messageId: 1,
    subscriptions,
  });
  expect(await device.next()).toMatchObject({ granted: [1, 0x87, 1] });
});

test("an account's max_subscriptions binds an MQTT session, and follows a reload", async () => {
  const config = (limit: number) =>
    `${MQTT}\naccounts { A { jetstream: on, users: [${user("ann")}], limits { max_subscriptions: ${limit} } } }`;
  const server = await guardedServer(config(2));
  const device = await RawDevice.connected(server, 5, { username: "ann", password: Buffer.from(PASSWORD) });
  const subscribe = (...topics: string[]) =>
    device
      .send({ cmd: "subscribe", messageId: 1, subscriptions: topics.map((topic) => ({ topic, qos: 0 })) })
      .next();
  expect(await subscribe("a", "b", "c", "a")).toMatchObject({ granted: [0, 0, 0x97, 0] });
  await server.reload(config(3));
  expect(await subscribe("c", "d")).toMatchObject({ granted: [0, 0x97] });
});

test("monitoring refuses a request with more than 16 KiB of headers", async () => {
  const { launched } = await configuredServer(`http: "${HOST}:-1"`);
  const client = watch(connect(launched.monitorAddress!.port, HOST));
  client.socket.write(`GET /healthz HTTP/1.1\r\nHost: localhost\r\nA: ${"a".repeat(16 * KIB)}\r\n\r\n`);
  await client.read("431");
});
