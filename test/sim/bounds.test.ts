// Each check that follows every workload fails when what it looks for is planted.
import { expect, test } from "vitest";
import { simulateBacklog } from "./backlog.js";
import { OVERDRAFT_BYTES_MAX } from "./bounds.js";
import { outgoing } from "./client/visitor.js";
import { SimulatedDisk } from "./platform/disk.js";
import { World } from "./platform/index.js";
import { Process } from "./platform/process.js";
import { runToEnd } from "./run-to-end.js";
import { Site } from "./site.js";
import { Trace } from "./trace.js";

function play(workload: (site: Site) => Promise<void>): Promise<void> {
  const world = new World(1);
  return runToEnd(world, new Site(world, 1, new Trace(world, undefined)).play(workload), 600_000);
}

function playWith(plant: (site: Site) => unknown): Promise<void> {
  return play(async (site) => {
    await site.start();
    const visitor = site.visitor();
    await visitor.create("S", {});
    await visitor.insist(outgoing("S.a"));
    await plant(site);
    await site.sleep(10);
  });
}

const machineOf = (site: Site) => site.nodes[0].host.machine;
const draw = (site: Site, bytes: number) => machineOf(site).budget.allocation("requests").draw(bytes);

test("a run with nothing planted passes", async () => {
  await expect(playWith(() => {})).resolves.toBeUndefined();
});

test("one byte that is never released fails a run", async () => {
  await expect(playWith((site) => draw(site, 1))).rejects.toThrow("nothing to serve, and counts requests 1");
});

test("a release of what was never drawn fails a run", async () => {
  await expect(playWith((site) => draw(site, -1))).rejects.toThrow("counts -1 bytes of requests");
});

test("passing the budget for an instant fails a run", async () => {
  const overdraw = (site: Site): void => {
    const bytes = machineOf(site).budget.sizeBytes + OVERDRAFT_BYTES_MAX + 1;
    draw(site, bytes);
    draw(site, -bytes);
  };
  await expect(playWith(overdraw)).rejects.toThrow("with a budget of");
});

test("writing out of all proportion to what clients sent fails a run", async () => {
  const inflate = async (site: Site): Promise<void> => {
    const disk = new SimulatedDisk(machineOf(site).disk, new Process("n1", site.world), site.world.random);
    const file = await disk.create("/litter");
    for (let count = 0; count < 8; count++) await file.write(0, [Buffer.alloc(2 ** 20)]);
    await file.close();
  };
  await expect(playWith(inflate)).rejects.toThrow("that clients sent");
});

test("a checkpoint that writes a whole backlog for one ack fails a run", async () => {
  const unpaged = (site: Site): Promise<void> => {
    site.tuning = { pageRows: 2 ** 20 };
    return simulateBacklog(site);
  };
  await expect(play(unpaged)).rejects.toThrow("one publish and one ack cost a disk");
});

test("a quarantine that no workload planted fails a run", async () => {
  const fail = (site: Site): void =>
    site.nodes[0].served({ account: "$G", name: "S" }).log.group.quarantine(new Error("a bug"));
  await expect(playWith(fail)).rejects.toThrow("It is quarantined");
});
