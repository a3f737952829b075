import { headers } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { deliveryOf, eventually, MS, range, setUp } from "./harness.js";

test("delivery waits for a subscriber, and stops when it leaves", async () => {
  const t = await setUp();
  await t.publish([1, 2]);
  await t.consumer({ deliver_subject: "out" });
  expect(await t.info()).toMatchObject({ num_pending: 2 });
  const first = t.listen("out");
  await eventually(first.seen).toEqual(["1", "2"]);
  expect((await t.info()).push_bound).toBe(true);
  first.subscription.unsubscribe();
  await eventually(async () => (await t.info()).push_bound).toBeFalsy();
  await t.publish([3]);
  expect((await t.info()).num_pending).toBe(1);
  await eventually(t.listen("out").seen).toEqual(["3"]);
});

test("a wildcard subscriber, or one of another group, does not bind a consumer", async () => {
  const t = await setUp();
  await t.publish([1]);
  t.listen("out.>");
  t.listen("out.plain", { queue: "workers" });
  t.listen("out.group");
  t.listen("out.group", { queue: "others" });
  await t.consumer({ deliver_subject: "out.plain" });
  await t.consumer({ deliver_subject: "out.group", deliver_group: "workers" }, "G");
  await t.publish([2]);
  for (const info of [await t.info(), await t.info("G")]) {
    expect([Boolean(info.push_bound), info.num_pending]).toEqual([false, 2]);
  }
});

test("a deliver group shares the messages", async () => {
  const t = await setUp();
  const members = range(1, 2).map(() => t.listen("out", { queue: "workers" }));
  await t.consumer({ deliver_subject: "out", deliver_group: "workers" });
  await t.publish(range(1, 200));
  const all = () => members.flatMap((member) => member.seen().map(Number)).sort((a, b) => a - b);
  await eventually(all).toEqual(range(1, 200));
  for (const member of members) expect(member.messages.length).toBeGreaterThan(0);
});

test("delivery follows a change of the deliver subject", async () => {
  const t = await setUp();
  await t.publish([1]);
  await t.consumer({ deliver_subject: "old" });
  const moved = t.listen("new");
  await t.jsm.consumers.update("S", "C", { deliver_subject: "new" });
  await eventually(moved.seen).toEqual(["1"]);
});

test("an idle subscriber gets heartbeats with the last delivery", async () => {
  const t = await setUp();
  await t.publish([1, 2, 3]);
  const inbox = t.listen("out");
  const from = { deliver_policy: "last" };
  await t.consumer({ deliver_subject: "out", idle_heartbeat: 100 * MS, ...from });
  await eventually(() => inbox.seen().join()).toContain("3,100 Idle Heartbeat,100 Idle Heartbeat");
  const { headers } = inbox.messages.at(-1);
  expect([headers.get("Nats-Last-Consumer"), headers.get("Nats-Last-Stream")]).toEqual(["1", "3"]);
  expect(headers.has("Nats-Consumer-Stalled")).toBe(false);
});

async function stalledByFlowControl() {
  const t = await setUp();
  await t.publish(range(1, 160).map(() => "x".repeat(65_536)));
  const inbox = t.listen("out");
  await t.consumer({
    deliver_subject: "out",
    ack_policy: "none",
    flow_control: true,
    idle_heartbeat: 100 * MS,
  });
  const stalledOn = () => inbox.messages.at(-1)?.headers?.get("Nats-Consumer-Stalled");
  await eventually(stalledOn).toBeTruthy();
  return { t, inbox, stalledOn };
}

const sequencesIn = (messages) =>
  messages.filter((message) => !message.headers?.code).map((message) => deliveryOf(message).sequence);

test("flow control stalls delivery until it is answered", async () => {
  const { t, inbox, stalledOn } = await stalledByFlowControl();
  const requests = () =>
    inbox.messages.filter((message) => message.headers?.description === "FlowControl Request");
  expect(requests().map((request) => request.reply)).toEqual([stalledOn()]);
  t.nc.publish("$JS.FC.S.C.wrong");
  expect((await t.info()).num_pending).toBeGreaterThan(0);
  await eventually(() => {
    requests().at(-1).respond();
    return sequencesIn(inbox.messages);
  }).toEqual(range(1, 160));
});

test("a new subscriber is not held up by its predecessor's flow control", async () => {
  const { t, inbox } = await stalledByFlowControl();
  inbox.subscription.unsubscribe();
  const successor = t.listen("out");
  await eventually(() => sequencesIn(successor.messages).length).toBeGreaterThan(0);
});

test("headers_only leaves out the payload and gives its size", async () => {
  const t = await setUp();
  const tags = headers();
  tags.set("Tag", "a");
  await t.js.publish("s.a", "12345", { headers: tags });
  await t.publish(["123"]);
  const inbox = t.listen("out");
  await t.consumer({ deliver_subject: "out", headers_only: true });
  await eventually(inbox.seen).toEqual(["", ""]);
  expect(inbox.messages.map(({ headers }) => [headers.get("Tag"), headers.get("Nats-Msg-Size")])).toEqual([
    ["a", "5"],
    ["", "3"],
  ]);
});

test("max_ack_pending holds delivery until acks come", async () => {
  const t = await setUp();
  await t.publish(range(1, 5));
  const inbox = t.listen("out");
  await t.consumer({ deliver_subject: "out", max_ack_pending: 2 });
  await eventually(inbox.seen).toEqual(["1", "2"]);
  expect(await t.info()).toMatchObject({ num_pending: 3, num_ack_pending: 2 });
  await t.ack(inbox.messages[1]);
  await eventually(inbox.seen).toEqual(["1", "2", "3"]);
  await t.jsm.consumers.update("S", "C", { max_ack_pending: 10 });
  await eventually(inbox.seen).toEqual(["1", "2", "3", "4", "5"]);
});

test("a pause ends by itself, and says so", async () => {
  const t = await setUp();
  const pauses = t.advisories("PAUSE");
  const inbox = t.listen("out");
  await t.publish([1]);
  const until = Date.now() + 1000;
  await t.consumer({ deliver_subject: "out", pause_until: new Date(until).toISOString() });
  await eventually(inbox.seen).toEqual(["1"]);
  expect(Date.now()).toBeGreaterThanOrEqual(until);
  await eventually(() => pauses().at(-1)).toMatchObject({ consumer: "C", paused: false });
});

test("an ephemeral consumer is deleted once its subscriber has left", async () => {
  const t = await setUp();
  const deletions = t.advisories("DELETED");
  const inbox = t.listen("out");
  const timing = { inactive_threshold: 100 * MS, idle_heartbeat: 100 * MS };
  const { name } = await t.jsm.consumers.add("S", { deliver_subject: "out", ack_policy: "none", ...timing });
  await eventually(() => inbox.messages.length).toBeGreaterThan(3);
  expect(deletions()).toEqual([]);
  inbox.subscription.unsubscribe();
  await eventually(deletions).toMatchObject([{ consumer: name }]);
});
