import { expect, test } from "vitest";
import { RawDevice, publish } from "../mqtt/harness.js";
import { testClient, until } from "../support/server.js";
import { guardedServer, HASH, listen, MQTT, PASSWORD, signIn, user, users } from "./harness.js";

const as = (username: string) => ({ username, password: Buffer.from(PASSWORD) });

test("a reload keeps the clients that would still get in, and drops the rest", async () => {
  const names = ["kept", "hashed", "removed", "changed", "moved"];
  const server = await guardedServer(users(...names.map((name) => user(name))));
  const [kept, hashed, ...dropped] = await Promise.all(names.map((name) => signIn(server, name)));
  await server.reload(`accounts { A: { users: [${user("moved")}] } }
    ${users(user("kept"), user("new"), `{ user: hashed, password: "${HASH}" }`, "{ user: changed, password: b }")}`);
  for (const nc of dropped) expect(String(await nc.closed())).toMatch(/Authorization Violation/);
  await signIn(server, "new");
  await signIn(server, "hashed");
  await Promise.all([kept!.flush(), hashed!.flush()]);
});

test("turning authentication on drops the clients that have no credentials", async () => {
  const server = await guardedServer("");
  const [anonymous, bearer] = [await testClient(server), await testClient(server, { token: "t" })];
  await server.reload("authorization { token: t }");
  expect(String(await anonymous.closed())).toMatch(/Authorization Violation/);
  await bearer.flush();
});

test("new permissions hold at once for what a client was already doing", async () => {
  const server = await guardedServer(users(user("admin"), user("a")));
  const [admin, a] = [await signIn(server, "admin"), await signIn(server, "a")];
  const [removed, narrowed, seen] = [
    await listen(a, "x.secret"),
    await listen(a, "x.*"),
    await listen(admin, "y"),
  ];
  a.publish("y");
  await a.flush();
  const permissions = "permissions: { publish: { deny: y }, subscribe: { deny: x.secret } }";
  await server.reload(users(user("admin"), user("a", permissions)));
  a.publish("y");
  await a.flush();
  for (const subject of ["x.secret", "x.public"]) admin.publish(subject);
  await admin.flush();
  await a.flush();
  expect(removed).toEqual([expect.stringContaining('Permissions Violation for Subscription to "x.secret"')]);
  expect([narrowed, seen]).toEqual([["x.public"], ["y"]]);
});

test("a device loses its forbidden subscriptions, and one that is dropped leaves no will", async () => {
  const server = await guardedServer(`${MQTT}\n${users(user("admin"), user("a"), user("b"), user("c"))}`);
  const heard = await listen(await signIn(server, "admin"), "*");
  const will = { topic: "will", payload: Buffer.from(""), qos: 1 };
  const a = await RawDevice.connected(server, 5, as("a"));
  const dropped = [
    await RawDevice.connected(server, 5, { ...as("b"), will }),
    await RawDevice.connected(server, 5, { ...as("c"), will }),
  ];
  await a.subscribe("secret", 1);
  await a.subscribe("open", 1);
  const permissions = "permissions: { publish: { deny: will }, subscribe: open }";
  await server.reload(`${MQTT}\n${users(user("admin"), user("a", permissions), user("b", permissions))}`);
  for (const raw of dropped)
    expect(await raw.closed()).toMatchObject([{ cmd: "disconnect", reasonCode: 0x87 }]);
  await until(() => server.server.sessionStats()?.subscriptions === 1);
  a.send(publish("open", "", { qos: 1, messageId: 1 }));
  await until(() => heard.length > 0);
  expect(heard).toEqual(["open"]);
});
