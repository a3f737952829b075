import { expect, test } from "vitest";
import { connectLine, rawClient } from "../nats/harness.js";
import { open, publish, subscribe } from "../stan/harness.js";
import { guardedServer, PASSWORD, user, users } from "./harness.js";

test("NATS Streaming is served in the account of the streaming block's user, and in no other", async () => {
  const account = (name: string) => `${name}: { jetstream: on, users: [${user(name)}] }`;
  const server = await guardedServer(
    `streaming { username: a }\naccounts { ${account("a")}, ${account("b")} }`,
  );
  const client = await open(server, "me", { user: "a", pass: PASSWORD });
  const subscription = await subscribe(client, "orders");
  await publish(client, "orders");
  expect(await subscription.received(1)).toEqual([1]);
  const other = await rawClient(server);
  await other.exchange(connectLine({ user: "b", pass: PASSWORD, no_responders: true }));
  expect(await other.exchange("SUB in 1\r\nPUB _STAN.discover.test-cluster in 0\r\n\r\n")).toContain(" 503");
});

test("a restricted user cannot publish to the subjects behind the channels", async () => {
  const server = await guardedServer(
    `streaming {}\n${users(user("a", `permissions: { publish: "_STAN.>" }`))}`,
  );
  const raw = await rawClient(server);
  await raw.exchange(connectLine({ user: "a", pass: PASSWORD }));
  for (const subject of ["_STAN.channel.secret", "_STAN.registry.a.client", "_STAN.own.deliver.a"]) {
    expect(await raw.exchange(`PUB ${subject} 0\r\n\r\n`)).toContain("Permissions Violation");
  }
});
