import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { headers } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { until } from "../support/server.js";
import { account, collect, LAYOUTS, lone, subjectsOf } from "./support.js";

const CONFIG = `accounts {
${account(
  "A",
  `jetstream: enabled
  exports: [
    { stream: "events.>" }, { stream: "deliver.>", accounts: [B] }
    { service: "one.*" }, { service: many, response_type: stream }, { service: "orders.>" }
    { service: "$JS.API.>" }, { service: "$JS.ACK.>" }, { service: "$JS.FC.>" }
  ]`,
)}
${account(
  "B",
  `jetstream: enabled
  exports: [{ service: "ask.*" }]
  imports: [
    { stream: { account: A, subject: "events.>" }, prefix: a }
    { stream: { account: A, subject: "deliver.*" }, to: "inbox.$1" }
    { service: { account: A, subject: "one.*" }, to: "ask.*" }
    { service: { account: A, subject: many }, share: true }
    { service: { account: A, subject: "orders.>" } }
    { service: { account: A, subject: "$JS.API.>" }, to: "theirs.>" }
    { service: { account: A, subject: "$JS.ACK.>" } }
    { service: { account: A, subject: "$JS.FC.>" } }
  ]`,
)}
${account("C", 'imports: [{ service: { account: B, subject: "ask.*" }, to: "far.*" }]')}
}`;

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("a stream reaches each importing subscriber and queue group once, and nobody else", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, b1, b2, c] = await Promise.all([as("A", 0), as("B", 1), as("B", 2), as("C", 1)]);
    const all = [collect(b1, "a.>"), collect(b2, "a.>")];
    const group = [collect(b1, "a.events.*", "q"), collect(b2, "a.events.*", "q")];
    const outsider = collect(c, ">");
    await settled(b1, b2, c);
    for (const subject of ["events.1", "private", "events.2"]) a.publish(subject);
    await settled(a);
    await settled(b1, b2, c);
    for (const got of all) expect(subjectsOf(got)).toEqual(["a.events.1", "a.events.2"]);
    expect(subjectsOf(group.flat()).toSorted()).toEqual(["a.events.1", "a.events.2"]);
    expect(outsider).toEqual([]);
  });

  test("a service learns who asks, and answers as often as its export allows", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, b, c] = await Promise.all([as("A", 0), as("B", 1), as("C", 2)]);
    await expect(b.request("ask.x")).rejects.toThrow("no responders");
    const requests = collect(a, "one.*");
    const streamed = collect(a, "many");
    const answers = collect(b, "answer.*");
    await settled(a, b);
    const forged = headers();
    forged.set("Nats-Request-Info", '{"acc":"A"}');
    b.publish("ask.x", "", { reply: "answer.one", headers: forged });
    b.publish("many", "", { reply: "answer.many" });
    await until(() => streamed.length);
    expect(requests[0]!.headers!.values("Nats-Request-Info")).toEqual(['{"acc":"B"}']);
    expect(JSON.parse(streamed[0]!.headers!.get("Nats-Request-Info"))).toMatchObject({ user: "B" });
    expect(requests[0]!.reply).not.toContain("answer");
    for (const request of [requests[0]!, requests[0]!, streamed[0]!, streamed[0]!]) request.respond();
    await until(() => answers.length >= 3);
    expect(subjectsOf(answers)).toEqual(["answer.one", "answer.many", "answer.many"]);

    const chained = c.request("far.y", "", { timeout: 20_000 });
    (await until(() => requests[1])).respond("through B");
    expect((await chained).string()).toBe("through B");
  });

  test("another account's streams can be written, pulled, pushed and acknowledged", async () => {
    const { as, settled } = await start(CONFIG);
    const b = await as("B", 1);
    const js = jetstream(b, { apiPrefix: "theirs" });
    const jsm = await js.jetstreamManager();
    await jsm.streams.add({ name: "S", subjects: ["orders.>"] });
    const own = await jetstreamManager(b);
    expect(await own.streams.names().next()).toEqual([]);
    await own.streams.add({ name: "S", subjects: ["a.events.>"] });
    await settled(b);
    for (let count = 0; count < 6; count++) await js.publish("orders.new", Buffer.alloc(900_000));
    expect((await jsm.streams.getMessage("S", { seq: 1 }))?.header.keys()).toEqual([]);

    await jsm.consumers.add("S", { durable_name: "pull", ack_policy: AckPolicy.Explicit });
    const pull = await js.consumers.get("S", "pull");
    const pulled = [];
    for await (const message of await pull.fetch({ max_messages: 6 })) {
      await message.ackAck();
      pulled.push(message.subject);
    }
    expect(pulled).toEqual(Array(6).fill("orders.new"));
    expect((await pull.info()).ack_floor.stream_seq).toBe(6);

    // A pull ends with its inbox, or the next message would be delivered to nobody.
    const inbox = b.subscribe("gone");
    b.publish("theirs.CONSUMER.MSG.NEXT.S.pull", "1", { reply: "gone" });
    await until(async () => (await pull.info()).num_waiting === 1);
    inbox.unsubscribe();
    await until(async () => (await pull.info()).num_waiting === 0);

    const flow = { deliver_subject: "deliver.x", flow_control: true, idle_heartbeat: 5e9 };
    await jsm.consumers.add("S", { durable_name: "push", ack_policy: AckPolicy.None, ...flow });
    const pushed: string[] = [];
    b.subscribe("inbox.x", {
      callback: (_error, message) => {
        if (message.data.length > 0) pushed.push(message.subject);
        else message.respond();
      },
    });
    await until(() => pushed.length === 6);
    expect(pushed).toEqual(pulled);

    (await as("A", 2)).publish("events.kept");
    await until(async () => (await own.streams.info("S")).state.messages === 1);
  });
});

test("importing everything as a stream does not let the exporter use the importer's API", async () => {
  const importer = account("B", 'jetstream: enabled, imports: [{ stream: { account: A, subject: ">" } }]');
  const { as } = await lone(`accounts { ${account("A", 'exports: [{ stream: ">" }]')} ${importer} }`);
  const jsm = await jetstreamManager(await as("B"));
  await jsm.streams.add({ name: "S" });
  await (await as("A")).request("$JS.API.STREAM.DELETE.S");
  await jsm.streams.add({ name: "T" });
  expect(await jsm.streams.names().next()).toEqual(["S", "T"]);
});

test("a reload opens and closes imports, and a request under way is still answered", async () => {
  const exporter = account("A", "exports: [{ stream: news }, { service: help }]");
  const config = (more: string) =>
    `accounts { ${exporter} ${account("B", `imports: [{ service: { account: A, subject: help } }, ${more}]`)} }`;
  const { as, reload, settled } = await lone(config(""));
  const [a, b] = await Promise.all([as("A"), as("B")]);
  const [requests, news] = [collect(a, "help"), collect(b, "news")];
  await settled(a, b);
  const answer = b.request("help", "", { timeout: 20_000 });
  await until(() => requests.length);
  for (const [text, more] of [
    ["open", "{ stream: { account: A, subject: news } }"],
    ["closed", ""],
  ] as const) {
    await reload(config(more));
    a.publish("news", text);
    await settled(a);
  }
  requests[0]!.respond("here");
  expect((await answer).string()).toBe("here");
  expect(news.map((message) => message.string())).toEqual(["open"]);
});
