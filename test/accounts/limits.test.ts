import { AckPolicy, jetstream, jetstreamManager, StorageType } from "@nats-io/jetstream";
import { describe, expect, test } from "vitest";
import { until } from "../support/server.js";
import { account, clustered, errorsOf, LAYOUTS, lone } from "./support.js";

const only = (body: string) => `accounts { ${account("A", body)} }`;
const code = (errorCode: number) => ({ code: errorCode });

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("an account is held to its limits, and is shown them", async () => {
    const limits = `max_file: 10000, max_memory: 0, max_streams: 3, max_consumers: 1, max_ack_pending: 5
      disk_max_stream_bytes: 8000`;
    const { as, settled } = await start(`accounts {
      ${account("A", `jetstream { ${limits} }, limits { max_connections: 2 }`)}
      ${account("B", "jetstream { max_bytes_required: true }")} ${account("C")} }`);
    const [a, b, c] = await Promise.all([as("A", 0), as("B", 1), as("C", 2)]);
    await expect(jetstreamManager(c)).rejects.toThrow("not enabled for account");
    await expect((await jetstreamManager(b)).streams.add({ name: "S" })).rejects.toMatchObject(code(10113));

    const { streams, consumers } = await jetstreamManager(a);
    await expect(streams.add({ name: "S", max_bytes: 8001 })).rejects.toMatchObject(code(10122));
    await expect(streams.add({ name: "S", storage: StorageType.Memory })).rejects.toMatchObject(code(10028));
    await streams.add({ name: "S", max_bytes: 8000 });
    await expect(streams.add({ name: "T", max_bytes: 2001 })).rejects.toMatchObject(code(10047));
    for (const name of ["T", "U"]) await streams.add({ name });
    await expect(streams.add({ name: "V" })).rejects.toMatchObject(code(10027));

    const consumer = { durable_name: "c", ack_policy: AckPolicy.Explicit };
    await expect(consumers.add("S", { ...consumer, max_ack_pending: 6 })).rejects.toMatchObject(code(10121));
    expect((await consumers.add("S", consumer)).config.max_ack_pending).toBe(5);
    await expect(consumers.add("S", { ...consumer, durable_name: "d" })).rejects.toMatchObject(code(10026));

    const js = jetstream(a);
    const fits = (subject: string) =>
      js.publish(subject, Buffer.alloc(3000)).then(
        () => streams.purge(subject).then(() => true),
        (error: { code: number }) => (expect(error.code).toBe(10002), false),
      );
    await js.publish("T", Buffer.alloc(9000));
    for (const subject of ["S", "U"]) await until(async () => !(await fits(subject)));
    expect(await (await jetstreamManager(a)).getAccountInfo()).toMatchObject({
      streams: 3,
      reserved_storage: 8000,
      limits: { max_storage: 10000, max_memory: 0, max_streams: 3, memory_max_stream_bytes: -1 },
    });
    await streams.purge("T");
    await until(() => fits("S"));

    const second = await as("A", 1);
    await settled(second);
    await expect(as("A", 2)).rejects.toThrow("maximum account active connections exceeded");
    await second.close();
    await until(() => as("A", 2));
  });
});

test("a burst cannot pass the limit, and a stream at its own limit keeps turning over", async () => {
  const nc = await (await lone(only("jetstream { max_file: 10000, max_memory: 10000 }"))).as("A");
  const { streams } = await jetstreamManager(nc);
  await streams.add({ name: "OPEN" });
  await streams.add({ name: "RING", storage: StorageType.Memory, max_bytes: 10000 });
  const burst = (subject: string) =>
    Promise.allSettled(Array.from({ length: 50 }, () => jetstream(nc).publish(subject, Buffer.alloc(1000))));
  await Promise.all([burst("OPEN"), burst("RING")]);
  expect((await streams.info("OPEN")).state.messages).toBe(9);
  expect((await streams.info("RING")).state.last_seq).toBe(50);
});

test("a reload changes the limits of clients that are connected", async () => {
  const { as, reload } = await lone(only(""));
  const [older, newer] = [await as("A"), await as("A")];
  const errors = errorsOf(older);
  await reload(only("limits { max_connections: 1, max_subscriptions: 1, max_payload: 10 }"));
  expect((await newer.closed())?.message).toContain("maximum account active connections");
  older.subscribe("a");
  older.subscribe("b");
  await until(() => errors.length > 0 || older.isClosed());
  expect(older.info?.max_payload).toBe(10);
  expect(errors.join() + String(older.isClosed() && (await older.closed()))).toContain(
    "maximum subscriptions",
  );
});

test("a client that ignores its account's max_payload is closed", async () => {
  const nc = await (await lone(only("limits { max_payload: 10 }"))).as("A");
  await nc.flush();
  nc.info!.max_payload = 100;
  nc.publish("a", "eleven long");
  expect((await nc.closed())?.message).toContain("Maximum Payload Violation");
});

test("an account that leaves the config finds its streams again when it returns", async () => {
  const enabled = only("jetstream: enabled");
  const { as, reload, restart } = await lone(enabled);
  const before = await as("A");
  await (await jetstreamManager(before)).streams.add({ name: "S" });
  await jetstream(before).publish("S");
  await reload(only(""));
  await expect(jetstream(before).publish("S")).rejects.toThrow("not enabled for account");
  await restart(`accounts { ${account("B")} }`);
  await reload(`accounts { ${account("A", "jetstream: enabled")} ${account("NEW", "jetstream: enabled")} }`);
  const after = await as("A");
  expect((await jetstream(after).publish("S")).seq).toBe(2);
  const rival = { name: "T", subjects: ["S"] };
  await expect((await jetstreamManager(after)).streams.add(rival)).rejects.toMatchObject(code(10065));
  await (await jetstreamManager(await as("NEW"))).streams.add(rival);
});

test("only the system account may manage a cluster that has accounts", async () => {
  const { as } = await clustered(`accounts { ${account("A", "jetstream: enabled")} ${account("SYS")} }
    system_account: SYS`);
  const remove = async (user: string) =>
    (await as(user)).request("$JS.API.SERVER.REMOVE", '{"peer":"nobody"}', { timeout: 20_000 });
  await expect(remove("A")).rejects.toThrow("no responders");
  expect((await remove("SYS")).json()).toMatchObject({ error: { err_code: 10044 } });
});
