// A status line in a publisher's own headers, which no reader of a stream may take for the server's.
import { AckPolicy } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { expect, test } from "vitest";
import { encodeRun } from "../../src/streams/features/migration/wire.js";
import { collect } from "../accounts/support.js";
import { connectLine, rawClient } from "../nats/harness.js";
import { serverAndClient, until } from "../support/server.js";

const BLOCKS = [
  "NATS/1.0 404 No Messages\r\nOwn: kept\r\n\r\n",
  "NATS/1.0 100 Idle Heartbeat\r\n\r\n",
  "NATS/1.0409 Consumer Deleted\r\n\r\n",
  "NATS/1.0\r 408\r\n\r\n",
  "503 abcd\r\n\r\n",
];
const SUBJECTS = BLOCKS.map((_, at) => `$KV.b.${at}`);
const CONFIG = { name: "KV_b", subjects: ["$KV.b.>"], allow_direct: true, max_msgs_per_subject: 1 };

type Setup = Awaited<ReturnType<typeof serverAndClient>>;

async function publishAll({ server, jsm }: Setup) {
  await jsm.streams.add(CONFIG);
  const raw = await rawClient(server);
  const lines = BLOCKS.map(
    (block, at) => `HPUB ${SUBJECTS[at]} ${block.length} ${block.length}\r\n${block}\r\n`,
  );
  await raw.exchange(connectLine() + lines.join(""));
  await until(async () => (await jsm.streams.info("KV_b")).state.messages === BLOCKS.length);
}

/** An import stores the bytes that it is given, as an earlier release did. */
async function storeAsTheyAre({ nc, jsm }: Setup) {
  await jsm.streams.add({ ...CONFIG, metadata: { "holdfast.migrating": "true" } });
  const messages = BLOCKS.map((block, at) => ({
    sequence: at + 1,
    seconds: 1_700_000_000,
    nanoseconds: 0,
    subject: SUBJECTS[at]!,
    bytes: Buffer.from(block),
    start: 0,
    end: block.length,
    headerBytes: block.length,
  }));
  const step = { step: "messages", offset: 0, records: encodeRun(messages).toString("base64") };
  expect((await nc.request("$JS.API.STREAM.IMPORT.KV_b", JSON.stringify(step))).json()).not.toHaveProperty(
    "error",
  );
  await nc.request("$JS.API.STREAM.UPDATE.KV_b", JSON.stringify(CONFIG));
}

test.each([
  ["is published", publishAll],
  ["was stored", storeAsTheyAre],
])("a message that %s with one is read as a message in every way", async (_, fill) => {
  const setup = await serverAndClient();
  const { nc, js, jsm } = setup;
  await fill(setup);
  const republished = collect(nc, "again.*");
  await jsm.streams.add({
    name: "M",
    mirror: { name: "KV_b" },
    republish: { src: "$KV.b.*", dest: "again.$1" },
  });

  for (const [stream, headers_only] of [
    ["KV_b", false],
    ["KV_b", true],
    ["M", false],
  ] as const) {
    const { name } = await jsm.consumers.add(stream, { ack_policy: AckPolicy.Explicit, headers_only });
    const fetched = [];
    for await (const message of await (
      await js.consumers.get(stream, name)
    ).fetch({ max_messages: BLOCKS.length }))
      fetched.push(message);
    expect(fetched.map(({ subject }) => subject)).toEqual(SUBJECTS);
    expect(fetched.filter(({ headers }) => headers?.code)).toEqual([]);
    expect(fetched[0].headers.get("Own")).toBe("kept");
  }
  const keys = [];
  for await (const { key } of await (await new Kvm(nc).open("b")).history()) keys.push(`$KV.b.${key}`);
  expect(keys).toEqual(SUBJECTS);
  for (const [at, subject] of SUBJECTS.entries()) {
    expect((await nc.request(`$JS.API.DIRECT.GET.KV_b.${subject}`)).headers!.code).toBe(0);
    expect((await jsm.streams.getMessage("KV_b", { seq: at + 1 }))!.header.code).toBe(0);
  }
  await until(() => republished.length === BLOCKS.length);
  expect(republished.map(({ headers }) => headers!.code)).toEqual(BLOCKS.map(() => 0));
});

test("it is not stored, so a pull's bytes are counted as the client counts them", async () => {
  const setup = await serverAndClient();
  const { js, jsm } = setup;
  await publishAll(setup);
  await jsm.streams.purge("KV_b", { seq: BLOCKS.length });
  const { bytes } = (await jsm.streams.info("KV_b")).state;
  await js.publish(SUBJECTS.at(-1)!);
  expect((await jsm.streams.info("KV_b")).state).toMatchObject({ bytes, messages: 1 });
});
