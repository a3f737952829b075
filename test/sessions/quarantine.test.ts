import { expect, onTestFinished, test, vi } from "vitest";
import { SessionsLeader } from "../../src/protocols/mqtt/sessions/replica.js";
import { ServedSessions } from "../../src/protocols/mqtt/sessions/served.js";
import { Fleet, numbers } from "./fleet.js";

const SERVER_UNAVAILABLE = { 4: 3, 5: 0x88 };
const CAUSE = /quarantined: the command 'fromALaterRelease' is not one that this release knows/;

const leaderOn = (host) => [...host.server.parts.sessions.served.values()][0].leader;

async function expectRefusals(fleet) {
  for (const { machine } of fleet.hosts) {
    for (const version of [4, 5]) {
      const device = fleet.device("late", { version });
      expect(await device.connect(machine.name)).toBe(false);
      expect(device.closedFor).toBe(SERVER_UNAVAILABLE[version]);
      if (version === 5) expect(device.reasonString).toMatch(CAUSE);
    }
  }
}

async function expectStreamServes(fleet) {
  const client = await fleet.natsClient(fleet.hosts.at(-1));
  const { payload } = await client.request({ subject: "s", payload: "x" });
  expect(JSON.parse(payload)).toMatchObject({ stream: "S", seq: expect.any(Number) });
}

test.each([
  [1, 1],
  [3, 3],
  [3, 1],
])(
  "on %i servers, with %i replicas quarantined, devices are refused with the cause and streams serve",
  (size, replicas) =>
    new Fleet(1, size, { options: { mqttReplicas: replicas } }).run(async (fleet) => {
      fleet.cluster.plantsThrows = true;
      await fleet.addStream("S", ["s"]);
      const devices = await Promise.all(fleet.hosts.map((host, at) => fleet.connected(`early${at}`, host)));
      const leader = fleet.leader;
      leaderOn(leader).command({ kind: "fromALaterRelease" });
      await fleet.world.sleep(5000);
      for (const { ready, reasonString } of devices)
        expect([ready, reasonString]).toEqual([false, expect.stringMatching(CAUSE)]);
      await expectRefusals(fleet);
      await expectStreamServes(fleet);

      leader.kill();
      await leader.start();
      await fleet.world.sleep(10_000);
      await expectRefusals(fleet);
      await expectStreamServes(fleet);
    }),
);

test("devices stay connected while only one replica of three is quarantined", () =>
  new Fleet(1, 3).run(async (fleet) => {
    fleet.cluster.plantsThrows = true;
    await fleet.connected("first", fleet.hosts[0]);
    const host = fleet.leader;
    const device = await fleet.connected("device", host);
    await device.subscribe("t", 2);
    leaderOn(host).group.quarantine(new Error("a bug on one server"));
    await fleet.publishAll(device, "t", numbers(5));
    await fleet.until("all is delivered", () => device.payloads.length === 5);
    expect(await fleet.device("late").connect(host.machine.name)).toBe(true);
  }));

function fail(): never {
  throw new TypeError("a planted bug");
}

function plant(owner, method) {
  const spy = vi.spyOn(owner, method).mockImplementation(fail);
  onTestFinished(() => spy.mockRestore());
}

test.each([
  [
    "following a new stream",
    async (fleet) => {
      plant(SessionsLeader.prototype, "command");
      await fleet.addStream("T", ["t"]);
    },
  ],
  [
    "following an account's limits",
    (fleet) => {
      plant(SessionsLeader.prototype, "command");
      fleet.limitAccount({ file: 1e9 });
    },
  ],
  [
    "a greeting",
    (fleet) => {
      plant(ServedSessions.prototype, "greet");
      fleet.leader.server.parts.sessions.setSettings({ changed: true });
    },
  ],
  [
    "writing a command",
    (fleet) => expect(() => leaderOn(fleet.leader).command({ kind: "tick", toJSON: fail })).toThrow(),
  ],
])("a throw in %s costs the sessions and no stream", (_, provoke) =>
  new Fleet(1, 1).run(async (fleet) => {
    fleet.cluster.plantsThrows = true;
    await fleet.addStream("S", ["s"]);
    const device = await fleet.connected("device", fleet.hosts[0]);
    await Promise.resolve(provoke(fleet));
    await fleet.world.sleep(1000);
    expect(device.reasonString).toContain("quarantined: a planted bug");
    await expectStreamServes(fleet);
  }),
);

test("a throw as the sessions begin to be served does not fail a start", () =>
  new Fleet(1, 1).run(async (fleet) => {
    fleet.cluster.plantsThrows = true;
    await fleet.addStream("S", ["s"]);
    await fleet.connected("device", fleet.hosts[0]);
    fleet.hosts[0].kill();
    plant(ServedSessions.prototype, "unlink");
    await fleet.hosts[0].start();
    await fleet.world.sleep(1000);
    expect(fleet.hosts[0].server.parts.sessions.faultOf("$G")).toContain("a planted bug");
    await expectStreamServes(fleet);
  }));

test("a throw in taking a device's publish is the stream's fault and not the sessions'", () =>
  new Fleet(1, 1).run(async (fleet) => {
    fleet.cluster.plantsThrows = true;
    await fleet.addStream("S", ["s"]);
    const device = await fleet.connected("device", fleet.hosts[0]);
    const { log } = fleet.stream("S");
    plant(log, "sendEach");
    await fleet.publishAll(device, "s", ["1"]);
    await fleet.world.sleep(1000);
    expect([log.group.quarantineCause, device.ready]).toEqual(["a planted bug", true]);
  }));

test("a throw in looking for sessions to evict is logged, and stops nothing", () =>
  new Fleet(1, 1).run(async (fleet) => {
    fleet.cluster.plantsThrows = true;
    await fleet.addStream("S", ["s"]);
    await fleet.absent("absent", "t");
    const device = await fleet.connected("device", fleet.hosts[0]);
    await fleet.publishAll(device, "t", numbers(2));
    plant(fleet.hosts[0].server.parts.sessions.groups, "definitionOf");
    await expectStreamServes(fleet);
    await fleet.world.sleep(1000);
    vi.restoreAllMocks();
    expect(fleet.hosts[0].complaints.join()).toMatch(/to evict failed.*a planted bug/);
    await expectStreamServes(fleet);
    expect(device.ready).toBe(true);
  }));
