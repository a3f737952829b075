// What another node sends, to a real mesh with forwarding, whole and then in pieces. The first byte says where the
// input goes: it is the whole handshake, or follows a good one as a link's bytes or as one frame of a topic.
import assert from "node:assert/strict";
import { LinkMesh } from "../../../src/mesh/link-mesh.js";
import { type Profile, type Topic, TOPICS } from "../../../src/mesh/mesh.js";
import { header, LANES, PREAMBLE, REQUEST_TAG, Signal, toJson } from "../../../src/mesh/wire.js";
import { DEFAULT_OPTIONS } from "../../../src/config/options.js";
import { decodeMessage, encodeMembership, encodeMessage, MalformedError } from "../../../src/raft/codec.js";
import { Accounts } from "../../../src/routing/account.js";
import { Forwarding } from "../../../src/routing/forwarding/forwarding.js";
import { MessageWriter, writeInterest, writeResume } from "../../../src/routing/forwarding/wire.js";
import type { Message } from "../../../src/routing/message.js";
import { setUpAccounts } from "../../../src/server/access.js";
import { ByteWriter } from "../../../src/support/bytes.js";
import { World } from "../../sim/platform/index.js";
import { ScriptedNetwork } from "../scripted-connection.js";
import { cutAnywhere, recordingLogger } from "../target.js";

export const GUIDES = ["cluster/links/", "raft/", "routing/", "subject/", "support/bytes"];
export const WORDS = ["\x02$G", "null", '"willing"', "NATS/1.0\r\n", "Nats-Trace-Dest: t\r\n", "\r\n"];

const [HANDSHAKE, GUARDED_HANDSHAKE, LINK, INTEREST, RAFT, MODES] = [0, 1, 2, 3, 5, 6];
/** It costs that message, and not the link. */
const UNREADABLE_TRACE = /^Could not deliver .*: (SyntaxError|ZodError)/s;
const address = { host: "0.0.0.0", port: 6222 };
const profile: Profile = {
  clientUrls: [],
  tags: [],
  clusterId: "c",
  storeId: "s",
  jetstream: true,
  ready: true,
  leaving: false,
  stalled: false,
  format: 2,
  clusterFormat: 2,
  full: false,
};
const record = (tag: number, body: Buffer): Buffer => Buffer.concat([header(tag, body.length), body]);
const HELLO = Buffer.concat([
  PREAMBLE,
  record(0, toJson({ bootId: "b", challenge: "c" })),
  record(0, toJson({ name: "z", clusterName: "c", address, profile, proof: "" })),
  record(0, toJson("willing")),
]);

function frame(topic: Topic, body: Buffer): Buffer {
  const tag = TOPICS.findIndex(({ name }) => name === topic);
  return record(LANES.indexOf(TOPICS[tag]!.lane), record(tag, body));
}

export function seeds(): Buffer[] {
  const [interest, messages] = [new ByteWriter(), new ByteWriter()];
  writeInterest(interest, {
    account: "$G",
    subject: "a.*",
    queue: "q",
    shared: false,
    elected: false,
    weight: 2,
  });
  writeInterest(interest, {
    account: "$G",
    subject: ">",
    queue: "",
    shared: true,
    elected: false,
    weight: 1,
  });
  const bytes = Buffer.from("NATS/1.0\r\nNats-Trace-Dest: t\r\n\r\nhi");
  const message = {
    subject: "a.b",
    reply: "r",
    bytes,
    start: 0,
    end: 34,
    headerBytes: 32,
    origin: undefined,
  };
  const share = { shared: true, leaves: true, queues: [{ shared: false, queue: "q" }] };
  for (const trace of [undefined, '{"account":"$G","destination":"t","only":false,"hop":"1"}'])
    new MessageWriter(true).write(messages, "$G", "a.b", message, share, trace);
  const data = encodeMembership({ voters: ["a"], learners: ["z"] });
  const appendParts = encodeMessage({
    kind: "append",
    from: "z",
    to: "a",
    term: 2,
    sequence: 1,
    commitIndex: 1,
    cure: null,
    previous: { index: 1, term: 1 },
    entries: [{ index: 2, term: 2, kind: "membership", data }],
  });
  const append = Buffer.concat(appendParts);
  const link = [
    record(Signal.profile, toJson({ ...profile, full: true })),
    record(Signal.members, toJson([{ name: "y", address }])),
    record(Signal.credit, Buffer.alloc(12)),
    record(2, record(REQUEST_TAG, new ByteWriter().count(1).text("echo").view())),
    frame("resume", writeResume({ routeId: 1, next: 0, sentEnd: 0, lateEnd: 1 })),
    frame("flow", new ByteWriter().byte(0).count(4096).byte(1).text("a  $G").byte(2).text("a  $G").view()),
    frame("messages", messages.view()),
    record(Signal.suspend, Buffer.alloc(0)),
  ];
  const inputs = [HELLO, HELLO, Buffer.concat(link), interest.view(), messages.view(), append];
  return inputs.map((input, mode) => Buffer.concat([Buffer.of(mode), input]));
}

export async function fuzz(input: Buffer): Promise<void> {
  const [mode, body] = [(input[0] ?? 0) % MODES, Buffer.from(input.subarray(1))];
  if (mode === RAFT) return checkRaft(body);
  const framed = mode === LINK ? body : frame(mode === INTEREST ? "interest" : "messages", body);
  const isHandshake = mode === HANDSHAKE || mode === GUARDED_HANDSHAKE;
  const reads = (cut: (bytes: Buffer) => Buffer[]): Buffer[] =>
    isHandshake ? cut(body) : [HELLO, ...cut(framed)];
  const guarded = mode === GUARDED_HANDSHAKE;
  const whole = await effectsOf(
    reads((bytes) => [bytes]),
    guarded,
  );
  assert.deepEqual(await effectsOf(reads(cutAnywhere), guarded), whole, "it depends on how reads are cut");
  if (guarded) assert(!whole.includes("linked"), "a node without the password was linked");
  else if (!isHandshake) assert(whole.includes("linked"), "a good handshake made no link");
}

function checkRaft(bytes: Buffer): void {
  try {
    const message = decodeMessage(bytes, "z", "a");
    assert.deepEqual(decodeMessage(Buffer.concat(encodeMessage(message)), "z", "a"), message);
  } catch (error) {
    if (!(error instanceof MalformedError)) throw error;
  }
}

async function effectsOf(reads: readonly Buffer[], guarded: boolean): Promise<string[]> {
  const world = new World(1);
  const machine = world.machine("a");
  const booted = machine.boot();
  const network = new ScriptedNetwork(booted.clock);
  const [platform, logger, accounts] = [{ ...booted, network }, recordingLogger(), new Accounts()];
  setUpAccounts({ platform, options: DEFAULT_OPTIONS }, accounts, { id: "ID", name: "a" });
  const authorization = guarded ? { user: "u", password: "p", timeoutMs: 2000 } : undefined;
  const place = { listen: address, advertise: undefined, routes: [], size: undefined };
  const settings = { serverName: "a", clusterName: "c", authorization, ...place };
  const mesh = await LinkMesh.listen({ platform, logger, settings, profile });
  const forwarding = new Forwarding({ platform, logger, accounts, mesh, maxPendingBytes: 2 ** 26 });

  const effects: string[] = [];
  const deliver = ({ subject, reply, bytes, start, end, headerBytes }: Message): boolean => {
    assert(start + headerBytes <= end && end <= bytes.length, "a message is malformed");
    effects.push(`${subject} ${reply} ${bytes.toString("latin1", start, end)}`);
    return true;
  };
  const endpoint = { congested: false, whenDrained() {}, holdReads: () => () => {} };
  for (const queue of ["", "q"]) accounts.global.router.subscribe({ subject: ">", queue, endpoint, deliver });
  mesh.watch({ onPeerUp: () => void effects.push("linked") });
  mesh.serve("echo", (_, request) => Promise.resolve(request));
  mesh.start();

  const peer = network.arrive();
  for (const bytes of reads) peer.say(bytes);
  await world.advance(10);
  effects.push(peer.closed ? "closed" : "open");
  forwarding.close();
  await world.run(mesh.close());
  await world.advance(1);

  for (const line of logger.errors) assert.match(line, UNREADABLE_TRACE);
  assert.equal(machine.liveTimers, 0, "a timer outlived the mesh");
  return [...effects, ...logger.warnings];
}
