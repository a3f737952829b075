import { expect, test } from "vitest";
import { tuningFor } from "../../src/store/tuning.js";
import { NatsClient, type Outgoing } from "../sim/client/nats-client.js";
import type { Host } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { Rig } from "./repair-fixture.js";

/** A message is to this budget about what one of 64 MiB is to the budget of a server with 2 GiB. */
const BUDGET_BYTES = 8 << 20;
const PAYLOAD_BYTES = 360 << 10;
const CLIENT_COUNT = 32;

const payloadOf = (number: number) => Buffer.alloc(PAYLOAD_BYTES, `${number} `);

/** Gives the story as many clients of one follower, and expects every link and the leader to outlast it. */
function withClients(story: (rig: Rig, clients: NatsClient[], leader: Host) => Promise<void>) {
  const world = new World(1);
  const rig = new Rig(world, {}, { ...tuningFor(2 ** 30, BUDGET_BYTES), journalFileBytes: 1 << 20 });
  for (const { machine } of rig.hosts) machine.budgetBytes = BUDGET_BYTES;
  return rig.run(async () => {
    await rig.create({ allow_direct: true });
    const [leader, follower] = rig.cast();
    const { network } = world.machine("many").boot();
    const clients: NatsClient[] = [];
    while (clients.length < CLIENT_COUNT)
      clients.push(await NatsClient.connect(network, follower.address, `inbox.${clients.length}`));
    await story(rig, clients, leader);
    expect(rig.hosts.flatMap(({ complaints }) => complaints)).toEqual([]);
    expect(rig.leader()).toBe(leader);
  });
}

async function answerTo(rig: Rig, client: NatsClient, subject: string, payload: Outgoing["payload"]) {
  return (await Promise.race([client.request({ subject, payload }), rig.world.sleep(20_000)]))?.payload;
}

test("large publishes that come to a follower together wait for its link, and are all answered", () =>
  withClients(async (rig, clients) => {
    const acks = await Promise.all(clients.map((client, at) => answerTo(rig, client, "S", payloadOf(at))));
    // The leader may be too busy for some, and says so.
    const sequences = acks
      .map((ack) => JSON.parse(ack?.toString() ?? "{}"))
      .flatMap(({ seq, error }) => (error?.err_code === 10167 ? [] : [seq]));
    expect(sequences.length).toBeGreaterThan(CLIENT_COUNT / 2);
    expect(sequences.toSorted((a, b) => a - b)).toEqual(sequences.map((_, at) => at + 1));
  }));

test.each([
  ["DIRECT.GET", (answer: Buffer) => answer],
  ["STREAM.MSG.GET", (answer: Buffer) => Buffer.from(JSON.parse(answer.toString()).message.data, "base64")],
])("large answers to %s that are asked for together take turns on the link", (verb, payloadIn) =>
  withClients(async (rig, clients, leader) => {
    await answerTo(rig, await rig.client(leader), "S", payloadOf(1));
    const answers = await Promise.all(
      clients.map((client) => answerTo(rig, client, `$JS.API.${verb}.S`, '{"seq":1}')),
    );
    expect(answers.map((answer) => answer && payloadIn(answer).equals(payloadOf(1)))).toEqual(
      clients.map(() => true),
    );
  }),
);
