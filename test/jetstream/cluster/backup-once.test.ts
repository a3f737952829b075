import { expect, test } from "vitest";
import { outgoing } from "../../sim/client/visitor.js";
import { World } from "../../sim/platform/index.js";
import { runToEnd } from "../../sim/run-to-end.js";
import { Site } from "../../sim/site.js";
import { Trace } from "../../sim/trace.js";

/** Cuts a follower off `afterMs` after its client has asked for a backup. Gives how many backups then sent chunks. */
async function backupsBegun(world, afterMs) {
  const site = new Site(world, 3, new Trace(world, undefined));
  world.network.delayMs = { min: 1, max: 1 };
  world.network.splitChance = 0;
  await site.start();
  const visitor = site.visitor();
  await visitor.create("S", { num_replicas: 3 });
  await visitor.insist(outgoing("S.a"));
  const { leader } = (await visitor.api("STREAM.INFO.S")).cluster;
  const follower = site.hosts.find((host) => host !== leader);

  const backups = new Set();
  (await site.connect(leader)).subscribe("chunks", ({ reply }) => reply && backups.add(reply.split(".")[4]));
  const client = await site.connect(follower);
  await world.sleep(100);
  client.publish(outgoing("$JS.API.STREAM.SNAPSHOT.S", {}, '{"deliver_subject":"chunks"}'), "answer");
  await world.sleep(afterMs);
  world.network.partition(
    [follower],
    site.hosts.filter((host) => host !== follower),
  );
  await world.sleep(1300);
  world.network.heal();
  await world.sleep(5000);
  return backups.size;
}

test.each([3.5, 4.5])("a backup is begun once, though its answer is lost after %d ms", async (afterMs) => {
  const world = new World(1);
  await runToEnd(
    world,
    backupsBegun(world, afterMs).then((count) => expect(count).toBe(1)),
    1e9,
  );
});
