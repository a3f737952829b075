import { expect, onTestFinished, test, vi } from "vitest";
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
