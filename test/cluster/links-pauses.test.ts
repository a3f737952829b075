import { expect, test } from "vitest";
import { range, RELAY, statusOf, withServers } from "./links-servers.js";

const on = (node: string) => ({ name: "S", subjects: ["s"], placement: { tags: [node] } });
const texts = (got) => got.map(({ payload }) => payload.toString()).filter((text) => text !== "");

test.each(["n1", "n2"])(
  "a stream of one replica on n1 acknowledges every publish from n2 while %s pauses",
  (paused) =>
    withServers({}, async ({ world, connect }) => {
      const client = await connect("n2");
      await client.api("STREAM.CREATE.S", on("n1"));
      const acks = [];
      for (const number of range(100)) {
        if (number === 10) world.machine(paused).pause(7000);
        acks.push(client.request({ subject: "s", payload: String(number) }));
        await world.sleep(100);
      }
      expect(texts(await Promise.all(acks)).map((text) => JSON.parse(text).seq)).toEqual(range(100));
    }),
);

test.each(["n1", "n2"])(
  "an ephemeral consumer without acks on n1 loses nothing for n2 while %s pauses",
  (paused) =>
    withServers({}, async ({ world, connect, until }) => {
      const [publisher, reader] = [await connect("n3"), await connect("n2")];
      await publisher.api("STREAM.CREATE.S", on("n1"));
      const got = reader.collect("out");
      await reader.api("CONSUMER.CREATE.S", {
        stream_name: "S",
        config: { ack_policy: "none", deliver_subject: "out" },
      });
      for (const number of range(200)) {
        if (number === 10) world.machine(paused).pause(15_000);
        publisher.publish({ subject: "s", payload: String(number) });
        await world.sleep(100);
      }
      await until(() => got.length >= 200);
      expect(texts(got).map(Number)).toEqual(range(200));
    }),
);

test("a paused leader is replaced within two seconds, and a pull from its node holds no message", () =>
  withServers({}, async ({ world, connect }) => {
    const admin = await connect(RELAY);
    const { cluster } = await admin.api("STREAM.CREATE.S", { name: "S", subjects: ["s"], num_replicas: 3 });
    await admin.api("CONSUMER.CREATE.S.C", {
      stream_name: "S",
      config: { durable_name: "C", ack_policy: "explicit" },
    });
    const pull = { subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: '{"batch":10}' };
    const asleep = await connect(cluster.leader);
    asleep.collect("asleep");
    asleep.publish(pull, "asleep");
    const worker = await connect(cluster.replicas[0].name);
    const got = worker.collect("awake");
    await world.sleep(100);
    world.machine(cluster.leader).pause(30_000);
    await world.sleep(2000);
    worker.publish(pull, "awake");
    for (const number of range(10))
      expect(statusOf(await worker.request({ subject: "s", payload: String(number) }))).toBeUndefined();
    await world.sleep(100);
    expect(texts(got).map(Number)).toEqual(range(10));
  }));

test("requests sent without waiting through a node with JetStream off take effect in order", () =>
  withServers({}, async ({ connect }) => {
    const client = await connect(RELAY);
    const answers = range(10).flatMap((number) => {
      const config = { name: "S", subjects: ["s"], description: String(number) };
      return [
        client.api("STREAM.CREATE.S", config),
        client.api("CONSUMER.CREATE.S.C", {
          stream_name: "S",
          config: { durable_name: "C", ack_policy: "explicit" },
        }),
        client.api("STREAM.INFO.S"),
        client.api("STREAM.DELETE.S"),
      ];
    });
    const all = await Promise.all(answers);
    expect(all.filter(({ error }) => error)).toEqual([]);
    expect(
      all
        .filter((_, index) => index % 4 === 2)
        .map(({ config, state }) => [config.description, state.consumer_count]),
    ).toEqual(range(10).map((number) => [String(number), 1]));
  }));

test.each(["n1", "n2", "n3"])(
  "a node with JetStream off gets round %s when the others have lost it",
  (node) =>
    withServers({}, async ({ world, connect }) => {
      const client = await connect(RELAY);
      world.network.partition([node], ["n1", "n2", "n3"]);
      await world.sleep(2500);
      for (const number of range(3))
        expect((await client.api(`STREAM.CREATE.S${number}`, { name: `S${number}` })).error).toBeUndefined();
    }),
);

test("a subscription has left for the other nodes by the time that its client's flush is answered", () =>
  withServers({}, async ({ world, connect }) => {
    const client = await connect("n1");
    const writes = [];
    for (const socket of world.network["sockets"]) {
      const write = socket.write.bind(socket);
      if (socket.process.host !== "n1") continue;
      socket.write = (bytes, onWritten) => {
        if (/wanted|PONG/.test(bytes.toString())) writes.push(bytes.includes("PONG") ? "pong" : "interest");
        write(bytes, onWritten);
      };
    }
    world.network.splitChance = 0;
    client.collect("wanted");
    await client.flush();
    expect(writes).toEqual(["interest", "interest", "interest", "pong"]);
  }));
