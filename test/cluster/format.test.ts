import { expect, test, vi } from "vitest";
import { ClusterNode } from "../../src/node/node.js";
import { SESSIONS_KIND } from "../../src/protocols/mqtt/sessions/kind.js";
import { FORMAT_VERSION } from "../../src/store/frames.js";
import { World } from "../sim/platform/index.js";
import { listenOn, peersOf, routesTo } from "./links-fixture.js";

/** A member that offers its peers this format, as a node of that release would. */
async function member(world: World, name: string, format: number) {
  const settings = { routes: routesTo("a", "b", "c"), profile: { format, clusterFormat: 1, storeId: "" } };
  const link = await world.run(listenOn(world.machine(name).boot(), name, settings));
  const { platform, logger, mesh } = link;
  const node = await world.run(
    ClusterNode.open({
      platform,
      logger,
      mesh,
      storeDir: "/data",
      memoryBytesMax: undefined,
      fileBytesMax: undefined,
      kinds: [SESSIONS_KIND],
      onFailure: (error) => expect.unreachable(error.message),
    }),
  );
  mesh.start();
  return { ...link, node, stop: () => world.run(node.close().then(() => mesh.close())) };
}

test("a cluster writes a new format only once every member has offered it, and never goes back", async () => {
  const world = new World(1);
  const [a, b] = [await member(world, "a", FORMAT_VERSION), await member(world, "b", FORMAT_VERSION)];
  const earlier = await member(world, "c", 1);
  await world.advance(10_000);
  expect(a.node.unhealthy()).toBeUndefined();
  await earlier.stop();
  await world.advance(10_000);
  expect([a.node.catalog.format, b.node.catalog.format]).toEqual([1, 1]);
  expect([...a.log, ...b.log].join()).toContain(
    "stays at store format 1 until these members are upgraded or removed: c",
  );

  const upgraded = await member(world, "c", FORMAT_VERSION);
  await world.advance(10_000);
  expect([a, b, upgraded].map(({ node }) => node.catalog.format)).toEqual(Array(3).fill(FORMAT_VERSION));
  expect([a, b, upgraded].flatMap(({ log }) => log).join()).toContain(
    `now writes store format ${FORMAT_VERSION}`,
  );

  const late = await member(world, "d", 1);
  await world.advance(10_000);
  expect(peersOf(late)).toEqual([]);
  expect(late.log.join()).toMatch(/reads up to format 1; upgrade that node/);

  for (const { stop } of [a, b, upgraded]) await stop();
  expect((await member(world, "a", FORMAT_VERSION)).node.catalog.format).toBe(FORMAT_VERSION);
});

test.each([
  [1, "putStream"],
  [FORMAT_VERSION, "putGroup"],
])("beside a member of format %i the catalog logs a new group as %s", async (format, command) => {
  const world = new World(1);
  const members = [
    await member(world, "a", FORMAT_VERSION),
    await member(world, "b", FORMAT_VERSION),
    await member(world, "c", format),
  ];
  await world.advance(10_000);
  const { node, mesh } = members.find((each) => each.node.catalog.isLedHere)!;
  const send = vi.spyOn(mesh, "send");
  const spec = { account: "A", replicas: 3 };
  await world.run(node.catalog.change((change) => change.create(SESSIONS_KIND, spec)));
  await world.advance(1000);

  const sent = Buffer.concat(send.mock.calls.flatMap(([, , parts]) => parts)).toString("latin1");
  expect(new Set(sent.match(/putStream|putGroup/g))).toEqual(new Set([command]));
  for (const each of members)
    expect(each.node.catalog.groups(SESSIONS_KIND).definitionOf(2)?.spec).toEqual(spec);
});
