// Rights that were used before a reload, by something that goes on after it.
import { expect, test } from "vitest";
import { RawDevice } from "../mqtt/harness.js";
import * as streaming from "../stan/harness.js";
import { until } from "../support/server.js";
import { guardedServer, listen, MQTT, PASSWORD, signIn, user, users } from "./harness.js";

test.each([
  ["a channel", "secret"],
  ["a queue group", "secret workers"],
])(
  "a reload that denies %s ends its NATS Streaming subscription, and the group loses nothing",
  async (_, deny) => {
    const config = (rest: string) => `streaming {}\n${users(user("admin"), user("a", rest))}`;
    const server = await guardedServer(config(""));
    const admin = await streaming.open(server, "admin", { user: "admin", pass: PASSWORD });
    const client = await streaming.open(server, "a", { user: "a", pass: PASSWORD });
    const denied = await streaming.subscribe(client, "secret", undefined, "workers");
    const kept = await streaming.subscribe(client, "open");
    const colleague = await streaming.subscribe(admin, "secret", undefined, "workers");

    await server.reload(config(`permissions: { subscribe: { deny: "${deny}" } }`));
    await streaming.publish(admin, "secret", 1, 4);
    await until(() => new Set([...colleague.sequences(), ...denied.sequences()]).size === 4);
    await streaming.publish(admin, "open");
    expect(await kept.received(1)).toEqual([1]);
    expect(denied.sequences()).toEqual([]);
  },
);

test("a reload withdraws the delayed will of a device that has gone, if its user may no longer send it", async () => {
  const names = ["denied", "removed", "moved", "kept"];
  const server = await guardedServer(`${MQTT}\n${users(user("admin"), ...names.map((name) => user(name)))}`);
  const heard = await listen(await signIn(server, "admin"), "wills.*");
  const login = (username: string) => ({ username, password: Buffer.from(PASSWORD) });
  for (const name of names) {
    const will = { topic: `wills/${name}`, payload: Buffer.from(""), properties: { willDelayInterval: 600 } };
    const lasting = { clientId: name, properties: { sessionExpiryInterval: 600 } };
    const raw = await RawDevice.connected(server, 5, { ...login(name), ...lasting, will });
    raw.send({ cmd: "disconnect", reasonCode: 0x04 });
    await raw.closed();
  }
  // Answered in turn, and so after the last of them has left.
  await RawDevice.connected(server, 5, login("admin"));

  await server.reload(`${MQTT}\naccounts { A: { users: [${user("moved")}] } }
    ${users(user("admin"), user("kept"), user("denied", `permissions: { publish: { deny: "wills.*" } }`))}`);
  // A clean start ends the session, which sends its will at once.
  for (const clientId of names) await RawDevice.connected(server, 5, { ...login("admin"), clientId });
  await until(() => heard.includes("wills.kept"));
  expect(heard).toEqual(["wills.kept"]);
});
