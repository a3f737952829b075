import { expect, onTestFinished, test, vi } from "vitest";
import { LinkReader, LinkWriter } from "../../src/mesh/lanes.js";
import { FRAME_BYTES_MAX, header, LINK_CHUNK_BYTES_MAX, Signal } from "../../src/mesh/wire.js";
import { NodeClock } from "../../src/platform/node/platform.js";
import { NodeNetwork } from "../../src/platform/node/network.js";
import { World } from "../sim/platform/index.js";
import { listenOn, routesTo, seeds, startNode } from "./links-fixture.js";

const MIB = 1 << 20;

async function pair(seed = 1) {
  const world = new World(seed);
  const a = await startNode(world, "a", { routes: routesTo("b") });
  const b = await startNode(world, "b");
  await world.advance(500);
  return { world, a, b };
}

const record = (tag: number, body: Buffer) => Buffer.concat([header(tag, body.length), body]);

function decode(pieces: Buffer[]) {
  const seen: string[] = [];
  const inbound = new LinkReader({
    onSignal: (tag, body) => seen.push(`signal ${tag} ${body.toString()}`),
    onFrame: (lane, tag, body) => seen.push(`${lane} ${tag} ${body.toString()}`),
    onConsumed() {},
  });
  for (const piece of pieces) inbound.push(piece);
  return seen;
}

test("input gives the same frames wherever it is split", () => {
  const bulk = record(9, Buffer.from("a long one"));
  const input = Buffer.concat([
    record(2, bulk.subarray(0, 3)),
    record(Signal.heartbeat, Buffer.alloc(0)),
    record(2, bulk.subarray(3, 8)),
    record(0, Buffer.concat([record(0, Buffer.from("vote")), record(1, Buffer.alloc(0))])),
    record(Signal.profile, Buffer.from("{}")),
    record(2, bulk.subarray(8)),
  ]);
  const expected = ["signal 16 ", "raft 0 vote", "raft 1 ", "signal 20 {}", "bulk 9 a long one"];
  for (let at = 0; at <= input.length; at++)
    expect(decode([input.subarray(0, at), input.subarray(at)])).toEqual(expected);
  expect(decode([...input].map((byte) => Buffer.of(byte)))).toEqual(expected);
});

test.each([
  ["an oversized chunk", header(0, LINK_CHUNK_BYTES_MAX + 1)],
  ["an oversized frame", record(0, header(0, FRAME_BYTES_MAX + 1))],
  ["an unknown signal", header(99, 0)],
  ["a profile that is not one", record(Signal.profile, Buffer.from("[]"))],
  ["credit for nothing", record(Signal.credit, Buffer.alloc(12, 1))],
  ["a request cut short", record(0, record(254, Buffer.of(1, 200)))],
])("%s ends the link, which is remade", async (_, bytes) => {
  const world = new World(1);
  const b = await startNode(world, "b");
  const a = await world.run(listenOn(world.machine("a").boot(), "a", { routes: routesTo("b") }));
  const connect = vi.spyOn(a.platform.network, "connect");
  a.mesh.start();
  await world.advance(100);
  (await connect.mock.results[0]!.value).write(bytes);
  await world.advance(500);
  expect(b.events).toEqual(["up a", "down a", "up a"]);
  expect(b.log.join()).toContain("malformed");
});

test("a handler that throws ends the link, and hears nothing more from it", async () => {
  const { world, a, b } = await pair();
  const handler = vi.fn(() => {
    throw new Error("unreadable");
  });
  b.mesh.receive("api", handler);
  for (const text of ["one", "two"]) a.mesh.send("b", "api", [Buffer.from(text)]);
  await world.advance(500);
  expect([handler.mock.calls.length, b.events]).toEqual([1, ["up a", "down a", "up a"]]);
});

test("frames of any size arrive whole, and in order within a lane", async () => {
  for (const seed of seeds(5)) {
    const { world, a, b } = await pair(seed);
    const source = world.random.bytes(MIB);
    const topics = ["raft", "messages"] as const;
    const sent = { raft: [] as Buffer[], messages: [] as Buffer[] };
    const got = { raft: [] as Buffer[], messages: [] as Buffer[] };
    for (const topic of topics) b.mesh.receive(topic, (_, bytes) => got[topic].push(bytes));
    for (let count = 0; count < 150; count++) {
      const topic = world.random.pick(topics);
      const parts = seeds(world.random.integer(0, 3)).map(() =>
        source.subarray(count, Math.floor(world.random.spread(1, MIB))),
      );
      sent[topic].push(Buffer.concat(parts));
      a.mesh.send("b", topic, parts);
      if (world.random.chance(0.2)) await world.advance(1);
    }
    await world.advance(3000);
    for (const topic of topics)
      expect(sent[topic].map((bytes, index) => got[topic][index]?.equals(bytes))).toEqual(
        got[topic].map(() => true),
      );
  }
});

test("Raft overtakes a bulk transfer, and a flood of Raft starves no lane", async () => {
  const { world, a, b } = await pair();
  const order: string[] = [];
  b.mesh.receive("raft", () => order.push("raft"));
  b.mesh.receive("api", () => order.push("core"));
  b.mesh.serve("copy", async (_, request) => (order.push("bulk"), Buffer.from(String(request.length))));
  const large = a.mesh.call("b", "copy", Buffer.alloc(80_000_000), "bulk", Infinity);
  await world.advance(5);
  a.mesh.send("b", "raft", [Buffer.of(1)]);
  await world.advance(10);
  expect(order.splice(0)).toEqual(["raft"]);
  expect(String(await world.run(large))).toBe("80000000");

  order.length = 0;
  for (let count = 0; count < 20; count++) a.mesh.send("b", "raft", [Buffer.alloc(MIB / 2)]);
  a.mesh.send("b", "api", [Buffer.of(1)]);
  await world.run(a.mesh.call("b", "copy", Buffer.of(1), "bulk", Infinity));
  expect(order.slice(0, 6)).toEqual(expect.arrayContaining(["core", "bulk"]));
});

/** Sends bulk frames for three seconds over a link with an endless buffer, and then a vote. */
async function transferOver({ megabytesPerSecond, delayMs, laterDelayMs = delayMs, widens = true }) {
  const world = new World(1);
  const platform = world.machine("a").boot();
  const ends = [0, 1].map((at) => {
    let freeAtMs = 0;
    const write = (bytes: Buffer) => {
      freeAtMs = Math.max(freeAtMs, world.nowMs) + bytes.length / megabytesPerSecond / 1000;
      const arrivalMs = freeAtMs + (world.nowMs < 100 ? delayMs : laterDelayMs);
      world.schedule(arrivalMs - world.nowMs, () => ends[1 - at]!.reader.push(bytes));
    };
    const writer = new LinkWriter({ pendingBytes: 0, write }, platform, widens, () => {});
    const arrivals = { raft: [] as number[], core: [], bulk: [] as number[] };
    const reader = new LinkReader({
      onSignal: (_, body) => writer.takeCredit(body),
      onFrame: (lane) => arrivals[lane].push(world.nowMs),
      onConsumed: (lane, bytes) => writer.giveCredit(lane, bytes),
    });
    return { writer, reader, arrivals };
  });
  const [{ writer }, { arrivals }] = ends;
  const page = Buffer.alloc(MIB);
  const fill = () => {
    while (!writer.congested("bulk")) writer.send("bulk", 0, [page]);
    writer.whenDrained("bulk", fill);
  };
  fill();
  await world.advance(3000);
  const [mebibytes, votedMs] = [arrivals.bulk.length, world.nowMs];
  writer.send("raft", 0, []);
  await world.advance(500);
  return { mebibytes, voteMs: arrivals.raft[0]! - votedMs };
}

test("delay on a link does not set the rate of a transfer", async () => {
  const near = await transferOver({ megabytesPerSecond: 100, delayMs: 0.1 });
  const far = await transferOver({ megabytesPerSecond: 100, delayMs: 10 });
  expect(far.mebibytes).toBeGreaterThan(0.9 * near.mebibytes);
  expect(far.voteMs).toBeLessThan(60);
});

test("nor does delay that begins later, as when the other node becomes busy", async () => {
  const link = { megabytesPerSecond: 100, delayMs: 0.1, laterDelayMs: 20 };
  const [narrow, adaptive] = [await transferOver({ ...link, widens: false }), await transferOver(link)];
  expect(adaptive.mebibytes).toBeGreaterThan(2 * narrow.mebibytes);
});

test("on a slow link, a vote waits little longer than behind the narrowest window", async () => {
  const link = { megabytesPerSecond: 10, delayMs: 1 };
  const [narrow, adaptive] = [await transferOver({ ...link, widens: false }), await transferOver(link)];
  expect(adaptive.voteMs).toBeLessThan(narrow.voteMs + 100);
});

test("what waits on lanes draws on the budget, and ends the link before it exhausts it", async () => {
  const world = new World(1);
  world.machine("a").budgetBytes = 32 * MIB;
  const a = await startNode(world, "a", { routes: routesTo("b") });
  await startNode(world, "b");
  await world.advance(500);
  const { budget } = a.platform;
  for (let count = 0; count < 100; count++) a.mesh.send("b", "messages", [Buffer.alloc(MIB)]);
  expect(Math.floor(budget.bytesOf("links") / MIB)).toBe(16);
  await world.advance(1);
  expect([a.events, budget.bytesOf("links")]).toEqual([["up b", "down b"], 0]);
});

test("a request or an answer that is too large for a frame fails its call, and the link stays up", async () => {
  const { world, a, b } = await pair();
  const huge = Buffer.allocUnsafe(FRAME_BYTES_MAX + 1);
  b.mesh.serve("huge", async () => huge);
  for (const request of [huge, Buffer.of(1)])
    expect(await world.run(a.mesh.call("b", "huge", request, "bulk", Infinity))).toBeUndefined();
  await world.advance(100);
  expect(a.events).toEqual(["up b"]);
});

test("a held core lane congests its sender and no other lane, until every hold is released", async () => {
  const { world, a, b } = await pair();
  const got = { messages: 0, raft: 0 };
  for (const topic of ["messages", "raft"] as const) b.mesh.receive(topic, () => got[topic]++);
  const [first, second] = [b.mesh.peers.get("a")!.holdCore(), b.mesh.peers.get("a")!.holdCore()];
  for (let count = 0; count < 10; count++) a.mesh.send("b", "messages", [Buffer.alloc(MIB)]);
  const peer = a.mesh.peers.get("b")!;
  const drained = vi.fn();
  peer.whenDrained("core", drained);
  first();
  first();
  await world.advance(3000);
  a.mesh.send("b", "raft", []);
  await world.advance(10);
  expect([got, peer.congested("core"), drained.mock.calls.length]).toEqual([
    { messages: 1, raft: 1 },
    true,
    0,
  ]);
  second();
  await world.advance(1000);
  expect([got.messages, peer.congested("core"), drained.mock.calls.length]).toEqual([10, false, 1]);
});

test("a lane past its limit ends the link, after the send returns", async () => {
  const { world, a } = await pair();
  const part = Buffer.alloc(MIB);
  for (let count = 0; count < 300; count++) a.mesh.send("b", "messages", [part]);
  const drained = vi.fn();
  a.mesh.peers.get("b")!.whenDrained("core", drained);
  expect(a.events).toEqual(["up b"]);
  await world.advance(1);
  expect([a.events, drained.mock.calls.length]).toEqual([["up b", "down b"], 1]);
});

test("a call that cannot be answered gives undefined", async () => {
  const { world, a, b } = await pair();
  b.mesh.serve("fail", () => Promise.reject(new Error("no")));
  b.mesh.serve("hang", () => new Promise(() => {}));
  const call = (to: string, method: string, timeoutMs = Infinity) =>
    a.mesh.call(to, method, Buffer.of(1), "core", timeoutMs);
  const failures = [call("nobody", "fail"), call("b", "unknown"), call("b", "fail"), call("b", "hang", 50)];
  expect(await world.run(Promise.all(failures), 100)).toEqual(failures.map(() => undefined));
  const hanging = call("b", "hang");
  world.machine("b").kill();
  expect(await world.run(hanging, 100)).toBeUndefined();
});

test("a change of profile reaches peers once", async () => {
  const { world, a, b } = await pair();
  const seen: boolean[] = [];
  b.mesh.watch({ onProfile: (peer) => seen.push(peer.profile.leaving) });
  a.mesh.announce({ leaving: true });
  await world.advance(1000);
  expect(seen).toEqual([true]);
});

test("nodes link, call and close over loopback sockets", async () => {
  const platform = {
    ...new World(1).machine("a").boot(),
    clock: new NodeClock(),
    network: new NodeNetwork(),
  };
  const options = {
    listen: { host: "127.0.0.1", port: 0 },
    authorization: { user: "u", password: "p", timeoutMs: 5000 },
  };
  const a = await listenOn(platform, "a", options);
  const b = await listenOn(platform, "b", { ...options, routes: [a.mesh.address] });
  const c = await listenOn(platform, "c", { ...options, routes: [a.mesh.address] });
  c.mesh.serve("echo", async (_, request) => request);
  for (const { mesh } of [a, b, c]) {
    onTestFinished(() => mesh.close());
    mesh.start();
  }
  await vi.waitFor(() => expect([a, b, c].map(({ mesh }) => mesh.peers.size)).toEqual([2, 2, 2]), 10_000);
  const request = Buffer.alloc(20 * MIB, "holdfast!");
  expect((await b.mesh.call("c", "echo", request, "bulk", Infinity))?.equals(request)).toBe(true);
  await c.mesh.close();
  await vi.waitFor(() => expect([...b.mesh.peers.keys()]).toEqual(["a"]), 10_000);
}, 30_000);

test("a few of the largest frames do not fill a lane, and many do", () => {
  const world = new World(1);
  world.machine("a").budgetBytes = 2 ** 40;
  const writer = new LinkWriter({ pendingBytes: Infinity }, world.machine("a").boot(), true, () => {});
  const frame = Buffer.allocUnsafe(64 * MIB);
  const framesHeldAfter = (count: number) => {
    for (let sent = 0; sent < count; sent++) writer.send("core", 0, [frame]);
    return Math.floor(writer.queuedBytes("core") / frame.length);
  };
  expect(framesHeldAfter(8)).toBe(8);
  expect(framesHeldAfter(100)).toBe(64);
});
