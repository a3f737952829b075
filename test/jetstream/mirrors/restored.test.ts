import { expect, test } from "vitest";
import { backUp, restore } from "../../sim/client/backup.js";
import { withOrigin } from "./harness.js";

const FROM_S = { sources: [{ name: "S" }] };

test.each(["workqueue", "interest"])(
  "a %s stream and its source go on where they were when both are restored",
  async (retention) => {
    const t = await withOrigin({ retention });
    const { bench } = t;
    await t.add("T", { ...FROM_S, max_msgs: 1, discard: "new" });
    await t.info("T");
    await t.publishAll("S.1", "S.2", "S.3");
    await t.info("T");
    const backups = [];
    for (const name of ["S", "T"]) backups.push(await bench.run(backUp(bench.client, name)));
    for (const name of ["S", "T"]) await t.api(`STREAM.DELETE.${name}`);

    for (const backup of backups) {
      expect(await bench.run(restore(bench.client, backup))).toHaveProperty("messages");
      await bench.world.advance(3000);
    }
    await t.update("T", FROM_S);
    expect([await t.bodies("T"), await t.bodies("S")]).toEqual([["S.1", "S.2", "S.3"], []]);
    await t.api("STREAM.DELETE.T");
    expect((await t.info("S")).state.consumer_count).toBe(0);
  },
);
