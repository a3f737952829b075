import { expect, test } from "vitest";
import { OPEN } from "../../src/replica/checkpoint-source.js";
import { Rig, TUNING } from "../cluster/repair-fixture.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";

// The first node's slow disk lets the second ask for a checkpoint before the entry that adds it is applied.
test("a cluster's first node has saved that there is a second before it lends a checkpoint", () => {
  const rig = new Rig(new World(1), {}, { ...TUNING, logTailBytes: 2 ** 20 }, [{ clusterSize: 1 }]);
  const [first, second] = rig.hosts;
  const story = async () => {
    await rig.start(first);
    await rig.healthy();
    await rig.world.sleep(1000);
    first.machine.disk.latencyMs = { min: 20, max: 40 };
    await rig.start(second);
    const wasLent = ({ method, answerBytes }) => method === OPEN && answerBytes > 0;
    while (!rig.calls.some(wasLent)) await rig.world.sleep(1);
    // Its journal could now be lost, and the checkpoint is then all that tells it of the other member.
    const saved = first.machine.disk.read("/data/checkpoints/000001-1.checkpoint").toString("latin1");
    expect(saved).toContain('"membership":{"voters":["n1"],"learners":["n2"]}');
  };
  return runToEnd(rig.world, story(), 100_000);
});
