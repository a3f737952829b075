/**
 * How two nodes learn who the other is.
 *
 * 1. Each sends a greeting, with a challenge.
 * 2. The dialler sends its hello, with proof that it knows the password. The password itself is never sent.
 * 3. The other checks the proof, and only then sends its own hello and proof.
 *
 * Whether the connection then becomes their link is settled in connector.ts.
 */
import { createHmac, timingSafeEqual } from "node:crypto";
import { z } from "zod";
import type { Clock, Timer } from "../platform/clock.js";
import type { Address, Connection, ConnectionHandler } from "../platform/network.js";
import type { Random } from "../platform/random.js";
import { describeError } from "../support/errors.js";
import type { ClusterSettings, Profile } from "./mesh.js";
import {
  addressSchema,
  fromJson,
  header,
  HEADER_BYTES,
  LINK_VERSION,
  MAGIC,
  NO_BYTES,
  PREAMBLE,
  profileSchema,
  toJson,
} from "./wire.js";

const MESSAGE_BYTES_MAX = 32 * 1024;
const REASON_LENGTH_MAX = 500;
const MESSAGE_TAG = 0;
const REFUSAL_TAG = 1;

/** Why no link is made, when it is something for an operator to put right. */
export class LinkRefusedError extends Error {}

/** The connection closed or took too long, as happens whenever a node stops or is cut off. */
export class HandshakeInterruptedError extends Error {}

/** A connection during its handshake: small messages, read one at a time, under one deadline. */
export class Handshake implements ConnectionHandler {
  #input = NO_BYTES;
  #interruption: HandshakeInterruptedError | undefined;
  #wake: (() => void) | undefined;
  #successor: ConnectionHandler | undefined;
  readonly #deadline: Timer;

  constructor(
    readonly connection: Connection,
    clock: Clock,
    timeoutMs: number,
  ) {
    this.#deadline = clock.after(timeoutMs, () => this.abandon(`no hello came within ${timeoutMs} ms`));
    connection.start(this);
    connection.write(PREAMBLE);
  }

  get open(): boolean {
    return this.#interruption === undefined;
  }

  send(message: unknown): void {
    this.#write(MESSAGE_TAG, toJson(message));
  }

  async readPreamble(): Promise<void> {
    const start = (await this.#take(4)).toString("latin1");
    if (/^(INFO|CONN|PING|PUB |SUB )/i.test(start))
      throw new LinkRefusedError(
        "it speaks the NATS protocol, so it is a client or a nats-server; only Holdfast nodes can link to a cluster port",
      );
    if (!MAGIC.toString().startsWith(start)) throw new LinkRefusedError("it is not a Holdfast node");
    const rest = await this.#take(PREAMBLE.length - start.length);
    if (start + rest.toString("latin1", 0, MAGIC.length - start.length) !== MAGIC.toString())
      throw new LinkRefusedError("it is not a Holdfast node");
    const version = rest[MAGIC.length - start.length]!;
    if (version !== LINK_VERSION)
      throw new LinkRefusedError(
        `it speaks link version ${version}, and this node ${LINK_VERSION}; upgrade the one with the lower version, one release at a time`,
      );
  }

  async read<T>(schema: z.ZodType<T>): Promise<T> {
    const head = await this.#take(HEADER_BYTES);
    const length = head.readUInt32LE(1);
    if (length > MESSAGE_BYTES_MAX)
      throw new LinkRefusedError(`its hello is over ${MESSAGE_BYTES_MAX} bytes`);
    const body = await this.#take(length);
    if (head[0] === REFUSAL_TAG)
      throw new LinkRefusedError(`it refuses, saying: ${body.toString("utf8", 0, REASON_LENGTH_MAX)}`);
    try {
      return fromJson(schema, body);
    } catch (error) {
      throw new LinkRefusedError(describeError(error));
    }
  }

  refuse(reason: string): void {
    this.#write(REFUSAL_TAG, Buffer.from(reason));
    this.finish();
  }

  abandon(reason: string): void {
    this.#interruption ??= new HandshakeInterruptedError(reason);
    this.#deadline.cancel();
    this.connection.destroy();
    this.#wake?.();
  }

  /** Closes once what was sent has left. */
  finish(): void {
    this.#deadline.cancel();
    this.connection.end();
  }

  /** Gives the handler what came after the last message, and everything from now on. */
  handOver(successor: ConnectionHandler): void {
    const input = this.#input;
    this.#deadline.cancel();
    this.#successor = successor;
    this.#input = NO_BYTES;
    this.connection.resume();
    if (input.length > 0) successor.onData(input);
    if (!this.open) successor.onClose();
  }

  onData(bytes: Buffer): void {
    if (this.#successor !== undefined) return this.#successor.onData(bytes);
    this.#input = Buffer.concat([this.#input, bytes]);
    if (this.#input.length > MESSAGE_BYTES_MAX) this.connection.pause();
    this.#wake?.();
  }

  onClose(): void {
    if (this.#successor === undefined) this.abandon("the connection closed during the hello");
    else this.#successor.onClose();
  }

  #write(tag: number, body: Buffer): void {
    this.connection.write(Buffer.concat([header(tag, body.length), body]));
  }

  async #take(length: number): Promise<Buffer> {
    while (this.#input.length < length) {
      if (this.#interruption !== undefined) throw this.#interruption;
      this.connection.resume();
      await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    const bytes = this.#input.subarray(0, length);
    this.#input = this.#input.subarray(length);
    return bytes;
  }
}

const CHALLENGE_BYTES = 16;
const ANY_HOSTS = new Set(["", "0.0.0.0", "::"]);

const greetingSchema = z.object({ bootId: z.string(), challenge: z.string() });
type Greeting = z.infer<typeof greetingSchema>;

const helloSchema = z.object({
  name: z.string().min(1),
  clusterName: z.string(),
  address: addressSchema,
  profile: profileSchema,
  proof: z.string(),
});

export interface LinkCredentials {
  readonly user: string;
  readonly password: string;
}

/** This node, as it introduces itself. */
export interface LocalNode {
  readonly settings: ClusterSettings;
  /** New each time a node starts. */
  readonly bootId: string;
  readonly address: Address;
  readonly profile: Profile;
}

/** A node that has proved itself, and is not linked yet. */
export interface RemoteNode {
  readonly name: string;
  readonly clusterName: string;
  readonly bootId: string;
  /** Where it says that it can be dialled. */
  readonly address: Address;
  readonly profile: Profile;
  /** Its part in making the connection. */
  readonly role: "dialler" | "listener";
}

/** `credentials` are what the dialler offers, and what the other end requires. */
export async function introduce(
  handshake: Handshake,
  self: LocalNode,
  role: "dialler" | "listener",
  credentials: LinkCredentials | undefined,
  random: Random,
): Promise<RemoteNode | "self"> {
  const ours: Greeting = { bootId: self.bootId, challenge: random.bytes(CHALLENGE_BYTES).toString("hex") };
  handshake.send(ours);
  await handshake.readPreamble();
  const theirs = await handshake.read(greetingSchema);
  if (theirs.bootId === self.bootId) return "self";

  const { serverName: name, clusterName, authorization } = self.settings;
  const proof = prove(credentials, role, ours, theirs);
  const ourHello = { name, clusterName, address: self.address, profile: self.profile, proof };
  if (role === "dialler") handshake.send(ourHello);
  const hello = await handshake.read(helloSchema);
  const theirRole = role === "dialler" ? "listener" : "dialler";
  const expected = prove(credentials, theirRole, theirs, ours);
  if (authorization !== undefined && !matches(hello.proof, expected))
    throw new LinkRefusedError("the cluster's user or password is wrong or missing");
  if (role === "listener") handshake.send(ourHello);

  const address = dialable(hello.address, handshake.connection.remote);
  return {
    name: hello.name,
    clusterName: hello.clusterName,
    bootId: theirs.bootId,
    address,
    profile: hello.profile,
    role: theirRole,
  };
}

/** Covers the role and both greetings, so that it is of no use on another connection or sent back on this one. */
function prove(
  credentials: LinkCredentials | undefined,
  role: string,
  prover: Greeting,
  verifier: Greeting,
): string {
  if (credentials === undefined) return "";
  const claim = [
    role,
    credentials.user,
    prover.bootId,
    prover.challenge,
    verifier.bootId,
    verifier.challenge,
  ];
  return createHmac("sha256", credentials.password).update(JSON.stringify(claim)).digest("hex");
}

function matches(proof: string, expected: string): boolean {
  const [given, wanted] = [Buffer.from(proof), Buffer.from(expected)];
  return wanted.length > 0 && given.length === wanted.length && timingSafeEqual(given, wanted);
}

/** A node that listens on every interface is dialled at the one that it was seen on. */
function dialable(address: Address, remote: Address): Address {
  if (!ANY_HOSTS.has(address.host)) return address;
  return { host: remote.host.replace(/^::ffff:(?=\d+\.)/, ""), port: address.port };
}
