import { afterEach, expect, test, vi } from "vitest";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import { STREAM_KIND } from "../../src/streams/kind.js";
import { SimulatedDisk } from "../sim/platform/disk.js";
import type { Host } from "../sim/host.js";
import { Rig, TUNING, filesOf, storeOf, wipe } from "./repair-fixture.js";

afterEach(() => vi.restoreAllMocks());

const namesOf = (count: number) => Array.from({ length: count }, (_, at) => `S${at}`);
const ledBy = (host: Host) => host.server!.directory!.streams(GLOBAL_ACCOUNT_NAME);

async function createStreams(rig: Rig, count: number) {
  for (const name of namesOf(count)) await rig.create({}, name);
}

function untilLed(rig: Rig, count: number) {
  const ledCount = () => rig.running.reduce((sum, host) => sum + ledBy(host).size, 0);
  return rig.until("every stream led", () => ledCount() === count);
}

test("placing a stream looks at no other", () =>
  Rig.run(async (rig) => {
    const needs = vi.spyOn(STREAM_KIND, "needs");
    const callsFor = async (name: string) => {
      // The catalog's leader looks at every group after a member has changed, as each does in its first seconds.
      await rig.world.sleep(3000);
      needs.mockClear();
      await rig.create({}, name);
      await rig.world.sleep(100);
      return needs.mock.calls.length;
    };
    const firstCount = await callsFor("FIRST");
    await createStreams(rig, 30);
    expect(await callsFor("LAST")).toBe(firstCount);
  }));

test("new streams are led by the node that has come to lead least", () =>
  Rig.run(async (rig) => {
    await createStreams(rig, 9);
    expect(rig.hosts.map((host) => ledBy(host).size)).toEqual([3, 3, 3]);
    const away = rig.host("n2");
    away.kill();
    await untilLed(rig, 9);
    await rig.start(away);
    await rig.healthy();
    for (const name of ["A", "B", "C"]) await rig.create({}, name);
    expect([...ledBy(away).keys()]).toEqual(["A", "B", "C"]);
  }));

test("however many streams have no leader, a node asks for votes at a bounded rate, and all get one", () =>
  Rig.run(
    async (rig) => {
      await createStreams(rig, 60);
      for (const host of rig.hosts) host.kill();
      await rig.start(...rig.hosts);
      // No Raft message arrives, as when a peer is too busy to read them.
      let isDeaf = true;
      let askedCount = 0;
      for (const host of rig.hosts) {
        const { mesh } = storeOf(host).cluster!;
        const send = mesh.send.bind(mesh);
        mesh.send = (to, topic, parts) => {
          if (topic === "raft" && isDeaf) askedCount++;
          else send(to, topic, parts);
        };
      }
      await rig.world.sleep(3000);
      askedCount = 0;
      await rig.world.sleep(1000);
      // Each of three nodes asks two peers, for four ticks, four campaigns and the catalog's, in ten or eleven periods.
      expect(askedCount).toBeGreaterThan(0);
      expect(askedCount).toBeLessThanOrEqual(3 * 2 * (4 + 4 + 2) * 11);
      isDeaf = false;
      await untilLed(rig, 60);
    },
    {},
    { ...TUNING, groupsPerTick: 4 },
  ));

test("a node whose streams all lose their majority gives them up over many turns", () =>
  Rig.run(
    async (rig) => {
      await createStreams(rig, 12);
      const [left, ...others] = rig.hosts as [Host, Host, Host];
      const stoppedAtMs = new Set<number>();
      left.server!.directory!.watch({
        onDefinition() {},
        onStreamStaged() {},
        onStreamStarted() {},
        onStreamStopped: () => stoppedAtMs.add(rig.world.nowMs),
      });
      for (const host of others) host.kill();
      await untilLed(rig, 0);
      expect(stoppedAtMs.size).toBe(4);
    },
    {},
    { ...TUNING, turnMs: 0 },
  ));

test("a new leader takes up a stream's consumers a few in a turn, and is announced once it serves them all", () =>
  Rig.run(
    async (rig) => {
      await rig.create();
      for (const durable_name of namesOf(9)) {
        const config = { durable_name, ack_policy: "explicit" };
        await rig.api(`CONSUMER.CREATE.S.${durable_name}`, { stream_name: "S", config });
      }
      const [leader, ...followers] = rig.cast();
      const servedCounts: number[] = [];
      let servedWhenAnnounced = 0;
      for (const host of followers) {
        const { directory, parts } = host.server!;
        const servedCount = () => parts.jetstream!.serviceOf(rig.served(host)!)!.consumerNames().length;
        directory!.watch({
          onDefinition() {},
          onStreamStaged() {},
          onStreamStarted: () => servedCounts.push(servedCount()),
          onStreamStopped() {},
        });
        directory!.cluster!.watchLeaders((group) => {
          if (group === rig.served(host)?.id && directory!.cluster!.leaderOf(group) === host.machine.name)
            servedWhenAnnounced ||= servedCount();
        });
      }
      leader.kill();
      await rig.until("a leader announced", () => servedWhenAnnounced > 0);
      expect([servedCounts, servedWhenAnnounced]).toEqual([[2], 9]);
    },
    {},
    { ...TUNING, consumersPerTurn: 2 },
  ));

test("a wiped node reads its folder of streams only a few times for twenty of them", () =>
  Rig.run(async (rig) => {
    await createStreams(rig, 20);
    for (const name of namesOf(20)) await rig.request(name, "kept");
    const wiped = rig.host("n3");
    wiped.kill();
    wipe(wiped);
    const list = vi.spyOn(SimulatedDisk.prototype, "list");
    await rig.start(wiped);
    await rig.healthy();
    expect(filesOf(wiped, "streams")).toHaveLength(20);
    // A start reads it a few times, and the first install once more.
    expect(list.mock.calls.filter(([path]) => path.endsWith("/streams")).length).toBeLessThan(5);
  }));
