import { expect, test } from "vitest";
import { Fleet } from "./fleet.js";

const DAY_MS = 86_400_000;

test.each([DAY_MS, -DAY_MS])("a clock that is off by %i ms for one publish moves no expiry", (offsetMs) =>
  new Fleet(1, 1).run(async (fleet) => {
    const [host] = fleet.hosts;
    const properties = { sessionExpiryInterval: 60 };
    const [kept, lapsed] = [
      await fleet.connected("kept", host, { properties }),
      await fleet.connected("lapsed", host, { properties }),
    ];
    await kept.subscribe("t", 1);
    kept.drop();
    await fleet.world.sleep(200);
    const sender = await fleet.connected("sender", host);
    host.machine.clockOffsetMs = offsetMs;
    lapsed.drop();
    await fleet.publishAll(sender, "t", ["1"], { properties: { messageExpiryInterval: 30 } });
    await fleet.world.sleep(200);
    host.machine.clockOffsetMs = 0;

    await fleet.publishAll(sender, "t", ["2"]);
    await kept.connect("n1");
    await fleet.world.sleep(61_000);
    await lapsed.connect("n1");
    expect([kept.payloads, lapsed.sessionPresent]).toEqual([["1", "2"], false]);
  }),
);
