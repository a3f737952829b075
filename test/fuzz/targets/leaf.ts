// What the other end of a leaf link sends, to the real front end whole and then in pieces, beside a second link that
// behaves. The first byte says which end dialled, who may log in, and whether a good handshake comes first.
import assert from "node:assert/strict";
import { Authenticator } from "../../../src/auth/authenticator.js";
import type { UserOptions } from "../../../src/config/access.js";
import { DEFAULT_OPTIONS, type Options } from "../../../src/config/options.js";
import { Sockets } from "../../../src/protocols/connection/socket.js";
import { LeafParser, LINE_BYTES_MAX } from "../../../src/protocols/leaf/parser.js";
import { Accounts } from "../../../src/routing/account.js";
import { innerEndpoint, type Message } from "../../../src/routing/message.js";
import { setUpAccounts } from "../../../src/server/access.js";
import { createLeafFrontEnd } from "../../../src/server/leaves.js";
import { remoteFor } from "../../sim/leaf-remote.js";
import { World } from "../../sim/platform/index.js";
import { ScriptedConnection, ScriptedNetwork } from "../scripted-connection.js";
import { cutAnywhere, recordingLogger } from "../target.js";

export const GUIDES = ["protocols/leaf/", "protocols/nats/", "routing/", "subject/", "auth/"];
export const WORDS = [
  "LMSG ",
  "HMSG ",
  "LS+ ",
  "LS- ",
  " + ",
  " | ",
  "INFO ",
  "CONNECT ",
  "PING\r\n",
  "PONG\r\n",
  "+OK",
  "-ERR ",
  "\r\n",
  "NATS/1.0",
  "Nats-Trace-Dest: ",
  "Nats-Trace-Only: true",
  "Nats-Schedule-Target: ",
  "$LDS.",
  "$SYS.",
  "$JS.API.",
  "$JS.ACK.S.C.1.1.1.1.0@",
  "$share/%20",
  "_R_.",
  "_GR_.a.b.",
  '"is_hub":true',
  '"isolate":true',
  '"lang":"go"',
  '"cluster":"bystander"',
  '"max_payload":1',
  '"ws_connect_urls":[]',
];

const [ACCEPTED, GUARDED, DIALLED, ENDS] = [0, 1, 2, 3];
const SERVER = { id: "ID", name: "name" };
const userOf = (name: string, permissions: UserOptions["permissions"]): UserOptions => ({
  name,
  password: "p",
  hasNkey: false,
  account: "$G",
  connectionTypes: undefined,
  permissions,
});
/** The payload's limit is small, so that short inputs pass it. */
const OPEN: Options = { ...DEFAULT_OPTIONS, maxPayloadBytes: 256, leafPort: 7422, jetstreamDomain: "here" };
const WITH_USERS: Options = {
  ...OPEN,
  users: [
    userOf("bystander", undefined),
    userOf("u", {
      publish: { deny: ["x.>"] },
      subscribe: { allow: ["a.>", "*", "b.* q"], deny: ["a.x"] },
      responses: { messagesMax: 1, expiresMs: 1000 },
    }),
  ],
};

const CONNECT = 'CONNECT {"name":"z","remote_account":"A","user":"u","pass":"p","deny_pub":["a.y"]}\r\n';
const GREETINGS =
  'INFO {"server_name":"z","info_on_connect":true,"nonce":"n","max_payload":64}\r\n' +
  'INFO {"connect_info":true,"import":{"deny":["x.>"]},"export":{"allow":["a.>","* q"]},"leafnode_urls":["y:1"]}\r\n';
const BYSTANDER = 'CONNECT {"name":"bystander","user":"bystander","pass":"p"}\r\nLS+ >\r\nLS+ > q 1\r\n';
const TRAFFIC = [
  "LS+ a.*\r\nLS+ > q 2\r\nLS+ $LDS.x\r\nLS+ $LDS.y\r\nLS- a.*\r\nLMSG a.b r 2\r\nhi\r\nPING\r\n",
  "HMSG a.b + r q s 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\nLMSG x.r | q 0\r\n\r\nLMSG i $JS.ACK.S.C.1.1.1.1.0@a 0\r\n\r\n",
  "ls+ t\nHMSG a 32 32\r\nNATS/1.0\r\nNats-Trace-Dest: t\r\n\r\n\r\nINFO {}\r\npong\r\n-ERR 'bye'\r\n",
];

const handshakeOf = (end: number): string => (end === DIALLED ? GREETINGS : CONNECT);

export function seeds(): Buffer[] {
  return [ACCEPTED, GUARDED, DIALLED].flatMap((end) => [
    Buffer.from(String.fromCharCode(end) + handshakeOf(end) + TRAFFIC[end]!),
    ...TRAFFIC.map((text) => Buffer.from(String.fromCharCode(ENDS + end) + text)),
  ]);
}

export async function fuzz(input: Buffer): Promise<void> {
  const mode = (input[0] ?? 0) % (2 * ENDS);
  const [end, bytes] = [mode % ENDS, Buffer.from(input.subarray(1))];
  const before = mode < ENDS ? [] : [Buffer.from(handshakeOf(end))];
  const whole = await effectsOf(end, [...before, bytes]);
  const inPieces = await effectsOf(end, [...before, ...cutAnywhere(bytes)]);
  assert.deepEqual(inPieces, whole, "it depends on how reads are cut");
  if (before.length > 0) assert(whole.includes("linked"), "a good handshake made no link");
  else if (end === GUARDED && !/"pass"|\\u/.test(bytes.toString("latin1")))
    assert(!whole.some((effect) => /^(linked|delivered)/.test(effect)), "a stranger was served");
}

async function effectsOf(end: number, reads: readonly Buffer[]): Promise<string[]> {
  const world = new World(1);
  const machine = world.machine("server");
  const booted = machine.boot();
  const [network, dialled] = [new ScriptedNetwork(booted.clock), new ScriptedConnection(booted.clock)];
  network.connect = () => Promise.resolve(dialled);
  const options = end === GUARDED ? WITH_USERS : OPEN;
  const [platform, logger, accounts] = [{ ...booted, network }, recordingLogger(), new Accounts()];
  setUpAccounts({ platform, options }, accounts, SERVER);
  const authenticator = new Authenticator(options, platform.random);
  const basis = { ...SERVER, accounts, authenticator, reloadable: [] };
  const frontEnd = createLeafFrontEnd({ platform, logger, options }, basis, new Sockets(platform), network);
  await frontEnd.listen({ host: "0.0.0.0", port: 7422 });

  const effects: string[] = [];
  const deliver = ({ subject, reply, bytes, start, end: last, headerBytes }: Message): boolean => {
    assert(start + headerBytes <= last && last <= bytes.length, "a message is malformed");
    effects.push(`delivered ${subject} ${reply} ${bytes.toString("latin1", start, last)}`);
    return true;
  };
  const { router } = accounts.global;
  const subscriptions = ["", "s"].map((queue) => ({
    subject: ">",
    queue,
    endpoint: innerEndpoint(),
    deliver,
  }));
  for (const subscription of subscriptions) router.subscribe(subscription);
  const bystander = network.arrive();
  bystander.say(Buffer.from(BYSTANDER));
  if (end === DIALLED) frontEnd.setRemotes([remoteFor(["hub"])]);
  await world.advance(1);
  frontEnd.watch((_, isUp) => isUp && effects.push("linked"));

  const peer = end === DIALLED ? dialled : network.arrive();
  for (const bytes of reads) peer.say(bytes);
  await world.advance(10);
  for (const subscription of subscriptions) router.unsubscribe(subscription);
  router.reply("a.last", Buffer.from("from here"));
  await world.advance(1);
  assert(!bystander.closed, "another link was closed");
  assert.equal(subjectsSentTo(bystander).at(-1), "a.last", "another link is no longer served");
  subjectsSentTo(peer);
  effects.push(...[peer, bystander].map(({ written }) => Buffer.concat(written).toString("latin1")));
  effects.push(peer.closed ? "closed" : "open");
  await world.run(frontEnd.close());
  await world.advance(1);

  assert.deepEqual(logger.errors, []);
  assert.equal(machine.budget!.usedBytes, 0, "memory outlived its link");
  assert.equal(machine.liveTimers, 0, "a timer outlived its link");
  return [...effects, ...logger.warnings];
}

/** Throws unless all that the connection was sent is well formed. */
function subjectsSentTo({ written }: ScriptedConnection): string[] {
  const subjects: string[] = [];
  const ignore = (): void => {};
  const operations = {
    onMessage: ({ subject }: Message) => void subjects.push(subject),
    onSkipped: (cause: string) => assert.fail(cause),
    onInfo: ignore,
    onConnect: ignore,
    onInterest: ignore,
    onPing: ignore,
    onPong: ignore,
    onError: ignore,
  };
  const limits = { lineBytesMax: LINE_BYTES_MAX, maxPayloadBytes: DEFAULT_OPTIONS.maxPayloadBytes };
  new LeafParser(operations, limits, undefined).feed(Buffer.concat(written));
  return subjects;
}
