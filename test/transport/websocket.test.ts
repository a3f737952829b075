import { once } from "node:events";
import { connect } from "node:net";
import mqtt from "mqtt";
import { describe, expect, onTestFinished, test } from "vitest";
import { WebSocket, type ClientOptions } from "ws";
import { testAuthority } from "../support/certificates.js";
import { testClient, testServer, until } from "../support/server.js";
import { configuredServer, HOST, watch } from "./harness.js";

const { ca, issue } = await testAuthority();
const own = await issue({ name: "server" });

const block = (more = "") => `websocket { listen: "${HOST}:-1", no_tls: true\n${more} }\n`;

async function open(url: string | undefined, options: ClientOptions = {}) {
  const socket = new WebSocket(url!, options);
  onTestFinished(() => socket.terminate());
  const client = {
    socket,
    text: "",
    headers: {},
    closed: new Promise<number>((resolve) => socket.on("error", () => {}).on("close", resolve)),
    read: (text: string) => until(() => client.text.includes(text)),
  };
  socket.on("upgrade", ({ headers }) => (client.headers = headers));
  socket.on("message", (bytes: Buffer) => (client.text += bytes.toString("latin1")));
  await once(socket, "open");
  await client.read("\r\n");
  return client;
}

test("messages pass between WebSocket and TCP, however the frames cut them", async () => {
  const server = await testServer({ jetstream: false, websocketPort: 0 });
  const nc = await testClient(server);
  nc.subscribe("echo", { callback: (_, message) => void message.respond(message.data) });
  await nc.flush();
  const client = await open(server.websocketUrl);
  for (const part of ["CONNECT {}\r\nSUB in", "box 1\r\nPUB echo inbox 5\r\nhe", "llo\r", "\n"])
    client.socket.send(part);
  await client.read("MSG inbox 1 5\r\nhello\r\n");
});

test("its INFO gives the port that the client came to", async () => {
  const server = await testServer({ jetstream: false, websocketPort: 0 });
  const { text } = await open(server.websocketUrl);
  expect(JSON.parse(text.slice("INFO ".length)).port).toBe(Number(new URL(server.websocketUrl!).port));
  expect((await testClient(server)).info?.port).toBe(Number(new URL(server.url).port));
});

test("it is served over TLS, with compression and added headers", async () => {
  const server = await configuredServer(
    `websocket { listen: "${HOST}:-1", tls { ${own.config} }, compression: true, headers { X-Site: one } }`,
  );
  await expect(open(server.websocketUrl)).rejects.toThrow("400");
  const client = await open(server.websocketUrl.replace("ws:", "wss:"), { ca });
  expect(client.socket.extensions).toContain("permessage-deflate");
  expect(client.headers).toMatchObject({ "x-site": "one" });
  const payload = "abc".repeat(300_000);
  client.socket.send(`CONNECT {}\r\nSUB a 1\r\nPUB a ${payload.length}\r\n${payload}\r\n`);
  await client.read(`${payload}\r\n`);
});

test("a page may connect only from an origin that is allowed", async () => {
  const server = await configuredServer(block(`allowed_origins: ["https://App.example:443/"]`));
  const { websocketUrl: url } = server;
  await open(url, { origin: "https://app.example" });
  await open(url);
  for (const origin of [
    "http://app.example",
    "https://app.example:8443",
    "https://app.example.org",
    "null",
  ]) {
    await expect(open(url, { origin })).rejects.toThrow("403");
  }
  await server.reload(block("same_origin: true"));
  await open(url, { origin: url.replace("ws:", "http:") });
  await expect(open(url, { origin: `http://${HOST}:1` })).rejects.toThrow("403");
});

describe("logging in", () => {
  async function answerTo(url: string, connectOptions: object, cookie = "") {
    const client = await open(url, { headers: { cookie } });
    client.socket.send(`CONNECT ${JSON.stringify(connectOptions)}\r\nPING\r\n`);
    return (await until(() => /PONG|-ERR.*/.exec(client.text)))[0];
  }

  test("cookies stand in for what a CONNECT leaves out", async () => {
    const { websocketUrl: url } = await configuredServer(
      `${block("user_cookie: u, pass_cookie: p")} authorization { users: [{ user: ann, password: "a=b" }] }`,
    );
    expect(await answerTo(url, {}, 'x=1; u=ann; p="a=b"')).toBe("PONG");
    expect(await answerTo(url, {}, "u=ann; xp=a=b")).toContain("Authorization Violation");
    expect(await answerTo(url, { pass: "wrong" }, "u=ann; p=a=b")).toContain("Authorization Violation");
  });

  test("the block's own authorization replaces the server's", async () => {
    const { websocketUrl: url } = await configuredServer(
      `${block("authorization { token: web }, token_cookie: t")} authorization { token: plain }`,
    );
    expect(await answerTo(url, { auth_token: "web" })).toBe("PONG");
    expect(await answerTo(url, {}, "t=web")).toBe("PONG");
    expect(await answerTo(url, { auth_token: "plain" })).toContain("Authorization Violation");
  });
});

test("MQTT is served at /mqtt, if it is on", async () => {
  const server = await testServer({ websocketPort: 0, mqttPort: 0 });
  const device = await mqtt.connectAsync(`${server.websocketUrl}/mqtt`, { reconnectPeriod: 0 });
  onTestFinished(() => device.endAsync(true));
  await device.subscribeAsync("t", { qos: 1 });
  const received = new Promise<Buffer>((resolve) => device.once("message", (_, payload) => resolve(payload)));
  await device.publishAsync("t", Buffer.alloc(500_000, 7), { qos: 1 });
  expect((await received).equals(Buffer.alloc(500_000, 7))).toBe(true);

  const without = await configuredServer(block());
  await expect(open(`${without.websocketUrl}/mqtt`)).rejects.toThrow("404");
});

describe("limits", () => {
  test("a request that does not finish is closed", async () => {
    const { server } = await configuredServer(block('handshake_timeout: "50ms"'));
    const client = watch(connect(server.websocketAddress!.port, HOST));
    client.socket.write("GET / HTTP/1.1\r\n");
    await client.closed;
    expect(client.text).toBe("");
  });

  test("a message past the limit is refused, even if it is small until inflated", async () => {
    const server = await configuredServer(block("compression: true"));
    const client = await open(server.websocketUrl);
    client.socket.send(Buffer.alloc(8 * 1024 * 1024 + 1));
    expect(await client.closed).toBe(1009);
  });

  test("a client that stops reading is dropped as a slow consumer", async () => {
    const server = await configuredServer(`${block()} max_pending: 1MB`);
    const client = await open(server.websocketUrl);
    client.socket.send("CONNECT {}\r\nSUB a 1\r\nPING\r\n");
    await client.read("PONG");
    client.socket.pause();
    const nc = await testClient(server);
    while (server.server.stats().slowConsumers === 0) {
      nc.publish("a", Buffer.alloc(500_000));
      await nc.flush();
    }
    await until(() => server.server.stats().connections === 1);
  });
});

test("pings are answered, and a stop closes the socket properly", async () => {
  const server = await configuredServer(block());
  const client = await open(server.websocketUrl);
  client.socket.ping("one");
  expect(String(await once(client.socket, "pong"))).toBe("one");
  await server.launched.close();
  expect(await client.closed).toBe(1000);
});
