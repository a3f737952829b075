// Ways of having the server, or another client, act where a user may not.
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { expect, test } from "vitest";
import { connectLine, rawClient } from "../nats/harness.js";
import { until } from "../support/server.js";
import { guardedServer, listen, PASSWORD, signIn, user, users } from "./harness.js";

const WORKER = `permissions: {
  publish: { allow: ["$JS.>", "jobs.*"], deny: ["$JS.API.STREAM.PURGE.*", "jobs.secret"] }
  subscribe: { deny: "deliver.secret" }
}`;

async function withStream(config = "jetstream: on") {
  const server = await guardedServer(`${config}\n${users(user("admin"), user("worker", WORKER))}`);
  const [admin, worker] = [await signIn(server, "admin"), await signIn(server, "worker")];
  const jsm = await jetstreamManager(admin);
  await jsm.streams.add({ name: "JOBS", subjects: ["jobs.*"], allow_direct: true });
  await jetstream(admin).publish("jobs.a", "job");
  const count = async () => (await jsm.streams.info("JOBS")).state.messages;
  return { server, admin, worker, jsm, count };
}

test("the JetStream API is held to permissions, under a domain's prefix too", async () => {
  const { worker, count } = await withStream("jetstream { domain: hub }");
  for (const subject of [
    "$JS.API.STREAM.PURGE.JOBS",
    "$JS.hub.API.STREAM.PURGE.JOBS",
    "jobs.secret",
    "other",
  ]) {
    await expect(worker.request(subject, "", { timeout: 300 })).rejects.toThrow(
      /Permissions Violation|timeout/,
    );
  }
  expect((await worker.request("$JS.hub.API.STREAM.INFO.JOBS")).json()).toMatchObject({
    state: { messages: 1 },
  });
  expect(await count()).toBe(1);
});

test("a publish is judged by the subject that it is mapped to", async () => {
  const { server, count } = await withStream(
    `jetstream: on\nmappings { "jobs.b": "jobs.secret", alias: "jobs.c" }`,
  );
  const raw = await rawClient(server);
  await raw.exchange(connectLine({ user: "worker", pass: PASSWORD }));
  expect(await raw.exchange("PUB jobs.b 0\r\n\r\nPUB alias 0\r\n\r\n")).toBe(
    `-ERR 'Permissions Violation for Publish to "jobs.secret"'\r\n`,
  );
  await until(async () => (await count()) === 2);
});

test.each([
  "$JS.API.STREAM.PURGE.JOBS",
  "$JS.hub.API.STREAM.PURGE.JOBS",
  "$SYS.REQ.SERVER.PING",
  "$JS.ACK.a",
])("%s cannot be a reply subject", async (reply) => {
  const raw = await rawClient(await guardedServer(""));
  expect(await raw.exchange(`${connectLine()}PUB ask ${reply} 0\r\n\r\n`)).toBe(
    `-ERR 'Permissions Violation for Publish with Reply of "${reply}"'\r\n`,
  );
});

test("the server's answers are not stored by a stream that the reply subject belongs to", async () => {
  const { admin, worker, count } = await withStream();
  const answers = await listen(admin, "jobs.secret");
  worker.publish("$JS.API.INFO", "", { reply: "jobs.secret" });
  worker.publish("$JS.API.DIRECT.GET.JOBS", '{"seq":1}', { reply: "jobs.secret" });
  worker.publish("$JS.API.DIRECT.GET.JOBS", '{"seq":9}', { reply: "jobs.secret" });
  await until(() => answers.length === 3);
  expect((await jetstream(admin).publish("jobs.a")).seq).toBe(2);
  expect(await count()).toBe(2);
});

test("deliveries, dead letters and republished messages cannot be aimed at the server", async () => {
  const { worker } = await withStream();
  const jsm = await jetstreamManager(worker);
  for (const subject of ["$JS.API.STREAM.PURGE.JOBS", "$SYS.REQ.SERVER.PING"]) {
    await expect(jsm.consumers.add("JOBS", { deliver_subject: subject })).rejects.toThrow(/deliver subject/);
    const deadLetter = { ack_policy: "explicit", metadata: { "holdfast.dead_letter": subject } } as const;
    await expect(jsm.consumers.add("JOBS", deadLetter)).rejects.toThrow(/server's own/);
    const stream = { name: "R", subjects: ["r"], republish: { src: "r", dest: subject } };
    await expect(jsm.streams.add(stream)).rejects.toThrow(/republish|destination/);
  }
});

test("a wildcard does not overhear a consumer that delivers to a denied subject", async () => {
  const { admin, worker, jsm } = await withStream();
  const [overheard, delivered] = [await listen(worker, "deliver.*"), await listen(admin, "deliver.secret")];
  await jsm.consumers.add("JOBS", { deliver_subject: "deliver.secret" });
  await until(() => delivered.length > 0);
  admin.publish("deliver.public");
  await until(() => overheard.length > 0);
  expect(overheard).toEqual(["deliver.public"]);
});

test("a queue group's message passes over a member that is denied it", async () => {
  const { admin, worker } = await withStream();
  const [denied, allowed] = [await listen(worker, "deliver.*", "q"), await listen(admin, "deliver.*", "q")];
  for (let sent = 0; sent < 4; sent++) admin.publish("deliver.secret");
  await until(() => allowed.length === 4);
  expect(denied).toEqual([]);
});
