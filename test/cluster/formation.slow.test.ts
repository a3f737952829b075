import { expect, test } from "vitest";
import { formCluster, savedIdentity } from "../../src/cluster/formation/formation.js";
import type { ClusterIdentity } from "../../src/cluster/formation/identity.js";
import type { FormationState } from "../../src/cluster/formation/record.js";
import { World } from "../sim/platform/index.js";
import { listenOn, type NodeOptions, routesTo, seeds } from "./links-fixture.js";

/** Nodes whose saves take time, and may or may not last if the node dies during one. */
function fixture(seed: number, hosts = ["a", "b", "c"]) {
  const world = new World(seed);
  const disks = new Map<string, FormationState>();
  const wipes = new Map<string, number>();
  const identities = new Map<string, ClusterIdentity | undefined>();
  const ids = new Set<string>();
  const hooks = { onSaved: (_host: string, _state: FormationState): void => {} };

  async function start(host: string, options: NodeOptions = {}) {
    identities.delete(host);
    const profile = { storeId: `${host}-${wipes.get(host) ?? 0}` };
    const node = await world.run(
      listenOn(world.machine(host).boot(), host, { routes: routesTo(...hosts), profile, ...options }),
    );
    const delay = () =>
      new Promise<void>((done) => node.platform.clock.after(world.random.spread(1, 20), done));
    const save = async (state: FormationState) => {
      await delay();
      disks.set(host, JSON.parse(JSON.stringify(state)));
      if (state.identity !== undefined) ids.add(state.identity.id);
      hooks.onSaved(host, state);
      await delay();
    };
    const formation = formCluster({ ...node, saved: disks.get(host), save });
    void formation.identity.then((identity) => identities.set(host, identity));
    node.mesh.start();
    return { ...node, formation };
  }

  async function startAll() {
    for (const host of hosts) await start(host);
  }

  function wipe(host: string) {
    world.machine(host).kill();
    disks.delete(host);
    wipes.set(host, (wipes.get(host) ?? 0) + 1);
  }

  const founders = () => hosts.map((host) => identities.get(host)?.founders.join(""));
  return { world, hosts, disks, identities, ids, hooks, start, startAll, wipe, founders };
}

test("a cluster forms at once when every node is there, and all are founders", async () => {
  for (const seed of seeds(20)) {
    const { world, startAll, founders, ids, disks, identities } = fixture(seed);
    await startAll();
    await world.advance(500);
    expect([founders(), ids.size]).toEqual([["abc", "abc", "abc"], 1]);
    expect(savedIdentity(disks.get("b"))).toEqual(identities.get("b"));
  }
});

test("a bare majority waits for the rest, and a latecomer joins", async () => {
  const { world, start, founders, ids } = fixture(1);
  await start("b");
  await start("c");
  await world.advance(2500);
  expect(ids.size).toBe(0);
  await world.advance(1500);
  const { mesh } = await start("a");
  await world.advance(200);
  expect([founders(), [...ids]]).toEqual([["", "bc", "bc"], [mesh.profile.clusterId]]);
});

test("a minority never forms, says what it waits for, and can be stopped", async () => {
  const { world, start, ids } = fixture(1);
  const { log, formation } = await start("a");
  const b = await world.run(listenOn(world.machine("b").boot(), "b", { profile: { jetstream: false } }));
  b.mesh.start();
  await world.advance(60_000);
  expect(log.join()).toContain("1 of 3 JetStream nodes are here (a), and forming one takes 2");
  formation.stop();
  expect([await formation.identity, ids.size]).toEqual([undefined, 0]);
});

test("a node with an identity has it at once, alone", async () => {
  const { world, startAll, start, hosts, ids } = fixture(1);
  await startAll();
  await world.advance(500);
  for (const host of hosts) world.machine(host).kill();
  const { formation, mesh } = await start("b");
  expect(await formation.identity).toEqual({ id: [...ids][0], founders: hosts });
  expect(mesh.profile.clusterId).toBe([...ids][0]);
});

test("wiped nodes join the cluster that exists, and not as founders", async () => {
  const { world, startAll, start, wipe, founders, ids } = fixture(1);
  await startAll();
  await world.advance(500);
  wipe("a");
  wipe("b");
  await start("a");
  await start("b");
  await world.advance(5000);
  expect([founders(), ids.size]).toEqual([["", "", "abc"], 1]);
});

test("a wiped node and a new one wait for the cluster that exists, and form no other", async () => {
  const { world, hosts, startAll, start, wipe, identities, ids } = fixture(1);
  await startAll();
  await world.advance(500);
  for (const host of hosts) world.machine(host).kill();
  wipe("a");
  await start("a");
  await start("d");
  await world.advance(60_000);
  expect([identities.has("a"), identities.has("d")]).toEqual([false, false]);
  await start("b");
  await world.advance(5000);
  expect([identities.get("a")?.founders, identities.get("d")?.founders, ids.size]).toEqual([[], [], 1]);
});

test("a wiped node that accepts its old store's charter is no founder", async () => {
  const { world, startAll, start, wipe, founders, hooks } = fixture(1);
  hooks.onSaved = (host, { accepted }) => host === "b" && accepted && world.machine("a").kill();
  await startAll();
  await world.advance(500);
  hooks.onSaved = () => {};
  wipe("a");
  await start("a");
  await world.advance(10_000);
  expect(founders()).toEqual(["", "abc", "abc"]);
});

test.each([1, 2, 3])("the others finish when the proposer dies at its save number %i", async (count) => {
  const { world, startAll, founders, hooks, ids } = fixture(count);
  let saves = 0;
  hooks.onSaved = (host) => host === "a" && ++saves === count && world.machine("a").powerCut();
  await startAll();
  await world.advance(10_000);
  expect(founders()).toEqual([undefined, expect.stringMatching(/bc$/), founders()[1]]);
  expect(ids.size).toBe(1);
});

test("a failed save rejects the identity", async () => {
  const world = new World(1);
  const node = await world.run(listenOn(world.machine("a").boot(), "a", { size: 1 }));
  const { identity } = formCluster({
    ...node,
    saved: undefined,
    save: () => Promise.reject(new Error("no room")),
  });
  await expect(world.run(identity)).rejects.toThrow("no room");
});

test("a record that cannot be read is not taken for an empty one", () => {
  expect(savedIdentity(undefined)).toBeUndefined();
  expect(() => savedIdentity({ identity: 7 })).toThrow("cannot be read");
});

test.each([3, 4, 5])(
  "%i nodes form exactly one cluster through crashes and partitions at any save",
  async (size) => {
    for (const seed of seeds(60)) {
      const { world, hosts, start, startAll, hooks, ids, identities } = fixture(
        seed,
        "abcde".slice(0, size).split(""),
      );
      const { random, network } = world;
      const split = () => {
        const side = hosts.filter(() => random.chance(0.5));
        network.heal();
        network.partition(
          side,
          hosts.filter((host) => !side.includes(host)),
        );
      };
      const startDead = async (chance: number) => {
        for (const host of hosts)
          if (!world.machine(host).running && random.chance(chance)) await start(host);
      };
      hooks.onSaved = (host, { identity }) => {
        if (random.chance(identity ? 0.8 : 0.15)) world.machine(host).powerCut();
        if (random.chance(0.15)) split();
      };
      await startAll();
      for (let step = 0; step < 12; step++) {
        await world.advance(random.integer(1, 6000));
        if (random.chance(0.5)) split();
        await startDead(0.4);
      }
      hooks.onSaved = () => {};
      network.heal();
      await startDead(1);
      await world.advance(20_000);

      expect([ids.size, identities.size], `seed ${seed}`).toEqual([1, size]);
      const lists = [...identities.values()]
        .map((identity) => identity!.founders)
        .filter((list) => list.length > 0);
      expect(new Set(lists.map(String)).size).toBe(1);
      expect(lists.length * 2, `seed ${seed}`).toBeGreaterThan(lists[0]!.length);
    }
  },
  60_000,
);
