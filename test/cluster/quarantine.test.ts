import { expect, onTestFinished, test, vi } from "vitest";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { observe, type Surroundings } from "../../src/server/observe.js";
import { StreamReplica } from "../../src/streams/replica.js";
import { Rig } from "./repair-fixture.js";

test("a stream in memory that is quarantined as it is given replicas is not saved for them", () =>
  Rig.run(async (rig) => {
    await rig.create({ num_replicas: 1, storage: "memory" });
    await rig.publish(2);
    const saveTo = vi.spyOn(StreamReplica.prototype, "saveTo");
    onTestFinished(() => saveTo.mockRestore());
    const host = rig.leader()!;
    const { group } = rig.served(host)!.log;
    void rig.api("STREAM.UPDATE.S", { name: "S", num_replicas: 3, storage: "memory" }).catch(() => {});
    const isVolatile = () => host.server!.directory!.definitions("$G").get("S")!.volatile;
    while (isVolatile()) await rig.world.sleep(0.01);
    group.quarantine(new Error("a planted bug"));
    await rig.world.sleep(5000);
    expect(saveTo).not.toHaveBeenCalled();
  }));

test("a quarantined follower is shown as neither current nor catching up", () =>
  Rig.run(async (rig) => {
    await rig.create();
    await rig.publish(2);
    await rig.world.sleep(1000);
    const leader = rig.leader()!.server!;
    const follower = rig.hosts.find(({ server }) => server !== leader)!.server!;
    const { id } = follower.directory!.definitions("$G").get("S")!;
    follower.directory!.replicaOf(id)!.group.quarantine(new Error("a planted bug"));
    await rig.world.sleep(1000);
    const { replicas } = (await rig.api("STREAM.INFO.S")).cluster;
    expect(replicas.filter(({ current }) => !current)).toMatchObject([{ name: follower.name }]);
    const [stream] = observe(leader, DEFAULT_OPTIONS, {} as Surroundings).store!.streams();
    expect(stream!.followers().filter(({ offline }) => offline)).toMatchObject([{ name: follower.name }]);
  }));

test("a throw in saving a stream in memory for its new replicas quarantines it, and its node goes on", () =>
  Rig.run(async (rig) => {
    await rig.create({ num_replicas: 1, storage: "memory" });
    await rig.publish(2);
    const saveTo = vi.spyOn(StreamReplica.prototype, "saveTo").mockRejectedValue(new Error("a planted bug"));
    onTestFinished(() => saveTo.mockRestore());
    const host = rig.leader()!;
    const { server } = host;
    const { group } = rig.served(host)!.log;
    void rig.api("STREAM.UPDATE.S", { name: "S", num_replicas: 3, storage: "memory" }).catch(() => {});
    await rig.world.sleep(5000);
    expect([group.quarantineCause, host.server === server]).toEqual(["a planted bug", true]);
    expect(group.store.store.superblock.records(group.id).size).toBe(0);
  }));
