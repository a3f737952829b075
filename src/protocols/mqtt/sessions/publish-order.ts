// A device's publishes take two ways: the router, at once, and the sessions' log, which is slower and leads on to
// queues and outboxes. This chooses the way for each, and keeps one from overtaking another.
import type { Message } from "../../../routing/message.js";
import type { Router } from "../../../routing/router.js";
import type { StoreTuning } from "../../../store/tuning.js";
import { Queue } from "../../../support/queue.js";
import type { Publication } from "./sessions.js";
import type { PendingRequest, Uplink } from "./uplink.js";

/** The server's own subscriptions get nothing from the log. */
const SERVER_SUBJECT = /^(?:\$JS|\$SYS|\$NRG|_R_|_STAN)\./;
const DIRECTIVE = /^Nats-/i;

type OnAnswer = PendingRequest["onAnswer"];

export interface OrderContext {
  readonly router: Router;
  readonly uplink: Uplink;
  readonly tuning: StoreTuning;
  /** Whether a stream captures the subject. */
  readonly isCaptured: (subject: string) => boolean;
  /**
   * Resolves once what this node has routed or had answered so far has reached every node, and with `toStreams` its
   * stream too; or when that takes too long.
   */
  readonly barrier: (toStreams: boolean) => Promise<void>;
}

/** Asks the log to take a publish that was to go by the router. */
type LogInstead = () => void;

type Step =
  | {
      readonly kind: "request";
      readonly bytes: Buffer;
      readonly onAnswer: OnAnswer;
      readonly isInTurn: boolean;
    }
  | { readonly kind: "message"; readonly message: Message; readonly logInstead: LogInstead | undefined }
  | { readonly kind: "barrier"; readonly toStreams: boolean };

export class PublishOrder {
  /** Its CONNECT was refused, so its QoS 0 publishes go no further. */
  refused = false;
  readonly #context: OrderContext;
  /** Messages that wait for the answer to the last request that was asked in turn. */
  #followers: Message[] | undefined;
  /** Steps that wait for a barrier, and what begins that barrier once the followers have gone. */
  #blocked: Queue<Step> | undefined;
  #afterFollowers: (() => void) | undefined;

  #hasPublished = false;
  #hasLogged = false;
  /** What has been published since the last barrier that would cover it. */
  #routedAny = false;
  #routedToStream = false;
  #loggedQos0 = false;
  #outboxMayHold = true;
  #unansweredQos0 = 0;
  #followingCount = 0;

  constructor(context: OrderContext) {
    this.#context = context;
  }

  /** Chooses the way for a publish, and puts a barrier before it if it could overtake one that took the other. */
  takesLog(publication: Publication, message: Message | undefined): boolean {
    const takesLog = publication.qos > 0 || message === undefined || this.#qos0TakesLog(publication, message);
    if (takesLog) this.#beforeLogging(publication);
    else this.#beforeRouting(message);
    this.#hasPublished = true;
    return takesLog;
  }

  /** To be told of the answer to each QoS 0 publish that took the log. */
  onQos0Answered(): void {
    this.#unansweredQos0--;
  }

  /** Later messages wait for the answer to a request that is in turn. Undefined if the request has to wait. */
  ask(bytes: Buffer, onAnswer: OnAnswer, isInTurn: boolean): PendingRequest | undefined {
    const { uplink } = this.#context;
    if (this.#blocked !== undefined) {
      this.#block({ kind: "request", bytes, onAnswer, isInTurn });
      return undefined;
    }
    if (!isInTurn) return uplink.ask(bytes, onAnswer);
    const followers: Message[] = (this.#followers = []);
    return uplink.ask(bytes, (answer) => {
      onAnswer?.(answer);
      for (const message of followers) {
        uplink.weigh(-message.bytes.length);
        this.#routeNow(message);
      }
      if (this.#followers !== followers) return;
      const next = this.#afterFollowers;
      this.#followers = this.#afterFollowers = undefined;
      next?.();
    });
  }

  /** Whether a barrier holds back whatever comes next. */
  get isBlocked(): boolean {
    return this.#blocked !== undefined;
  }

  /** Keeps a message until the barrier is passed. */
  hold(publication: Publication, message: Message, logInstead: LogInstead): void {
    this.#block({
      kind: "message",
      message,
      logInstead: this.#mayLog(publication, message) ? logInstead : undefined,
    });
  }

  /** For a message that no barrier holds back. False if it has to wait for an answer. */
  route(message: Message): boolean {
    if (this.#followers === undefined) {
      this.#routeNow(message);
      return true;
    }
    this.#followers.push(message);
    this.#context.uplink.weigh(message.bytes.length);
    return false;
  }

  #routeNow(message: Message): void {
    if (!this.refused) this.#context.router.route(message.subject, message, "all");
  }

  /**
   * The connection has ended. Its requests go at once, or its device's next connection could come before them. Messages
   * that would then be out of turn take the log too.
   */
  close(): void {
    const steps = [...(this.#blocked ?? [])];
    if (!steps.some(({ kind }) => kind === "request")) return;
    const { uplink } = this.#context;
    const hasTurns = steps.some((step) => step.kind === "request" && step.isInTurn);
    this.#blocked!.clear();
    for (const step of steps) {
      if (step.kind === "request") {
        uplink.weigh(-bytesOf(step));
        uplink.ask(step.bytes, step.onAnswer);
      } else if (step.kind === "message" && step.logInstead !== undefined && hasTurns) {
        uplink.weigh(-bytesOf(step));
        step.logInstead();
      } else this.#blocked!.push(step);
    }
  }

  #qos0TakesLog(publication: Publication, message: Message): boolean {
    const { retain } = publication;
    if (!retain && !this.#hasLogged) return false;
    // Only the log gives a retained message its place among the others of its topic, and among subscriptions.
    const mustLog = retain || this.#context.isCaptured(message.subject);
    if (mustLog) this.#followingCount = 0;
    else if (
      this.#unansweredQos0 === 0 ||
      ++this.#followingCount > this.#context.tuning.followingPublishesMax
    )
      return false;
    return this.#mayLog(publication, message);
  }

  #mayLog({ properties }: Publication, { subject }: Message): boolean {
    // A stream acts on headers only in a message that the router brings it.
    const isDirected = properties.user?.some(([name]) => DIRECTIVE.test(name)) === true;
    return !SERVER_SUBJECT.test(subject) && !(isDirected && this.#context.isCaptured(subject));
  }

  #beforeLogging({ qos }: Publication): void {
    if (qos === 0 ? this.#routedAny : this.#routedToStream) {
      this.#routedAny = this.#routedToStream = false;
      this.#barrier(false);
    }
    this.#hasLogged = this.#outboxMayHold = true;
    if (qos > 0) return;
    this.#loggedQos0 = true;
    this.#unansweredQos0++;
  }

  #beforeRouting({ subject }: Message): void {
    // The first may follow what the device's last connection left in an outbox.
    const mayBeBehind = this.#hasLogged || !this.#hasPublished;
    const isCaptured = mayBeBehind && this.#context.isCaptured(subject);
    const toStreams = isCaptured && this.#outboxMayHold;
    if (toStreams || this.#loggedQos0) this.#barrier(toStreams);
    if (toStreams) this.#outboxMayHold = false;
    this.#loggedQos0 = false;
    this.#routedAny = true;
    // Until something takes the log, no subject is looked up, and any may be a stream's.
    this.#routedToStream ||= isCaptured || !this.#hasLogged;
  }

  #barrier(toStreams: boolean): void {
    if (this.#blocked !== undefined) return this.#blocked.push({ kind: "barrier", toStreams });
    this.#blocked = new Queue();
    this.#await(toStreams);
  }

  #await(toStreams: boolean): void {
    const begin = (): void => void this.#context.barrier(toStreams).then(() => this.#unblock());
    if (this.#followers === undefined) begin();
    else this.#afterFollowers = begin;
  }

  #block(step: Exclude<Step, { kind: "barrier" }>): void {
    this.#blocked!.push(step);
    this.#context.uplink.weigh(bytesOf(step));
  }

  #unblock(): void {
    const steps = this.#blocked!;
    this.#blocked = undefined;
    for (let step = steps.shift(); step !== undefined; step = steps.shift()) {
      if (step.kind === "barrier") {
        this.#blocked = steps;
        return this.#await(step.toStreams);
      }
      this.#context.uplink.weigh(-bytesOf(step));
      if (step.kind === "message") this.route(step.message);
      else this.ask(step.bytes, step.onAnswer, step.isInTurn);
    }
  }
}

function bytesOf(step: Exclude<Step, { kind: "barrier" }>): number {
  return step.kind === "message" ? step.message.bytes.length : step.bytes.length;
}
