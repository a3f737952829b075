// A client's bytes, sent to the real front end whole and then in pieces. The first byte chooses who may log in.
import assert from "node:assert/strict";
import { Authenticator } from "../../../src/auth/authenticator.js";
import type { UserOptions } from "../../../src/config/access.js";
import { DEFAULT_OPTIONS, type Options } from "../../../src/config/options.js";
import { NatsFrontEnd } from "../../../src/protocols/nats/front-end.js";
import { Accounts } from "../../../src/routing/account.js";
import { setUpAccounts } from "../../../src/server/access.js";
import { natsSettings } from "../../../src/server/client-ports.js";
import { World } from "../../sim/platform/index.js";
import { ScriptedNetwork } from "../scripted-connection.js";
import { cutAnywhere, recordingLogger } from "../target.js";
import { Sockets } from "../../../src/protocols/connection/socket.js";

export const GUIDES = ["nats/", "routing/", "subject/", "auth/"];
export const WORDS = [
  "CONNECT ",
  "PUB ",
  "HPUB ",
  "SUB ",
  "UNSUB ",
  "PING\r\n",
  "PONG\r\n",
  "INFO ",
  "+OK",
  "-ERR ",
  "\r\n",
  "NATS/1.0",
  "Nats-Trace-Dest: ",
  "Nats-Trace-Only: true",
  "traceparent: ",
  "$SYS.",
  "$JS.ACK.",
  "_R_.",
  '"echo":false',
  '"pedantic":true',
  '"verbose":true',
  '"protocol":1',
  '"nkey":"U"',
  '"auth_token":"t"',
];

const SERVER = { id: "ID", name: "name" };
const user: UserOptions = {
  name: "u",
  password: "p",
  hasNkey: false,
  account: "$G",
  connectionTypes: undefined,
  permissions: {
    publish: { deny: ["x.>"] },
    subscribe: { allow: ["a.>", "*", "b.* q"], deny: ["a.x"] },
    responses: { messagesMax: 1, expiresMs: 1000 },
  },
};
/** Small, so that short inputs pass them. */
const OPEN = { ...DEFAULT_OPTIONS, maxPayloadBytes: 256, maxControlLineBytes: 160, maxSubscriptions: 8 };
const SETUPS: readonly Options[] = [OPEN, { ...OPEN, users: [user] }];

export function seeds(): Buffer[] {
  const connect = 'CONNECT {"headers":true,"no_responders":true,"user":"u","pass":"p"}\r\n';
  return [
    `0${connect}SUB a.* 1\r\nSUB > q 2\r\nUNSUB 1 2\r\nPUB a.b r 2\r\nhi\r\nPING\r\n`,
    `1${connect}SUB a.> 1\r\nHPUB a.b x.r 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\nPUB x.r 0\r\n\r\n`,
    `0${connect}SUB * 1\r\nHPUB a 32 32\r\nNATS/1.0\r\nNats-Trace-Dest: t\r\n\r\n\r\nPUB n.o r 0\r\n\r\n`,
    "0sub a 1\npub a 1\r\nx\r\npong\r\n-ERR 'bye'\r\n",
  ].map((text) => Buffer.from(text));
}

export async function fuzz(input: Buffer): Promise<void> {
  if (input.length < 2) return;
  const options = SETUPS[input[0]! % SETUPS.length]!;
  const bytes = input.subarray(1);
  const whole = await answerTo([Buffer.from(bytes)], options);
  assert.equal(await answerTo(cutAnywhere(bytes), options), whole, "the answer depends on how reads are cut");
  if (options !== OPEN && !/"pass"|\\u/i.test(bytes.toString("latin1")))
    assert.match(whole, /^INFO .*\r\n(-ERR .*\r\n)?(<closed>)?$/, "a stranger was served");
}

async function answerTo(reads: readonly Buffer[], options: Options): Promise<string> {
  const world = new World(1);
  const machine = world.machine("server");
  const booted = machine.boot();
  const network = new ScriptedNetwork(booted.clock);
  const platform = { ...booted, network };
  const [logger, accounts] = [recordingLogger(), new Accounts()];
  setUpAccounts({ platform, options }, accounts, SERVER);
  const authenticator = new Authenticator(options, platform.random);
  const settings = natsSettings(options, SERVER);
  const frontEnd = await NatsFrontEnd.listen({
    platform,
    logger,
    accounts,
    authenticator,
    sockets: new Sockets(platform),
    settings,
  });

  const client = network.arrive();
  for (const bytes of reads) client.say(bytes);
  await world.advance(10);
  const answer = Buffer.concat(client.written).toString("latin1") + (client.closed ? "<closed>" : "");
  await world.run(frontEnd.close());
  await world.advance(1);

  assert.deepEqual(logger.errors, []);
  assert.equal(frontEnd.stats().subscriptions, 0, "a subscription outlived its client");
  assert.equal(machine.liveTimers, 0, "a timer outlived its client");
  return answer;
}
