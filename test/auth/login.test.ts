import { nkeyAuthenticator, nkeys } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { startServer } from "../../src/index.js";
import { device } from "../mqtt/harness.js";
import { connectLine, rawClient } from "../nats/harness.js";
import { testClient, testServer } from "../support/server.js";
import { guardedServer, HASH, listen, MQTT, PASSWORD, signIn, user, users } from "./harness.js";
import { overWebSocket } from "./ways-in.js";

const VIOLATION = "-ERR 'Authorization Violation'\r\n<closed>";
const refused = (attempt: Promise<unknown>) =>
  expect(attempt).rejects.toThrow(/Authorization Violation|refused/);

test.each([
  [`token: ${PASSWORD}`, (token: string) => ({ token })],
  [`token: "${HASH}"`, (token: string) => ({ token })],
  [`user: a, password: ${PASSWORD}`, (pass: string) => ({ user: "a", pass })],
  [`user: a, password: "${HASH}"`, (pass: string) => ({ user: "a", pass })],
])("authorization { %s } admits its secret alone, and logs none", async (block, present) => {
  const server = await guardedServer(`authorization { ${block} }`);
  for (const wrong of [`${PASSWORD}x`, PASSWORD.slice(0, -1), HASH])
    await refused(testClient(server, present(wrong)));
  await refused(testClient(server));
  await refused(testClient(server, { user: PASSWORD, pass: PASSWORD }));
  expect((await testClient(server, present(PASSWORD))).info?.auth_required).toBe(true);
  await refused(testClient(server, present(`${PASSWORD}x`)));
  expect(server.log.join("\n")).toContain("CONNECT");
  expect(server.log.join("\n")).not.toMatch(/hunter|\$2b\$/);
});

test("an nkey's holder gets in by signing this connection's nonce", async () => {
  const [known, stranger] = [nkeys.createUser(), nkeys.createUser()];
  const nkey = known.getPublicKey();
  const server = await guardedServer(users(`{ nkey: ${nkey} }`));
  const sign = nkeyAuthenticator(known.getSeed());
  const { info } = await testClient(server, { authenticator: sign });
  const signAsStranger = nkeyAuthenticator(stranger.getSeed());
  await refused(testClient(server, { authenticator: signAsStranger }));
  await refused(testClient(server, { authenticator: (nonce) => ({ ...signAsStranger(nonce), nkey }) }));
  await refused(testClient(server, { authenticator: () => sign(info!.nonce) }));
  await refused(testClient(server, { authenticator: () => ({ nkey, sig: "?" }) }));
  await refused(testClient(server, { user: nkey }));
});

test.each(["PUB a 1000000\r\n", "SUB > 1\r\n", "", "\r\n", "PONG\r\n"])(
  "%j before CONNECT ends the connection",
  async (text) => {
    const raw = await rawClient(await guardedServer(users(user("a"))));
    expect(await raw.exchange(text)).toBe(VIOLATION);
  },
);

test("what follows a CONNECT waits for bcrypt, and then is taken in order or not at all", async () => {
  const server = await guardedServer(users(user("admin"), `{ user: a, password: "${HASH}" }`));
  const admin = await signIn(server, "admin");
  const heard = await listen(admin, "*");
  const large = `PUB large 300000\r\n${"x".repeat(300_000)}\r\n`;
  const wrong = await rawClient(server);
  expect(await wrong.exchange(`${connectLine({ user: "a", pass: "no" })}PUB early 0\r\n\r\n`)).toBe(
    VIOLATION,
  );
  const right = await rawClient(server);
  const text = `${connectLine({ user: "a", pass: PASSWORD })}PUB first 0\r\n\r\n${large}PUB last 0\r\n\r\n`;
  expect(await right.exchange(text)).toBe("");
  await admin.flush();
  expect(heard).toEqual(["first", "large", "last"]);
});

test("a second CONNECT is judged afresh, and keeps nothing of the first", async () => {
  const server = await guardedServer(users(user("admin"), user("b", "permissions: { publish: b }")));
  const raw = await rawClient(server);
  await raw.exchange(`${connectLine({ user: "admin", pass: PASSWORD })}PUB a 0\r\n\r\nSUB b 1\r\n`);
  expect(
    await raw.exchange(`${connectLine({ user: "b", pass: PASSWORD })}PUB a 0\r\n\r\nPUB b 0\r\n\r\n`),
  ).toBe(`-ERR 'Permissions Violation for Publish to "a"'\r\n`);
  expect(await raw.exchange(connectLine())).toBe(VIOLATION);
});

test("a client that never finishes its CONNECT is timed out", async () => {
  const raw = await rawClient(await guardedServer("authorization { token: a, timeout: 0.05 }"));
  raw.socket.write("CONNECT {");
  expect(await raw.untilClosed()).toBe("-ERR 'Authentication Timeout'\r\n");
});

test("no_auth_user stands in for a client with no credentials, and not for one with wrong ones", async () => {
  const server = await guardedServer(
    `${users(user("guest", "permissions: { publish: a }"))}\nno_auth_user: guest`,
  );
  const raw = await rawClient(server);
  expect(raw.info.auth_required).toBeUndefined();
  expect(await raw.exchange("PUB b 0\r\n\r\n")).toBe(`-ERR 'Permissions Violation for Publish to "b"'\r\n`);
  await refused(testClient(server, { user: "guest", pass: "wrong" }));
  await refused(testClient(server, { token: "any" }));
});

test("a file that only guards the system account leaves the global one open", async () => {
  const accounts = `accounts { $SYS: { users: [${user("sys")}] } }`;
  const raw = await rawClient(await guardedServer(accounts));
  expect(await raw.exchange(`${connectLine()}SUB a 1\r\nPUB a 0\r\n\r\n`)).toContain("MSG a 1");
  await refused(testClient(await guardedServer(`${accounts}\nauthorization { timeout: 5 }`)));
});

test("the mqtt and websocket blocks ask their own clients for their own secrets", async () => {
  const server = await guardedServer(`jetstream: on
    authorization { token: main }
    mqtt { listen: "127.0.0.1:-1", authorization { token: things } }
    websocket { listen: "127.0.0.1:-1", no_tls: true, token_cookie: t, authorization { token: web } }`);
  await testClient(server, { token: "main" });
  await device(server, 4, { username: "any", password: "things" });
  await overWebSocket(server, { token: "web" });
  await overWebSocket(server, {}, "t=web");
  await refused(testClient(server, { token: "web" }));
  await refused(device(server, 4, { username: "any", password: "main" }));
  await refused(overWebSocket(server, { token: "main" }));
  await refused(overWebSocket(server, {}, "t=main"));
});

test("a listener's no_auth_user and a user's connection types hold for that listener alone", async () => {
  const server = await guardedServer(`${users(user("thing", "allowed_connection_types: [mqtt]"))}
    ${MQTT.replace("}", ", no_auth_user: thing }")}`);
  await device(server, 5);
  await refused(testClient(server));
  await refused(signIn(server, "thing"));
});

test("startServer takes users and accounts as a config file has them", async () => {
  const server = await testServer({
    jetstream: false,
    accounts: { A: { users: [{ user: "a", password: PASSWORD, permissions: { subscribe: "a" } }] } },
  });
  await refused(testClient(server));
  expect(await listen(await signIn(server, "a"), "b")).toEqual([
    'Permissions Violation for Subscription to "b"',
  ]);
});

test.each([
  [{ authorization: { token: undefined } }, /^token must be text/],
  [{ authorization: { token: "" } }, /^token is empty/],
  [{ authorization: { tokens: "secret" } }, /^unknown field "tokens"$/],
  [{ authorization: new Map() }, /plain object/],
  [{ noAuthUser: "a" }, /not among the users/],
])("startServer refuses %j", async (options, error) => {
  await expect(startServer({ port: 0, ...options })).rejects.toThrow(error);
});
