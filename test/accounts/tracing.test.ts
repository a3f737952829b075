import { jetstreamManager } from "@nats-io/jetstream";
import { headers, type Msg } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { until } from "../support/server.js";
import { account, collect, errorsOf, LAYOUTS, lone } from "./support.js";

interface Report {
  hops?: number;
  events: { type: string; kind?: number; acc?: string }[];
}

const IMPORT = '{ stream: { account: A, subject: "ev.>" }, prefix: a';
const CONFIG = `accounts {
${account(
  "A",
  `jetstream: enabled, mappings { in: ev.x }, msg_trace: { dest: sampled }
  exports: [{ stream: "ev.>" }, { service: help, allow_trace: true }]`,
)}
${account("B", `imports: [${IMPORT}, allow_trace: true }, { service: { account: A, subject: help } }]`)}
${account("C", `imports: [${IMPORT} }]`)}
}`;

/** Once every node that was sent the message has reported. */
async function eventsOf(messages: Msg[]) {
  const reports = () => messages.map((message) => message.json<Report>());
  await until(() => messages.length === reports().reduce((sum, { hops = 0 }) => sum + hops, 1));
  const events = reports().flatMap((report) => report.events);
  messages.length = 0;
  return events.filter(({ kind }) => kind !== 1).map(({ type }) => type);
}

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("a trace shows each step that it is allowed to, and a trace alone delivers and stores nothing", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, b, c] = await Promise.all([as("A", 0), as("B", 1), as("C", 2)]);
    const { streams } = await jetstreamManager(a);
    await streams.add({ name: "S", subjects: ["ev.>"] });
    const [traces, theirs] = [collect(a, "traces"), collect(b, "traces")];
    const [inB, inC] = [collect(b, "a.>"), collect(c, "a.>")];
    collect(a, "help");
    await settled(a, b, c);
    for (const traceOnly of [true, false]) {
      a.publish("in", String(traceOnly), { traceDestination: "traces", ...(traceOnly && { traceOnly }) });
      expect((await eventsOf(traces)).toSorted()).toEqual(["eg", "in", "js", "se", "sm"]);
    }
    await until(async () => inB.length && inC.length && (await streams.info("S")).state.messages);
    const stored = await streams.getMessage("S", { seq: 1 });
    expect([inB[0], inC[0], stored].map((message) => message?.string())).toEqual(["false", "false", "false"]);

    b.publish("help", "", { traceDestination: "traces" });
    expect((await eventsOf(theirs)).toSorted()).toEqual(["eg", "in", "si"]);
  });
});

test("a sampled traceparent is reported where the account says", async () => {
  const { as, settled } = await lone(CONFIG);
  const nc = await as("A");
  const traces = collect(nc, "sampled");
  for (const flags of ["00", "01"]) {
    const parent = headers();
    parent.set("traceparent", `00-${"a".repeat(32)}-${"b".repeat(16)}-${flags}`);
    nc.publish(`flags.${flags}`, "", { headers: parent });
  }
  await settled(nc);
  expect(traces.map((message) => message.json())).toMatchObject([{ events: [{ subj: "flags.01" }] }]);
});

test("a trace goes only where the publisher may publish, and tells of a refusal", async () => {
  const user = '{ user: u, password: u, permissions: { publish: { deny: "secret" } } }';
  const { as, settled } = await lone(`authorization { users: [${user}] }`);
  const nc = await as("u");
  const [errors, got] = [errorsOf(nc), collect(nc, "*")];
  nc.publish("open", "", { traceDestination: "secret" });
  nc.publish("secret", "", { traceDestination: "traces" });
  await settled(nc);
  await until(() => errors.length === 2);
  expect(got.map((message) => message.json())).toMatchObject([
    { events: [{ subj: "secret", error: 'Permissions Violation for Publish to "secret"' }] },
  ]);
});
