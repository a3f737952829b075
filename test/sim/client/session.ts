import { delivered, ErrorCode, refused, refusedWithStatus } from "../model/answers.js";
import { type Acknowledge, describeOperation, type Operation } from "../model/operations.js";
import { Possibilities } from "../model/possibilities.js";
import type { World } from "../platform/index.js";
import type { Trace } from "../trace.js";
import { Violation } from "../violation.js";
import { decode, decodeDelivery, encode } from "./jetstream.js";
import type { NatsClient, Received } from "./nats-client.js";
import { Reception } from "./reception.js";

const ANSWER_WAIT_MS_MAX = 20_000;
const UNAVAILABLE = new Set([refused(ErrorCode.unavailable), refusedWithStatus("503")]);

/** The one client of one stream. Whatever it sends and receives is checked against the model. */
export class Session {
  readonly model: Possibilities;
  /** By consumer, then by sequence: where to acknowledge what has been received. */
  readonly replySubjects = new Map<string, Map<number, string>>();
  /** By sequence, the digest of every message that the stream is known to have stored. */
  readonly history = new Map<number, string>();
  private readonly naksOfUnseen: Acknowledge[] = [];
  private turnedAway = false;

  constructor(
    readonly stream: string,
    public client: NatsClient,
    readonly world: World,
    private readonly trace: Trace,
    private readonly isServerStopping: () => boolean,
    passedMax: number,
  ) {
    this.model = new Possibilities(stream, passedMax);
  }

  get connected(): boolean {
    return !this.client.closed;
  }

  /**
   * The server hands a delivery back if it notices in time that its client has gone, and otherwise waits for
   * an ack. A nak of each one that may have gone astray makes it due in both cases.
   */
  async nakUnseen(): Promise<void> {
    if (this.naksOfUnseen.length === 0) return;
    await this.perform({ kind: "streamInfo" });
    const naks = this.naksOfUnseen.splice(0);
    const stream = this.model.streams[0];
    if (stream === undefined) return;
    await this.perform(
      ...naks.filter(({ consumer }) => stream.consumers.get(consumer)?.settings.ack_policy !== "none"),
    );
  }

  /** Sends the operations without waiting in between. */
  async perform(...operations: Operation[]): Promise<void> {
    if (!this.connected) return;
    const answers = await Promise.all(operations.map((operation) => this.ask(operation)));
    this.model.record(operations, answers);
    if (this.turnedAway) this.client.close();
    this.turnedAway = false;
    for (const [index, operation] of operations.entries()) this.remember(operation, answers[index]);
  }

  /**
   * Takes up to `batch` deliveries from a pull consumer, or all that a push consumer has. `meanwhile` must
   * have the same outcome before the deliveries as after them, since the model puts it first.
   */
  async receive(consumer: string, batch: number, meanwhile: readonly Operation[] = []): Promise<void> {
    const settings = this.model.streams[0]?.consumers.get(consumer)?.settings;
    if (!this.connected || settings === undefined) return;
    const limit = settings.deliver_subject === undefined ? batch : Infinity;
    this.trace.note(() => `${this.stream} > receive ${limit} from ${consumer}`);
    const reception = new Reception(
      this.world,
      this.client,
      { stream: this.stream, consumer, settings },
      batch,
    );
    if (settings.deliver_subject !== undefined) this.model.subscriberReturned(consumer);
    await this.perform(...meanwhile);
    const messages = await reception.finish(this.model.deliverable(consumer, limit));
    if (messages.length > limit)
      throw new Violation(`${this.stream}: ${consumer} overran a batch of ${batch}`);
    for (const message of messages) this.onDelivery(consumer, message, meanwhile.length === 0);
    if (!this.connected) this.onCutOff(consumer, limit - messages.length);
    else if (messages.length < limit) this.model.recordDelivery(consumer, undefined, false);
  }

  /** A request that bypasses the model. Gives undefined if the connection closes first. */
  async request(operation: Operation): Promise<Received | undefined> {
    this.trace.note(() => `${this.stream} > ${describeOperation(operation)}`);
    const timer = this.world.schedule(ANSWER_WAIT_MS_MAX, () => {
      throw new Violation(`${this.stream}: no answer to ${describeOperation(operation)}`);
    });
    const reply = await this.client.request(encode(this.stream, operation));
    timer.cancel();
    this.trace.note(
      () => `${this.stream} < ${operation.kind}: ${reply ? decode(operation, reply) : "cut off"}`,
    );
    return reply;
  }

  private async ask(operation: Operation): Promise<string | undefined> {
    if (operation.kind === "acknowledge" && !operation.confirmed) {
      this.trace.note(() => `${this.stream} > ${describeOperation(operation)}`);
      this.client.publish(encode(this.stream, operation));
      return undefined;
    }
    const reply = await this.request(operation);
    const answer = reply && decode(operation, reply);
    if (answer === undefined || !UNAVAILABLE.has(answer) || !this.isServerStopping()) return answer;
    // The operation may yet have happened, so this is as good as no answer.
    this.turnedAway = true;
    return undefined;
  }

  private onCutOff(consumer: string, limit: number): void {
    for (const sequence of this.model.recordUnseenDeliveries(consumer, limit)) {
      const replySubject = `$JS.ACK.${this.stream}.${consumer}.0.${sequence}.1.1.0`;
      const nak = { verb: "nak", delayTicks: 0, confirmed: true } as const;
      this.naksOfUnseen.push({ kind: "acknowledge", consumer, sequence, replySubject, ...nak });
    }
  }

  private onDelivery(consumer: string, message: Received, withPendingCount: boolean): void {
    const delivery = decodeDelivery(message);
    this.trace.note(() => `${this.stream} < ${consumer}: ${delivered(delivery, true)}`);
    this.model.recordDelivery(consumer, delivery, withPendingCount);
    const subjects = this.replySubjects.get(consumer) ?? new Map<number, string>();
    this.replySubjects.set(consumer, subjects.set(delivery.sequence, message.reply));
  }

  private remember(operation: Operation, answer: string | undefined): void {
    if (operation.kind === "createStream") {
      this.history.clear();
      this.replySubjects.clear();
    } else if (operation.kind === "publish" && answer?.startsWith("stored") === true) {
      this.history.set(Number(answer.split(" ").at(-1)), operation.message.digest);
    }
  }
}
