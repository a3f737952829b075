// Which consumers without acks outlast their leader, and which are spared the log.
import { describe, expect, test } from "vitest";
import { Bench } from "../../durability/bench.js";
import { outgoing } from "../../sim/client/visitor.js";
import { World } from "../../sim/platform/index.js";
import { Site } from "../../sim/site.js";
import { Trace } from "../../sim/trace.js";

const NAMED = { name: "C", durable_name: undefined, ack_policy: "none", max_ack_pending: 0 };
const MINUTE = 60e9;

describe("on one server", () => {
  test("a named consumer keeps its place through a power cut, until it has been inactive", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(3);
    await bench.createConsumer({ ...NAMED, inactive_threshold: MINUTE });
    await bench.fetch(2);
    await bench.cutPowerWhenQuiet();
    await bench.start();
    expect(await bench.fetch(5)).toMatchObject([{ sequence: 3 }]);
    await bench.world.advance(61_000);
    expect((await bench.api("CONSUMER.INFO.S.C")).error.err_code).toBe(10014);
  });

  test("an ordered consumer is made and read with no write to the disk", async () => {
    const bench = await Bench.withStream();
    await bench.publishEach(3);
    await bench.world.advance(1000);
    const operations: unknown[] = [];
    bench.disk.onOperation = (operation) => operations.push(operation);
    await bench.createConsumer({ ...NAMED, mem_storage: true, num_replicas: 1 });
    expect(await bench.fetch(5)).toHaveLength(3);
    expect(operations).toEqual([]);
  });
});

test.each([{}, { mem_storage: true }])(
  "a named consumer with %j keeps its place when its leader dies",
  async (more) => {
    const world = new World(1);
    const site = new Site(world, 3, new Trace(world, undefined));
    const visitor = site.visitor({ accepts: [10014] });
    async function run() {
      await site.start();
      await visitor.create("S", { num_replicas: 3 });
      for (const payload of ["{}", "{}"]) await visitor.insist(outgoing("S.a", {}, payload));
      const config = { ...NAMED, inactive_threshold: MINUTE, ...more };
      const { cluster } = await visitor.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
      const client = await visitor.connection();
      await new Promise((resolve) => {
        client.subscribe("pulled", resolve);
        client.publish(outgoing("$JS.API.CONSUMER.MSG.NEXT.S.C"), "pulled");
      });
      world.machine(cluster!.leader!).kill();
      await world.sleep(10_000);
      return visitor.api("CONSUMER.INFO.S.C");
    }
    expect(await world.run(run())).toMatchObject({ num_pending: 1, delivered: { stream_seq: 1 } });
  },
);
