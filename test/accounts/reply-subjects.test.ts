// A reply subject is a name in the account where its message began. The same name elsewhere is another's.
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import type { NatsConnection } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { until } from "../support/server.js";
import { account, collect, LAYOUTS, lone } from "./support.js";

const imported = (kind: string, exporter: string, subject: string) =>
  `{ ${kind}: { account: ${exporter}, subject: "${subject}" } }`;
const manager = (nc: NatsConnection) => jetstreamManager(nc, { checkAPI: false });
const progressOf = async (nc: NatsConnection) => (await manager(nc)).consumers.info("JOBS", "work");

/** Every account that is given a job has the same stream and consumer, as tenants that run one program do. */
async function addJob(nc: NatsConnection, config: { deliver_subject?: string } = {}) {
  const { streams, consumers } = await manager(nc);
  await streams.add({ name: "JOBS" });
  await until(() => jetstream(nc).publish("JOBS", "", { msgID: "job" }));
  const terms = { durable_name: "work", ack_policy: AckPolicy.Explicit, ack_wait: 600e9 };
  await consumers.add("JOBS", { ...terms, ...config });
}

async function takeJob(nc: NatsConnection) {
  await addJob(nc);
  return until(() =>
    nc.request("$JS.API.CONSUMER.MSG.NEXT.JOBS.work", "1", { noMux: true, timeout: 30_000 }),
  );
}

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("an ack that is also imported counts only for the account whose message it names", async () => {
    const { as, settled } = await start(`accounts {
      ${account("OWNER", 'jetstream: enabled, exports: [{ service: "$JS.ACK.>" }]')}
      ${account("GUEST", `jetstream: enabled, imports: [${imported("service", "OWNER", "$JS.ACK.>")}]`)}
    }`);
    const [owner, guest] = await Promise.all([as("OWNER"), as("GUEST", 1)]);
    const [theirs, own] = [await takeJob(owner), await takeJob(guest)];
    await guest.request(own.reply!);
    await settled(guest);
    expect([await progressOf(owner), await progressOf(guest)]).toMatchObject([
      { num_ack_pending: 1 },
      { num_ack_pending: 0 },
    ]);
    await guest.request(theirs.reply!);
    expect(await progressOf(owner)).toMatchObject({ num_ack_pending: 0 });
  });

  test("a service that answers an importer's delivery does not acknowledge its own account's message", async () => {
    const { as, settled } = await start(`accounts {
      ${account("A", `jetstream: enabled, imports: [${imported("service", "B", "ping")}]`)}
      ${account("B", "jetstream: enabled, exports: [{ service: ping }]")}
    }`);
    const [a, b] = await Promise.all([as("A"), as("B", 1)]);
    await takeJob(b);
    const pings = collect(b, "ping");
    await addJob(a, { deliver_subject: "ping" });
    await until(() => pings.length);
    pings[0]!.respond();
    await settled(b);
    expect(await progressOf(b)).toMatchObject({ num_ack_pending: 1 });
  });

  test("a user with allow_responses answers its own request through an import, and nobody else hears it", async () => {
    const { as, settled } = await start(`accounts { A {
      users: [{ user: A, password: A }, { user: u, password: u, permissions: { publish: ask, allow_responses: true } }]
      exports: [{ service: real }], imports: [{ service: { account: A, subject: real }, to: ask }]
    } }`);
    const [other, asker, responder] = await Promise.all([as("A"), as("u"), as("u", 1)]);
    const overheard = collect(other, "_INBOX.>");
    responder.subscribe("real", { callback: (_error, message) => void message.respond("answer") });
    await settled(other, responder);
    expect((await asker.request("ask", "", { timeout: 10_000 })).string()).toBe("answer");
    await settled(other);
    expect(overheard).toEqual([]);
  });
});

describe("what an account has by a stream import and passes on to a service", () => {
  const CONFIG = `accounts {
    ${account("A", "jetstream: enabled, exports: [{ stream: event }]")}
    ${account("B", `jetstream: enabled, imports: [${imported("stream", "A", "event")}, ${imported("service", "C", "event")}]`)}
    ${account("C", "jetstream: enabled, exports: [{ service: event }]")}
  }`;

  test("cannot have its response stored in that account", async () => {
    const { as, settled } = await lone(CONFIG);
    const [a, b, c] = await Promise.all([as("A"), as("B"), as("C")]);
    const { streams } = await manager(b);
    await streams.add({ name: "LEDGER" });
    const heard = collect(b, "LEDGER");
    c.subscribe("event", { callback: (_error, message) => void message.respond(message.data) });
    await settled(b, c);
    a.publish("event", "forged", { reply: "LEDGER" });
    await until(() => heard.length);
    expect((await streams.info("LEDGER")).state.messages).toBe(0);
  });

  test("is no consumer's delivery, whose ack could not find the way back", async () => {
    const { as, settled } = await lone(CONFIG);
    const [a, b, c] = await Promise.all([as("A"), as("B"), as("C")]);
    const { streams } = await manager(c);
    await streams.add({ name: "EVENTS", subjects: ["event"] });
    const heard = collect(b, "event");
    await settled(b);
    await addJob(a, { deliver_subject: "event" });
    await until(() => heard.length);
    expect((await streams.info("EVENTS")).state.messages).toBe(0);
  });
});

test("a service's response reaches those who import its reply subject as a stream", async () => {
  const { as, settled } = await lone(`accounts {
    ${account("A", `exports: [{ stream: result }], imports: [${imported("service", "B", "ask")}]`)}
    ${account("B", "exports: [{ service: ask }]")}
    ${account("AUDIT", `imports: [${imported("stream", "A", "result")}]`)}
  }`);
  const [a, b, audit] = await Promise.all([as("A"), as("B"), as("AUDIT")]);
  const [own, audited] = [collect(a, "result"), collect(audit, "result")];
  b.subscribe("ask", { callback: (_error, message) => void message.respond() });
  await settled(b, audit);
  a.publish("ask", "", { reply: "result" });
  await until(() => own.length);
  await settled(audit);
  expect(audited).toHaveLength(1);
});
