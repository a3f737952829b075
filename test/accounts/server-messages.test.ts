// What the server itself sends, when whoever listens is behind a service import.
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import type { NatsConnection } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { HOPS_MAX } from "../../src/routing/sharing/requests.js";
import { device } from "../mqtt/harness.js";
import { until } from "../support/server.js";
import { account, collect, errorsOf, LAYOUTS, lone, subjectsOf } from "./support.js";

const service = (exporter: string, subject: string, to = subject) =>
  `{ service: { account: ${exporter}, subject: "${subject}" }, to: "${to}" }`;
const manager = (nc: NatsConnection) => jetstreamManager(nc, { checkAPI: false });
const countOf = async (nc: NatsConnection, name: string) =>
  (await (await manager(nc)).streams.info(name)).state.messages;
const addStream = async (nc: NatsConnection, config: { name: string } & Record<string, unknown>) =>
  (await manager(nc)).streams.add(config);

const CONFIG = `system_account: SYS
accounts {
  A {
    jetstream: enabled
    users: [{ user: A, password: A }, { user: low, password: low, permissions: { publish: "$JS.API.>" } }]
    imports: [
      ${service("B", "in.>", "out.>")}, ${service("B", "advisory.>", "$JS.EVENT.ADVISORY.STREAM.>")}
      ${service("B", "$JS.API.>", "far.>")}
    ]
  }
  ${account("B", `jetstream: enabled, exports: [{ service: ">", response_type: stream }], mappings: { "in.old": "in.new" }`)}
  ${account("SYS", `imports: [${service("B", "server.>", "$SYS.SERVER.>")}, ${service("B", "client.>", "$SYS.ACCOUNT.>")}]`)}
  ${account("GUEST", `imports: [${service("B", "$JS.API.>")}]`)}
  ${account("BOTH", `jetstream: enabled, imports: [${service("B", "$JS.API.>")}]`)}
}`;

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("an API that is imported with no prefix answers each request once", async () => {
    const { as, settled } = await start(CONFIG);
    const [b, guest, both] = await Promise.all([as("B"), as("GUEST", 1), as("BOTH", 2)]);
    await addStream(b, { name: "THEIRS", allow_direct: true });
    await addStream(both, { name: "OWN" });
    await until(() => jetstream(b).publish("THEIRS", "kept"));
    const answersTo = async (nc: NatsConnection, request: string) => {
      const answers = collect(nc, `answer.${request}`);
      nc.publish(`$JS.API.${request}`, "", { reply: `answer.${request}` });
      await until(() => answers.length);
      // A connection's later change waits for its earlier requests.
      await nc.request("$JS.API.STREAM.UPDATE.NONE", "{}");
      await settled(nc);
      return answers.map((answer) => answer.string());
    };
    for (const nc of [guest, both]) {
      expect(await answersTo(nc, "STREAM.INFO.THEIRS")).toEqual([expect.stringContaining('"messages":1')]);
      expect(await answersTo(nc, "DIRECT.GET.THEIRS.THEIRS")).toEqual(["kept"]);
    }
    expect(await answersTo(guest, "STREAM.NAMES")).toEqual([expect.stringContaining('["THEIRS"]')]);
    expect(await answersTo(both, "STREAM.NAMES")).toEqual([expect.stringContaining('["OWN"]')]);
    expect(await answersTo(both, "STREAM.INFO.OWN")).toEqual([expect.stringContaining('"messages":0')]);
  });

  test("advisories and system events are made for a client, a stream or a device", async () => {
    const { as, settled, server } = await start(CONFIG, { mqttPort: 0 });
    const [a, b] = await Promise.all([as("A"), as("B", 1)]);
    const heard = [collect(b, "advisory.CREATED.*"), collect(b, "client.GUEST.CONNECT")];
    await addStream(b, { name: "LOG", subjects: ["advisory.DELETED.*", "server.*.STATSZ"] });
    const lamp = await device({ server: server(2) }, 5, { username: "B", password: Buffer.from("B") });
    await lamp.client.subscribeAsync("advisory/UPDATED/+");
    await settled(b);
    await addStream(a, { name: "S" });
    await (await manager(a)).streams.update("S", { max_msgs: 1 });
    await (await manager(a)).streams.delete("S");
    await as("GUEST", 2);
    await until(() => heard.every(({ length }) => length === 1));
    expect((await lamp.received(1))[0].topic).toBe("advisory/UPDATED/S");
    for (const subject of ["advisory.DELETED.S", "server.*.STATSZ"])
      await until(async () => (await manager(b)).streams.getMessage("LOG", { last_by_subj: subject }));
  });

  test("a republished message reaches the exporter's clients and streams, through its mappings", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, b] = await Promise.all([as("A"), as("B", 1)]);
    const heard = collect(b, "in.*");
    await addStream(b, { name: "T", subjects: ["in.new"] });
    await addStream(a, { name: "S", subjects: ["s.*"], republish: { src: "s.*", dest: "out.$1" } });
    await settled(b);
    await jetstream(a).publish("s.old");
    await until(async () => heard.length > 0 && (await countOf(b, "T")) === 1);
    expect(subjectsOf(heard)).toEqual(["in.new"]);
    expect(heard[0]!.headers!.get("Nats-Request-Info")).toBe('{"acc":"A"}');
  });

  test("a push consumer waits for the exporter's subscriber, and a stream there acknowledges what it stores", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, b] = await Promise.all([as("A"), as("B", 1)]);
    const { consumers } = await manager(a);
    await addStream(a, { name: "S" });
    await settled(a);
    for (const text of ["1", "2"]) await jetstream(a).publish("S", text);
    for (const name of ["client", "stream"])
      await consumers.add("S", {
        durable_name: name,
        deliver_subject: `out.${name}.x`,
        ack_policy: AckPolicy.Explicit,
      });
    expect(await consumers.info("S", "client")).toMatchObject({ num_pending: 2 });

    const delivered = collect(b, "in.client.x", "workers");
    await until(() => delivered.length === 2);
    expect(delivered.map((each) => `${each.subject} ${each.string()}`)).toEqual(["S 1", "S 2"]);
    await addStream(b, { name: "T", subjects: ["in.stream.*"] });
    await until(async () => (await consumers.info("S", "stream")).ack_floor.stream_seq === 2);
    const { state } = await (await manager(b)).streams.info("T", { subjects_filter: ">" });
    expect(state.subjects).toEqual({ "in.stream.x": 2 });
  });

  test("a service that reads its wildcard's subject is not shown one that the importer has made up", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, b] = await Promise.all([as("A"), as("B", 1)]);
    const heard = collect(b, "*.*.pay");
    await addStream(a, { name: "S", subjects: ["admin.VICTIM.pay"] });
    await settled(a, b);
    await jetstream(a).publish("admin.VICTIM.pay");
    await (await manager(a)).consumers.add("S", { deliver_subject: "out.A.pay", ack_policy: AckPolicy.None });
    await until(() => heard.length);
    expect(subjectsOf(heard)).toEqual(["in.A.pay"]);
  });

  test("answers and pulled messages follow a reply subject into a service, for a user who may publish there", async () => {
    const { as, settled } = await start(CONFIG);
    const [a, low, b] = await Promise.all([as("A"), as("low"), as("B", 1)]);
    const [heard, errors] = [collect(b, "in.*"), errorsOf(low)];
    await addStream(a, { name: "S", allow_direct: true });
    await (await manager(a)).consumers.add("S", { durable_name: "C", ack_policy: AckPolicy.Explicit });
    await settled(b);
    await jetstream(a).publish("S");
    low.publish("$JS.API.INFO", "", { reply: "out.low" });
    await until(() => errors.length);
    a.publish("$JS.API.DIRECT.GET.S.S", "", { reply: "out.get" });
    a.publish("$JS.API.CONSUMER.MSG.NEXT.S.C", "1", { reply: "out.pull" });
    await until(() => heard.length === 2);
    expect(subjectsOf(heard).toSorted()).toEqual(["in.get", "in.pull"]);
  });

  test("a service's response is stored by the requester's stream, if the requester may publish there", async () => {
    const { as, settled } = await start(CONFIG.replace('publish: "$JS.API.>"', 'publish: "out.>"'));
    const [a, low, b] = await Promise.all([as("A"), as("low", 2), as("B", 1)]);
    b.subscribe("in.ask", { callback: (_error, message) => void message.respond() });
    const heard = collect(a, "results.*");
    await addStream(a, { name: "R", subjects: ["results.*"] });
    await settled(a, b);
    low.publish("out.ask", "", { reply: "results.low" });
    await until(() => heard.length);
    a.publish("out.ask", "", { reply: "results.a" });
    await until(() => countOf(a, "R"));
    const { state } = await (await manager(a)).streams.info("R", { subjects_filter: ">" });
    expect(state.subjects).toEqual({ "results.a": 1 });
  });
});

test("none of them commands the exporter's server", async () => {
  const { as } = await lone(CONFIG);
  const [a, b] = await Promise.all([as("A"), as("B")]);
  await addStream(b, { name: "T" });
  await jetstream(b).publish("T");
  const heard = collect(b, "$JS.API.STREAM.PURGE.T");
  await b.flush();
  const aimed = { name: "S", subjects: ["s.>"], republish: { src: "s.>", dest: "far.>" } };
  await expect(addStream(a, aimed)).rejects.toThrow(/another account's API/);
  await addStream(a, { name: "S" });
  await jetstream(a).publish("S");
  await (await manager(a)).consumers.add("S", { deliver_subject: "far.STREAM.PURGE.T" });
  a.publish("$JS.API.INFO", "", { reply: "far.STREAM.PURGE.T" });
  await until(() => heard.length === 2);
  expect(await countOf(b, "T")).toBe(1);
});

test("nor acknowledges a delivery there, though its publisher chooses the subject", async () => {
  const imports = `imports: [${service("B", "$JS.ACK.>", "out.ack.>")}, ${service("B", "in.>", "out.in.>")}]`;
  const exporter = account("B", 'jetstream: enabled, exports: [{ service: ">" }]');
  const { as } = await lone(`accounts { ${account("A", `jetstream: enabled, ${imports}`)} ${exporter} }`);
  const [a, b] = await Promise.all([as("A"), as("B")]);
  const { consumers } = await manager(b);
  await addStream(b, { name: "T" });
  await jetstream(b).publish("T");
  await consumers.add("T", { durable_name: "C", ack_policy: AckPolicy.Explicit });
  const heard = collect(b, "$JS.ACK.>");
  const { reply } = await b.request("$JS.API.CONSUMER.MSG.NEXT.T.C", "1", { noMux: true, timeout: 30_000 });
  await addStream(a, { name: "S", subjects: ["s.>"], republish: { src: "s.>", dest: "out.>" } });
  await jetstream(a).publish(reply!.replace("$JS.ACK", "s.ack"));
  await until(() => heard.length);
  expect(await consumers.info("T", "C")).toMatchObject({ num_ack_pending: 1 });
});

describe("an exporter's stream stores all that a push consumer delivers", () => {
  async function storeAll(publish: (a: NatsConnection) => Promise<unknown>, config: object) {
    const { as } = await lone(CONFIG);
    const [a, b] = await Promise.all([as("A"), as("B")]);
    await addStream(a, { name: "S" });
    await addStream(b, { name: "T", subjects: ["in.x"] });
    await publish(a);
    const { consumers } = await manager(a);
    await consumers.add("S", { deliver_subject: "out.x", ack_policy: AckPolicy.Explicit, ...config });
    const total = await countOf(a, "S");
    await until(async () => (await countOf(b, "T")) === total);
    return total;
  }

  test("though it cannot answer flow control", async () => {
    const publish = (a: NatsConnection) =>
      Promise.all(Array.from({ length: 12 }, () => jetstream(a).publish("S", Buffer.alloc(500_000))));
    expect(await storeAll(publish, { flow_control: true, idle_heartbeat: 60e9 })).toBe(12);
  });

  test("whatever its publisher expected of the first stream", async () => {
    const publish = (a: NatsConnection) => jetstream(a).publish("S", "", { expect: { streamName: "S" } });
    expect(await storeAll(publish, {})).toBe(1);
  });
});

test("dead letters cannot be aimed at an imported service alone", async () => {
  const a = await (await lone(CONFIG)).as("A");
  const { consumers } = await manager(a);
  await addStream(a, { name: "S" });
  const config = { ack_policy: AckPolicy.Explicit, metadata: { "holdfast.dead_letter": "out.dead" } };
  await expect(consumers.add("S", config)).rejects.toThrow(/is an imported service/);
  await addStream(a, { name: "DEAD", subjects: ["out.dead"] });
  await consumers.add("S", config);
});

test("an import of every subject does not give away what is sent to the account's inboxes", async () => {
  const importer = account("A", `jetstream: enabled, imports: [${service("B", "in.>", ">")}]`);
  const { as, settled } = await lone(
    `accounts { ${importer} ${account("B", 'exports: [{ service: "in.>" }]')} }`,
  );
  const [a, b] = await Promise.all([as("A"), as("B")]);
  const heard = collect(b, "in._INBOX.>");
  await settled(b);
  await a.request("$JS.API.INFO");
  await settled(b);
  expect(heard).toEqual([]);
});

describe("republishing that could go round through imports", () => {
  const config = (back: string) => `accounts {
    ${account("A", `jetstream: enabled, exports: [{ service: "a.>" }], imports: [${service("B", "b.>", "out.>")}, ${back}]`)}
    ${account("B", `jetstream: enabled, exports: [{ service: "b.>" }, { stream: "back.>" }]`)}
  }`;
  const BACK = '{ stream: { account: B, subject: "back.>" }, to: "a.>" }';
  const first = { name: "S", subjects: ["a.>"], republish: { src: "a.>", dest: "out.>" } };
  const second = { name: "T", subjects: ["b.>"], republish: { src: "b.>", dest: "back.>" } };

  test("is refused", async () => {
    const { as } = await lone(config(BACK));
    await addStream(await as("A"), first);
    const b = await as("B");
    await expect(addStream(b, second)).rejects.toThrow(/detected cycle/);
    await addStream(b, { ...second, republish: { src: "b.x", dest: "back.y" } });
  });

  test("comes to an end if a reload closes the cycle", async () => {
    const { as, reload } = await lone(config(""));
    const [a, b] = await Promise.all([as("A"), as("B")]);
    await addStream(a, first);
    await addStream(b, second);
    await reload(config(BACK));
    await jetstream(a).publish("a.1");
    const total = async () => (await countOf(a, "S")) + (await countOf(b, "T"));
    await until(async () => (await total()) >= HOPS_MAX + 2);
    expect([await total(), await total()]).toEqual([HOPS_MAX + 2, HOPS_MAX + 2]);
  });
});
