import { expect, test } from "vitest";
import { jetstreamClient, runExecutable, spawnServer } from "../../support/server.js";
import { eventually, LONG, range, setUp } from "./harness.js";

const why = async (t, name = "C") =>
  (await t.nc.request(`$JS.API.CONSUMER.WHY.S.${name}`, "", { timeout: 20_000 })).json();
const takeOne = (t) => t.take(1);
const nothing = () => {};

test.for([
  ["caught_up", { deliver_policy: "new" }, nothing, "every message"],
  ["no_subscriber", {}, nothing, "3 messages waiting and 0 unacknowledged, and no client is pulling"],
  ["no_subscriber", {}, (t) => t.pull(9).subscription.unsubscribe(), "no client is pulling"],
  [
    "no_subscriber",
    { deliver_subject: "out", deliver_group: "g" },
    (t) => t.listen("out"),
    "out, in queue group g",
  ],
  [
    "ack_limit",
    { max_ack_pending: 1 },
    takeOne,
    "max_ack_pending is 1; acknowledge some, starting with sequence 1",
  ],
  ["paused", { pause_until: "2200-01-01T00:00:00Z" }, nothing, "until 2200-01-01"],
  ["subject_blocked", { metadata: { "holdfast.order": "subject" } }, takeOne, "sequence 1 on s.a"],
  [
    "backing_off",
    { metadata: { "holdfast.order": "stream" } },
    async (t) => t.ack((await t.take(1))[0], `-NAK {"delay":${LONG}}`),
    "the delay of sequence 1",
  ],
  [
    "dead_letter_blocked",
    { metadata: { "holdfast.dead_letter": "dead" } },
    async (t) => t.ack((await t.take(1))[0], "+TERM"),
    "no stream captures dead",
  ],
] as const)("%s is named for %j", async ([status, config, act, words]) => {
  const t = await setUp();
  await t.publish(range(1, 3));
  await t.consumer({ ack_wait: LONG, ...config });
  await act(t);
  await eventually(() => why(t)).toMatchObject({ status, detail: expect.stringContaining(words) });
});

test("flow_control is named for a subscriber that does not answer", async () => {
  const t = await setUp();
  await t.publish(range(1, 8).map(() => "x".repeat(900_000)));
  await t.consumer({ deliver_subject: "out", flow_control: true, idle_heartbeat: LONG });
  t.listen("out");
  await eventually(() => why(t)).toMatchObject({ status: "flow_control" });
});

test("a subscriber that returns is not held up by a flow control request sent to its old connection", async () => {
  const t = await setUp();
  await t.publish(range(1, 8).map(() => "x".repeat(900_000)));
  const metadata = { "holdfast.order": "stream" };
  await t.consumer({
    deliver_subject: "out",
    flow_control: true,
    idle_heartbeat: LONG,
    ack_wait: LONG,
    metadata,
  });
  t.listen("out");
  await eventually(() => why(t)).toMatchObject({ status: "flow_control" });
  const { messages } = t.listen("out");
  await eventually(() => messages.length).toBeGreaterThan(0);
});

test("an unknown stream or consumer is an error", async () => {
  const t = await setUp();
  expect(await why(t)).toMatchObject({ error: { err_code: 10014 } });
  expect((await t.nc.request("$JS.API.CONSUMER.WHY.X.C")).json()).toMatchObject({
    error: { err_code: 10059 },
  });
});

test("the command and /metrics give each consumer's status", async () => {
  const server = await spawnServer(["-m", "-1"]);
  const { js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "S", subjects: ["s"] });
  await js.publish("s");
  await jsm.consumers.add("S", { durable_name: "done", deliver_policy: "new", ack_policy: "explicit" });
  await jsm.consumers.add("S", { durable_name: "odd", ack_policy: "explicit" });
  const { nc } = await jetstreamClient(server);
  const quoted = JSON.stringify({
    stream_name: "S",
    config: { durable_name: 'q"}', ack_policy: "explicit" },
  });
  await nc.request('$JS.API.CONSUMER.CREATE.S.q"}', quoted, { timeout: 20_000 });

  const run = (...args) => runExecutable(["why", "--server", server.url, ...args]);
  expect(await run("S", "done")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^S > done: caught_up\. /),
  });
  const all = await run("S", "--json");
  expect(all.code).toBe(3);
  expect(JSON.parse(all.stdout).map(({ status }) => status)).toEqual([
    "caught_up",
    "no_subscriber",
    "no_subscriber",
  ]);
  expect(await run("S", "gone")).toMatchObject({ code: 1, stderr: "holdfast: consumer not found\n" });
  expect(await run("S.*")).toMatchObject({ code: 2 });

  const series = async () =>
    (await (await fetch(`${server.monitorUrl}/metrics`)).text()).match(/^holdfast_consumer_status.*/gm);
  await jsm.consumers.delete("S", "odd");
  expect(await series()).toEqual([
    'holdfast_consumer_status{account="$G",stream="S",consumer="q\\"}",status="no_subscriber"} 1',
    'holdfast_consumer_status{account="$G",stream="S",consumer="done",status="caught_up"} 1',
  ]);
});
