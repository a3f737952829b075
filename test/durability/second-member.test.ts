import { expect, test } from "vitest";
import { Rig, TUNING, wipe } from "../cluster/repair-fixture.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";

// The first node's slow disk lets the second ask for a checkpoint before the entry that adds it is applied.
test("a lost journal cannot hide a cluster's second member", () => {
  const rig = new Rig(new World(1), {}, { ...TUNING, logTailBytes: 2 ** 20 }, [{ clusterSize: 1 }]);
  const [first, second] = rig.hosts;
  const story = async () => {
    await rig.start(first);
    await rig.healthy();
    await rig.world.sleep(1000);
    first.machine.disk.latencyMs = { min: 20, max: 40 };
    await rig.start(second);
    await rig.healthy();
    for (const host of rig.running) host.kill();
    wipe(first, "journal");
    await rig.start(first);
    await rig.world.sleep(5000);
    expect(rig.catalogLeader()?.machine.name).toBeUndefined();
  };
  return runToEnd(rig.world, story(), 100_000);
});
