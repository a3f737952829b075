import { describe, expect, test } from "vitest";
import { World } from "../sim/platform/index.js";
import { listenOn, type NodeOptions, peersOf, PORT, routesTo, seeds, startNode } from "./links-fixture.js";

async function trio(world: World, options: NodeOptions = { routes: routesTo("a", "b", "c") }) {
  const a = await startNode(world, "a", options);
  const b = await startNode(world, "b", options);
  const c = await startNode(world, "c", options);
  await world.advance(500);
  return { a, b, c };
}

const FULL = [
  ["b", "c"],
  ["a", "c"],
  ["a", "b"],
];
const matching = (log: string[], pattern: RegExp) => log.filter((line) => pattern.test(line));

describe("making links", () => {
  test("simultaneous dials leave one link for each pair, which never flaps", async () => {
    for (const seed of seeds(40)) {
      const world = new World(seed);
      world.network.delayMs = { min: 0.02, max: seed };
      const nodes = Object.values(await trio(world));
      await world.advance(5000);
      expect(nodes.map(peersOf)).toEqual(FULL);
      expect(nodes.map(({ events }) => events.length)).toEqual([2, 2, 2]);
    }
  });

  test("a linked mesh dials nothing and keeps one timer", async () => {
    const world = new World(1);
    const { a } = await trio(world);
    await world.advance(5000);
    let dials = 0;
    const connect = a.platform.network.connect.bind(a.platform.network);
    a.platform.network.connect = (address) => (dials++, connect(address));
    await world.advance(60_000);
    expect([dials, world.machine("a").liveTimers]).toEqual([0, 1]);
  });

  test("no link is made before the start", async () => {
    const world = new World(1);
    const a = await world.run(listenOn(world.machine("a").boot(), "a", { routes: routesTo("b") }));
    const b = await startNode(world, "b", { routes: routesTo("a") });
    await world.advance(3000);
    expect([a.events, b.events]).toEqual([[], []]);
    a.mesh.start();
    await world.advance(50);
    expect(peersOf(b)).toEqual(["a"]);
  });

  test("one seed leads to everyone, and the others keep in touch without it", async () => {
    const world = new World(1);
    const { a, b, c } = await trio(world, { routes: routesTo("a") });
    expect([a, b, c].map(peersOf)).toEqual(FULL);
    world.machine("a").kill();
    world.network.reset("b", "c");
    await world.advance(500);
    expect([b, c].map(peersOf)).toEqual([["c"], ["b"]]);
  });

  test("one name for all nodes is looked up until it gives them", async () => {
    const world = new World(1);
    world.network.names.set("all", []);
    const nodes = Object.values(await trio(world, { routes: routesTo("all") }));
    world.network.names.set("all", ["a", "b", "c"]);
    await world.advance(2500);
    expect(nodes.map(peersOf)).toEqual(FULL);
  });

  test("routes bring links back when the advertised address leads nowhere", async () => {
    const world = new World(1);
    const advertise = { host: "nowhere", port: 1 };
    const nodes = Object.values(await trio(world, { routes: routesTo("a", "b", "c"), advertise }));
    world.network.partition(["a"], ["b", "c"]);
    await world.advance(20_000);
    world.network.heal();
    await world.advance(3000);
    expect(nodes.map(peersOf)).toEqual(FULL);
  });

  test("a restarted node replaces its old link at once", async () => {
    const world = new World(1);
    const { a } = await trio(world);
    world.machine("b").powerCut();
    await startNode(world, "elsewhere", {
      serverName: "b",
      profile: { storeId: "store-b" },
      routes: routesTo("a"),
    });
    await world.advance(30);
    expect(a.events.slice(2)).toEqual(["down b", "up b"]);
  });

  test("links settle after any run of partitions, resets, pauses and restarts", async () => {
    for (const seed of seeds(30)) {
      const world = new World(seed);
      const { random, network } = world;
      const nodes = new Map(Object.entries(await trio(world)));
      const hosts = [...nodes.keys()];
      for (let step = 0; step < 25; step++) {
        const [one, other] = [random.pick(hosts), random.pick(hosts)];
        const fault = random.pick(["block", "heal", "reset", "pause", "restart"]);
        if (fault === "block") network.block(one, other);
        if (fault === "heal") network.heal();
        if (fault === "reset") network.reset(one, other);
        if (fault === "pause") world.machine(one).pause(random.integer(1, 3000));
        if (fault === "restart") nodes.set(one, await startNode(world, one, { routes: routesTo(...hosts) }));
        await world.advance(random.spread(0.1, 3000));
      }
      network.heal();
      await world.advance(7000);
      const settled = [...nodes.values()].map(({ events }) => events.length);
      await world.advance(5000);
      expect([...nodes.values()].map(peersOf), `seed ${seed}`).toEqual(FULL);
      expect([...nodes.values()].map(({ events }) => events.length)).toEqual(settled);
    }
  });

  test("a closed mesh delivers what was queued and leaves no timer", async () => {
    const world = new World(1);
    const { a, b } = await trio(world, { routes: routesTo("a", "b", "c", "absent") });
    const sizes: number[] = [];
    b.mesh.receive("api", (_, bytes) => sizes.push(bytes.length));
    a.mesh.send("b", "api", [Buffer.alloc(3_000_000)]);
    await world.run(a.mesh.close());
    expect([sizes, peersOf(b), world.machine("a").liveTimers]).toEqual([[3_000_000], ["c"], 0]);
  });
});

describe("the expected size", () => {
  test.each([
    ["no route", [], 3],
    ["a seed", ["b"], 3],
    ["itself as the seed", ["a"], 3],
    ["two others", ["b", "c"], 3],
    ["itself and two others", ["a", "b", "c"], 3],
    ["itself twice and four others", ["a", "localhost", "b", "c", "d", "e"], 5],
    ["four others", ["b", "c", "d", "e"], 5],
  ])("with %s", async (_, hosts, size) => {
    const world = new World(1);
    const { mesh } = await startNode(world, "a", { routes: routesTo(...hosts) });
    expect(mesh.expectedSize).toBeGreaterThanOrEqual(size);
    await world.advance(100);
    expect([mesh.expectedSize, mesh.peers.size]).toEqual([size, 0]);
  });

  test("a route to the advertised address is known at once, and a set size wins", async () => {
    const world = new World(1);
    const routes = routesTo("a", "b", "c");
    expect((await startNode(world, "a", { routes, advertise: routes[0] })).mesh.expectedSize).toBe(3);
    expect((await startNode(world, "b", { routes, size: 5 })).mesh.expectedSize).toBe(5);
  });
});

describe("refusals", () => {
  const authorization = { user: "route", password: "s3cret", timeoutMs: 2000 };
  const dialling = (password: string) => [{ host: "a", port: PORT, user: "route", password }];

  test.each<[string, NodeOptions, NodeOptions, RegExp]>([
    ["another cluster name", {}, { clusterName: "other" }, /cluster name/],
    [
      "another cluster id",
      { profile: { clusterId: "x" } },
      { profile: { clusterId: "y" } },
      /different clusters/,
    ],
    ["its own name", {}, { serverName: "a" }, /server_name "a"/],
    ["no password", { authorization }, {}, /password/],
    ["a wrong password", { authorization }, { authorization, routes: dialling("s3cret!") }, /password/],
    ["a listener that cannot prove itself", {}, { authorization }, /password/],
  ])("%s is refused, and both ends say why once", async (_, first, second, reason) => {
    const world = new World(1);
    const a = await startNode(world, "a", first);
    const b = await startNode(world, "b", { routes: routesTo("a"), ...second });
    await world.advance(20_000);
    for (const { events, log } of [a, b]) {
      expect(events).toEqual([]);
      expect(matching(log, reason)).toHaveLength(1);
      expect(log.join()).not.toContain("s3cret");
    }
  });

  test.each<NodeOptions>([{ authorization, routes: routesTo("a") }, { routes: dialling("s3cret") }])(
    "credentials come from the route or from the authorization (%#)",
    async (options) => {
      const world = new World(1);
      const a = await startNode(world, "a", { authorization });
      await startNode(world, "b", options);
      await world.advance(100);
      expect(peersOf(a)).toEqual(["b"]);
    },
  );

  test("a cluster id that comes to differ ends the link", async () => {
    const world = new World(1);
    const { a, b } = await trio(world);
    a.mesh.announce({ clusterId: "x" });
    b.mesh.announce({ clusterId: "y" });
    await world.advance(3000);
    expect([peersOf(a), peersOf(b)]).toEqual([["c"], ["c"]]);
    expect(a.log.join()).toMatch(/different clusters/);
  });

  test("a second node with a linked name is refused, and the first is undisturbed", async () => {
    const world = new World(1);
    const { a, c } = await trio(world);
    const twin = await startNode(world, "twin", { serverName: "b", routes: routesTo("a", "c") });
    await world.advance(10_000);
    expect([a.events.length, c.events.length, twin.events.length]).toEqual([2, 2, 0]);
    expect(twin.log.join()).toMatch(/server_name "b"/);
  });

  test("two nodes on copies of one store do not take turns", async () => {
    const world = new World(1);
    const { a } = await trio(world);
    await startNode(world, "twin", {
      serverName: "b",
      profile: { storeId: "store-b" },
      routes: routesTo("a"),
    });
    await world.advance(10_000);
    expect(a.events.slice(2)).toEqual(["down b", "up b"]);
    expect(a.log.join()).toMatch(/server_name "b"/);
  });

  test.each([
    ['INFO {"server_id":"N"}\r\n', /NATS protocol/],
    ["CONNECT {}\r\n", /NATS protocol/],
    ["GET / HTTP/1.1\r\n\r\n", /not a Holdfast node/],
    ["HOLDFAST\x09\r\n", /link version 9/],
    ["HOLDFAST\x01\r\n\x00\x7f\x7f\x7f\x7f", /hello is over/],
    ["HOLDFAST\x01\r\n\x00\x02\x00\x00\x00{}", /expected form/],
  ])("%j is closed each time and logged once", async (text, reason) => {
    const world = new World(1);
    const a = await startNode(world, "a");
    const { network } = world.machine("client").boot();
    for (let attempt = 0; attempt < 3; attempt++) {
      const connection = await world.run(network.connect({ host: "a", port: PORT }));
      connection.write(Buffer.from(text));
      await world.run(new Promise<void>((onClose) => connection.start({ onData() {}, onClose })), 100);
    }
    expect(a.log).toEqual([expect.stringMatching(reason)]);
  });

  test("a node links to a later release that says more of itself than it understands", async () => {
    const world = new World(1);
    const a = await startNode(world, "a");
    const laterProfile = { ready: true, linkVersionMax: 2 };
    a.mesh.announce(laterProfile);
    const b = await startNode(world, "b", { routes: routesTo("a") });
    await world.advance(5000);
    expect([peersOf(a), peersOf(b)]).toEqual([["b"], ["a"]]);
  });

  test("a connection that says nothing is closed at the deadline", async () => {
    const world = new World(1);
    await startNode(world, "a", { authorization: { ...authorization, timeoutMs: 700 } });
    const connection = await world.run(
      world.machine("client").boot().network.connect({ host: "a", port: PORT }),
    );
    await world.run(new Promise<void>((onClose) => connection.start({ onData() {}, onClose })));
    expect(Math.round(world.nowMs / 100)).toBe(7);
  });
});

describe("liveness", () => {
  test("a killed peer is down at once, and a silent one after about a second", async () => {
    const world = new World(1);
    const { a } = await trio(world);
    world.machine("b").kill();
    world.machine("c").powerCut();
    await world.advance(10);
    expect(peersOf(a)).toEqual(["c"]);
    await world.advance(500);
    expect(peersOf(a)).toEqual(["c"]);
    await world.advance(900);
    expect(peersOf(a)).toEqual([]);
  });

  test("silence one way ends the link at both ends", async () => {
    const world = new World(1);
    const { a, b } = await trio(world);
    world.network.block("a", "b");
    await world.advance(1500);
    expect([peersOf(a), peersOf(b)]).toEqual([["c"], ["c"]]);
  });

  test("a stall of the whole machine, or a short one of a peer, ends no link", async () => {
    for (const seed of seeds(10)) {
      const world = new World(seed);
      const nodes = Object.values(await trio(world));
      for (const host of ["a", "b", "c"]) world.machine(host).pause(5000 + world.random.integer(0, 200));
      await world.advance(6000 + world.random.integer(0, 250));
      world.machine("a").pause(800);
      await world.advance(3000);
      expect(nodes.map(({ events }) => events.length)).toEqual([2, 2, 2]);
    }
  });
});
