import { GLOBAL_ACCOUNT_NAME } from "../../../src/config/access.js";
import { UNREADABLE } from "../../../src/streams/machine/refusals.js";
import { statusOf } from "../client/jetstream.js";
import { NatsClient, type Outgoing, type Received } from "../client/nats-client.js";
import { ErrorCode } from "../model/answers.js";
import type { Cluster } from "./cluster.js";
import type { Node } from "./node.js";

const ANSWER_WAIT_MS = 4000;

export interface Refused {
  readonly error?: { readonly err_code: number; readonly description: string };
}

/** Whether a change that was given this answer may or may not have happened. */
export function isInDoubt(reply: Refused | undefined): boolean {
  const error = reply?.error;
  return (
    reply === undefined ||
    error?.err_code === ErrorCode.unavailable ||
    error?.description === UNREADABLE.description ||
    // A replica whose index failed it is offline until it has been loaded again.
    error?.description.includes(": the index in ") === true
  );
}

/** The client of one account on one node. It connects when it is needed, and sends nothing twice. */
export class Caller {
  private client: NatsClient | undefined;
  private connecting: Promise<void> | undefined;
  private readonly listeners = new Map<string, (answer: Received) => void>();
  private lastId = 0;

  constructor(
    readonly node: Node,
    private readonly account: string,
    private readonly cluster: Cluster,
  ) {}

  /** Undefined if its node cannot be reached just now. */
  async connection(): Promise<NatsClient | undefined> {
    if (this.client?.closed !== false) await this.within((this.connecting ??= this.connect()));
    return this.client?.closed === false ? this.client : undefined;
  }

  disconnect(): void {
    this.client?.close();
  }

  /** Gives the first answer, if it is in time. `onAnswer` hears every one, however late. */
  async send(message: Outgoing, onAnswer?: (answer: Received) => void): Promise<Received | undefined> {
    const client = await this.connection();
    if (client === undefined) return undefined;
    const { trace } = this.cluster;
    const reply = `${this.answerPrefix}.${++this.lastId}`;
    const { subject, headerBlock = "", payload } = message;
    trace.note(() => `${reply} > ${subject} ${oneLine(headerBlock)} ${oneLine(payload).slice(0, 200)}`);
    client.publish(message, reply);
    return this.within(
      new Promise<Received>((resolve) =>
        this.listeners.set(reply, (answer) => {
          trace.note(() => `${reply} < ${statusOf(answer) ?? answer.payload.toString()}`);
          onAnswer?.(answer);
          resolve(answer);
        }),
      ),
    );
  }

  /** An API request. A status in place of an answer counts as none. */
  async ask<Reply extends Refused>(message: Outgoing): Promise<Reply | undefined> {
    const answer = await this.send(message);
    return answer && statusOf(answer) === undefined
      ? (JSON.parse(answer.payload.toString()) as Reply)
      : undefined;
  }

  private get answerPrefix(): string {
    return `answers.${this.account}.${this.node.name}`;
  }

  private async connect(): Promise<void> {
    const { name, host } = this.node;
    const inbox = `inbox.${name}.${++this.lastId}`;
    const user = this.account === GLOBAL_ACCOUNT_NAME ? undefined : this.account;
    const connecting = NatsClient.connect(this.cluster.clientNetwork, host.address, inbox, user);
    this.client = await connecting.catch(() => undefined);
    this.client?.subscribe(`${this.answerPrefix}.*`, (answer) =>
      this.listeners.get(answer.subject)?.(answer),
    );
    this.connecting = undefined;
  }

  private within<Result>(work: Promise<Result>): Promise<Result | undefined> {
    return new Promise((resolve) => {
      const timer = this.cluster.world.schedule(ANSWER_WAIT_MS, () => resolve(undefined));
      void work.then((result) => {
        timer.cancel();
        resolve(result);
      });
    });
  }
}

function oneLine(text: Buffer | string): string {
  return text
    .toString()
    .replaceAll("\r\n", " ")
    .replace(/(.{8})\1{2,}.*/, "$1...");
}
