import type { z } from "zod";
import type { Clock, Timer } from "../platform/clock.js";
import type { Connection, ConnectionHandler } from "../platform/network.js";
import { describeError } from "../support/errors.js";
import { fromJson, HEADER_BYTES, header, LINK_VERSION, MAGIC, NO_BYTES, PREAMBLE, toJson } from "./wire.js";

const MESSAGE_BYTES_MAX = 32 * 1024;
const REASON_LENGTH_MAX = 500;
const MESSAGE_TAG = 0;
const REFUSAL_TAG = 1;

/** Why no link is made, when it is something for an operator to put right. */
export class Refusal extends Error {}

/** The connection closed or took too long, as happens whenever a node stops or is cut off. */
export class Interruption extends Error {}

/** A connection during its handshake: small messages, read one at a time, under one deadline. */
export class Parley implements ConnectionHandler {
  private input = NO_BYTES;
  private interruption: Interruption | undefined = undefined;
  private wake: (() => void) | undefined = undefined;
  private successor: ConnectionHandler | undefined = undefined;
  private readonly deadline: Timer;

  constructor(
    readonly connection: Connection,
    clock: Clock,
    timeoutMs: number,
  ) {
    this.deadline = clock.after(timeoutMs, () => this.abandon(`no hello came within ${timeoutMs} ms`));
    connection.start(this);
    connection.write(PREAMBLE);
  }

  get open(): boolean {
    return this.interruption === undefined;
  }

  send(message: unknown): void {
    this.write(MESSAGE_TAG, toJson(message));
  }

  async readPreamble(): Promise<void> {
    const start = (await this.take(4)).toString("latin1");
    if (/^(INFO|CONN|PING|PUB |SUB )/i.test(start))
      throw new Refusal(
        "it speaks the NATS protocol, so it is a client or a nats-server; only Holdfast nodes can link to a cluster port",
      );
    if (!MAGIC.toString().startsWith(start)) throw new Refusal("it is not a Holdfast node");
    const rest = await this.take(PREAMBLE.length - start.length);
    if (start + rest.toString("latin1", 0, MAGIC.length - start.length) !== MAGIC.toString())
      throw new Refusal("it is not a Holdfast node");
    const version = rest[MAGIC.length - start.length]!;
    if (version !== LINK_VERSION)
      throw new Refusal(
        `it speaks link version ${version}, and this node ${LINK_VERSION}; upgrade the one with the lower version, one release at a time`,
      );
  }

  async read<T>(schema: z.ZodType<T>): Promise<T> {
    const head = await this.take(HEADER_BYTES);
    const length = head.readUInt32LE(1);
    if (length > MESSAGE_BYTES_MAX) throw new Refusal(`its hello is over ${MESSAGE_BYTES_MAX} bytes`);
    const body = await this.take(length);
    if (head[0] === REFUSAL_TAG)
      throw new Refusal(`it refuses, saying: ${body.toString("utf8", 0, REASON_LENGTH_MAX)}`);
    try {
      return fromJson(schema, body);
    } catch (error) {
      throw new Refusal(describeError(error));
    }
  }

  refuse(reason: string): void {
    this.write(REFUSAL_TAG, Buffer.from(reason));
    this.finish();
  }

  abandon(reason: string): void {
    this.interruption ??= new Interruption(reason);
    this.deadline.cancel();
    this.connection.destroy();
    this.wake?.();
  }

  /** Closes once what was sent has left. */
  finish(): void {
    this.deadline.cancel();
    this.connection.end();
  }

  /** Gives the handler what came after the last message, and everything from now on. */
  handOver(successor: ConnectionHandler): void {
    const { input } = this;
    this.deadline.cancel();
    this.successor = successor;
    this.input = NO_BYTES;
    this.connection.resume();
    if (input.length > 0) successor.onData(input);
    if (!this.open) successor.onClose();
  }

  onData(bytes: Buffer): void {
    if (this.successor !== undefined) return this.successor.onData(bytes);
    this.input = Buffer.concat([this.input, bytes]);
    if (this.input.length > MESSAGE_BYTES_MAX) this.connection.pause();
    this.wake?.();
  }

  onClose(): void {
    if (this.successor === undefined) this.abandon("the connection closed during the hello");
    else this.successor.onClose();
  }

  private write(tag: number, body: Buffer): void {
    this.connection.write(Buffer.concat([header(tag, body.length), body]));
  }

  private async take(length: number): Promise<Buffer> {
    while (this.input.length < length) {
      if (this.interruption !== undefined) throw this.interruption;
      this.connection.resume();
      await new Promise<void>((resolve) => (this.wake = resolve));
    }
    const bytes = this.input.subarray(0, length);
    this.input = this.input.subarray(length);
    return bytes;
  }
}
