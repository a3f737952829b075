import { expect, test } from "vitest";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import { STORE_FOLDER } from "../sim/host.js";
import { Fleet, numbers } from "./fleet.js";

const NEVER_STORED = 0x83;
const LARGE = "x".repeat(2000);
const ONE_REPLICA = { mqttReplicas: 1 };

const script = (name, size, play, options) => test(name, () => new Fleet(1, size, { options }).run(play));
const countIn = (fleet, name) => fleet.stream(name)?.state().messages;

async function publishFrom(fleet, host, payloads) {
  const publisher = await fleet.connected("publisher", host, { clean: true });
  await fleet.publishAll(publisher, "news", payloads);
  publisher.leave();
  await fleet.world.sleep(2000);
  return publisher;
}

/** Gives what puts the stopped server's store back as it is now. */
function copyStore({ machine: { disk } }) {
  const files = disk.list(STORE_FOLDER).map((path) => [path, disk.read(path)]);
  return () => {
    for (const path of disk.list(STORE_FOLDER)) disk.delete(path);
    for (const [path, bytes] of files) disk.write(path, bytes);
  };
}

async function replaceStore(fleet, host, replace) {
  await host.stop();
  replace();
  await host.start();
  await fleet.until("it is healthy", () => host.server.store.unhealthy() === undefined);
}

const wipe = ({ machine: { disk } }) => disk.list(STORE_FOLDER).forEach((path) => disk.delete(path));

script(
  "publishes reach their stream after the sessions' store is wiped, though they wait through a restart",
  3,
  async (fleet) => {
    await fleet.addStream("S", ["news"], { max_msgs: 5, discard: "new" });
    await publishFrom(fleet, fleet.hosts[0], numbers(5));
    const host = fleet.leader;
    await replaceStore(fleet, host, () => wipe(host));
    // While the stream has no leader, the sessions pass its position without ever hearing of it.
    const others = fleet.hosts.filter((other) => other !== host);
    const publisher = await fleet.connected("publisher", host);
    await fleet.world.sleep(3000);
    for (const other of others) await other.stop();
    await fleet.publishAll(publisher, "news", numbers(15).slice(5));
    await host.stop();
    await Promise.all(fleet.hosts.map((each) => each.start()));
    await fleet.until("all are healthy", () => fleet.hosts.every(({ server }) => !server.store.unhealthy()));
    await fleet.addStream("S", ["news"]);
    await fleet.until("the stream has them all", () => countIn(fleet, "S") >= 15);
    expect(await fleet.payloadsIn("S")).toEqual(numbers(15));
  },
  ONE_REPLICA,
);

script(
  "publishes reach their stream after the sessions' server starts from an old copy of its store",
  3,
  async (fleet) => {
    await fleet.addStream("S", ["news"]);
    await publishFrom(fleet, fleet.hosts[0], numbers(5));
    const host = fleet.leader;
    let restore;
    await replaceStore(fleet, host, () => (restore = copyStore(host)));
    await publishFrom(fleet, host, numbers(10).slice(5));
    await replaceStore(fleet, host, restore);
    await publishFrom(fleet, host, numbers(15).slice(10));
    expect(await fleet.payloadsIn("S")).toEqual(numbers(15));
  },
  ONE_REPLICA,
);

script(
  "publishes reach their stream after the journal loses the sessions' newest entries",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const { disk } = host.machine;
    await fleet.addStream("S", ["news"]);
    await publishFrom(fleet, host, numbers(5));
    await host.stop();
    Object.assign(host.tuning, { checkpointDelayMs: 30_000, checkpointJournalBytes: 2 ** 20 });
    await host.start();
    await publishFrom(fleet, host, numbers(10).slice(5));
    // This saves how far the stream has got, and leaves the sessions in the journal alone.
    await fleet.stream("S").log.group.checkpoint();
    host.kill();
    for (const path of disk.list(STORE_FOLDER)) if (path.endsWith(".journal")) disk.delete(path);
    await host.start();
    expect(host.complaints.join()).toContain("MQTT sessions of account '$G': damage in the journal");
    await publishFrom(fleet, host, numbers(15).slice(10));
    expect(countIn(fleet, "S")).toBe(15);
  },
);

script(
  "dead letters reach their stream after their own is wiped and the clocks are set back",
  3,
  async (fleet) => {
    await fleet.addStream("DEAD", ["dead"]);
    await fleet.addStream("JOBS", ["jobs"], { num_replicas: 1 });
    const host = fleet.hosts.find(({ server }) => server.directory.streams(GLOBAL_ACCOUNT_NAME).has("JOBS"));
    const die = async (payloads) => {
      const client = await fleet.natsClient(host);
      const config = {
        durable_name: "C",
        ack_policy: "explicit",
        metadata: { "holdfast.dead_letter": "dead" },
      };
      await fleet.until(
        "there is a consumer",
        async () =>
          !(await fleet.api(client, "CONSUMER.CREATE.JOBS.C", { stream_name: "JOBS", config })).error,
      );
      for (const payload of payloads) {
        await client.request({ subject: "jobs", payload });
        const { reply } = await new Promise((resolve) => {
          const inbox = client.newInbox();
          client.subscribe(inbox, resolve);
          client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.JOBS.C", payload: "1" }, inbox);
        });
        await client.request({ subject: reply, payload: "+TERM" });
      }
      await fleet.world.sleep(3000);
    };
    await die(["1", "2"]);
    await replaceStore(fleet, host, () => {
      wipe(host);
      for (const { machine } of fleet.hosts) machine.clockOffsetMs -= 3_600_000;
    });
    await die(["3", "4"]);
    expect(host.complaints.join()).toContain(
      "The dead letters of consumer '$G > JOBS > C' have lost their newest history",
    );
    await replaceStore(fleet, host, () => {});
    await die(["5"]);
    expect(await fleet.payloadsIn("DEAD")).toEqual(numbers(5));
  },
);

for (const [what, config] of [
  ["is above max_msg_size", { max_msg_size: 1000 }],
  ["is above max_bytes", { max_bytes: 1000 }],
  ["is above max_bytes and cannot displace anything", { max_bytes: 1000, discard: "new" }],
  [
    "is above max_bytes under its new subject",
    { max_bytes: 2100, subject_transform: { src: "news", dest: "n".repeat(50) } },
  ],
  ["is above its account's limit", { storage: "memory" }],
] as const)
  script(`a publish that ${what} is refused to all, and the next is stored`, 1, async (fleet) => {
    const [host] = fleet.hosts;
    await fleet.addStream("S", ["news"], config);
    fleet.limitAccount({ memory: 1000 });
    const subscriber = await fleet.connected("subscriber", host);
    await subscriber.subscribe("news", 1);
    const { refusals } = await publishFrom(fleet, host, ["one", LARGE, "two"]);
    expect(refusals).toEqual([NEVER_STORED]);
    expect([await fleet.payloadsIn("S"), subscriber.payloads]).toEqual(Array(2).fill(["one", "two"]));
    expect(host.server.sessionStats().limitsReached.stream).toBe(1);
  });

script("the largest publish that fits max_bytes is taken, and one byte more is not", 1, async (fleet) => {
  await fleet.addStream("S", ["news"], { max_bytes: 1000 });
  const payloads = numbers(40).map((number) => "x".repeat(920 + Number(number)));
  const { acknowledged } = await publishFrom(fleet, fleet.hosts[0], payloads);
  expect(fleet.stream("S").state()).toMatchObject({ lastSequence: acknowledged.length, bytes: 1000 });
});

for (const config of [{ sealed: true }, { allow_msg_counter: true }])
  script(`an MQTT 3.1.1 device gets no ack for a stream with ${JSON.stringify(config)}`, 1, async (fleet) => {
    await fleet.addStream("S", ["news"], config);
    const publisher = await fleet.connected("publisher", fleet.hosts[0], { version: 4 });
    publisher.publish("news", "x", 1);
    await fleet.until("it is closed", () => !publisher.ready);
    expect(publisher.acknowledged).toEqual([]);
  });

for (const change of [{ sealed: true }, { max_msgs: -1, max_msg_size: 100 }])
  script(
    `what was acknowledged is stored, though the stream then gets ${JSON.stringify(change)}`,
    3,
    async (fleet) => {
      const config = { name: "S", subjects: ["news"], num_replicas: 3, max_msgs: 1, discard: "new" };
      const client = await fleet.natsClient(fleet.hosts[1]);
      await fleet.api(client, "STREAM.CREATE.S", config);
      await publishFrom(fleet, fleet.hosts[0], ["one", LARGE, "two"]);
      await fleet.api(client, "STREAM.UPDATE.S", { ...config, ...change });
      expect(await fleet.payloadsIn("S")).toEqual(["one", LARGE, "two"]);
      expect((await publishFrom(fleet, fleet.hosts[2], [LARGE])).refusals).toEqual([NEVER_STORED]);
    },
  );

script("a waiting message that a lower max_bytes would have removed holds up no other", 1, async (fleet) => {
  const [host] = fleet.hosts;
  await fleet.addStream("S", ["news"], { max_msgs: 1, discard: "new" });
  await publishFrom(fleet, host, ["one", LARGE, "two"]);
  await fleet.addStream("S", ["news"], { max_bytes: 1000, discard: "new" });
  expect(await fleet.payloadsIn("S")).toEqual(["one", "two"]);
  expect(host.complaints).toEqual([
    expect.stringContaining("They wait"),
    expect.stringContaining("left out"),
  ]);
});

script(
  "a will waits for a stream whose outbox is full, and one that is too large holds up no other",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    await fleet.addStream("S", ["news"], { max_msgs: 1, discard: "new", max_bytes: 1000 });
    await publishFrom(fleet, host, ["one"]);
    await publishFrom(fleet, host, ["two"]);
    const watcher = await fleet.connected("watcher", host);
    await watcher.subscribe("news", 1);
    for (const payload of [LARGE, "will"]) {
      (await fleet.connected("doomed", host, { will: { topic: "news", payload, qos: 1 } })).drop();
      await fleet.world.sleep(500);
    }
    await fleet.addStream("S", ["news"], { max_bytes: 1000 });
    expect(await fleet.payloadsIn("S")).toEqual(["one", "two", "will"]);
    expect(watcher.payloads).toEqual([LARGE, "will"]);
  },
  { mqttQueuedMessagesMax: 1 },
);

script("a stream captures what is published as soon as its creation is answered", 3, async (fleet) => {
  await fleet.connected("first", fleet.hosts[0]);
  const group = fleet.leader.server.parts.sessions.groups.idOf(GLOBAL_ACCOUNT_NAME);
  const catalogLeader = fleet.hosts.find(
    ({ machine }) => machine.name === fleet.leader.server.store.cluster.leaderOf(1),
  );
  const [laggard, third] = fleet.hosts.filter((host) => host !== catalogLeader);
  if (fleet.leader !== laggard)
    await fleet.leader.server.store.cluster.stepDown(group, { preferred: laggard.machine.name });
  const [client, publisher] = [
    await fleet.natsClient(catalogLeader),
    await fleet.connected("publisher", third),
  ];
  // The sessions' leader hears nothing from the catalog's for a moment, which is too short to end their link.
  fleet.world.network.block(catalogLeader.machine.name, laggard.machine.name);
  fleet.world.schedule(700, () => fleet.world.network.heal());
  await fleet.api(client, "STREAM.CREATE.S", { name: "S", subjects: ["news"], num_replicas: 3 });
  await fleet.publishAll(publisher, "news", ["first"]);
  await fleet.world.sleep(3000);
  expect(await fleet.payloadsIn("S")).toEqual(["first"]);
});
