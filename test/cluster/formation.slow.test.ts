import { expect, test } from "vitest";
import {
  type ClusterIdentity,
  type FormationState,
  formCluster,
  savedIdentity,
} from "../../src/mesh/formation.js";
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

  async function start(host: string, options: NodeOptions = {}, platform = world.machine(host).boot()) {
    identities.delete(host);
    const profile = { storeId: `${host}-${wipes.get(host) ?? 0}` };
    const node = await world.run(
      listenOn(platform, host, { routes: routesTo(...hosts), profile, ...options }),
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

const FIVE = ["a", "b", "c", "d", "e"];

test.each([
  ["one family", FIVE],
  ["both families", [...FIVE, ...FIVE.map((host) => `::${host}`)]],
])(
  "two pairs of five nodes behind a name with addresses of %s form no cluster, and three form one",
  async (_, addresses) => {
    const { world, start, ids, identities } = fixture(1, FIVE);
    world.network.names.set("all", addresses);
    world.network.partition(["a", "b"], ["c", "d", "e"]);
    for (const host of "abcd") await start(host, { routes: routesTo("all") });
    await world.advance(30_000);
    expect(ids.size).toBe(0);
    await start("e", { routes: routesTo("all") });
    await world.advance(6000);
    expect([ids.size, identities.size]).toEqual([1, 3]);
    world.network.heal();
    await world.advance(6000);
    expect([ids.size, identities.size]).toEqual([1, 5]);
  },
);

test("two pairs that a balancer has made find each other before either forms a cluster", async () => {
  const { world, start, ids, identities } = fixture(1, FIVE);
  const firstAnswers = { a: "b", b: "a", c: "d", d: "c" };
  for (const [host, first] of Object.entries(firstAnswers)) {
    let dials = 0;
    const platform = world.machine(host).boot();
    const connect = platform.network.connect.bind(platform.network);
    platform.network.connect = (address) =>
      connect(
        address.host === "balancer" ? { ...address, host: dials++ < 3 ? first : "abcd"[dials % 4] } : address,
      );
    await start(host, { routes: routesTo("balancer") }, platform);
  }
  await world.advance(10_000);
  expect([ids.size, identities.size]).toEqual([1, 4]);
});

test("nodes that their seed has introduced form no cluster without it", async () => {
  const { world, start, ids, identities, hooks } = fixture(1, FIVE);
  hooks.onSaved = (host) => host === "a" && world.machine("a").kill();
  const startAround = async (pair: string) => {
    for (const host of `${pair}a`) await start(host, { routes: routesTo("a") });
    await world.advance(20_000);
  };
  world.network.partition(["b", "c"], ["d", "e"]);
  await startAround("bc");
  expect(ids.size).toBe(0);
  hooks.onSaved = () => {};
  await startAround("de");
  world.network.heal();
  await world.advance(20_000);
  expect([ids.size, identities.size]).toEqual([1, 5]);
});

test.each([
  ["every node", FIVE],
  ["the first three", ["a", "b", "c"]],
  ["one of the first three", ["c"]],
])("nodes that are added early, with routes to %s, form no second cluster", async (_, routes) => {
  const { world, start, ids, identities } = fixture(1);
  world.network.partition(["a", "b"], ["c", "d", "e"]);
  for (const host of "abc") await start(host);
  for (const host of "de") await start(host, { routes: routesTo(...routes) });
  await world.advance(30_000);
  world.network.heal();
  await world.advance(10_000);
  expect([ids.size, identities.size]).toEqual([1, 5]);
});

test.each([
  ["three with one seed", { a: "a", b: "a", c: "a" }, 1000],
  ["three whose seed has a route to nowhere", { a: "z", b: "a", c: "a" }, 1000],
  ["four that each know those before", { a: "b", b: "a", c: "ab", d: "abc" }, 1000],
  ["five with one seed", { a: "a", b: "a", c: "a", d: "a", e: "a" }, 1000],
  ["two that name both", { a: "ab", b: "ab" }, 500],
  ["two that name each other", { a: "b", b: "a" }, 3500],
])("%s, started one after another, form promptly", async (_, routes, withinMs) => {
  for (const seed of seeds(10)) {
    const { world, start, ids, identities } = fixture(seed);
    for (const [host, hosts] of Object.entries(routes)) {
      await world.advance(700);
      await start(host, { routes: routesTo(...hosts.split("")) });
    }
    await world.advance(withinMs);
    expect([ids.size, identities.size], `seed ${seed}`).toEqual([1, Object.keys(routes).length]);
  }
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
