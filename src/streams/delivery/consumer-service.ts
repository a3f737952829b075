// Serves one consumer. `anticipate` starts some deliveries early, and `advance` can start any. That looks at the present
// state and remembers nothing, so a consumer cannot stick as long as each thing that can hold it up also wakes it:
//
//   caught_up, ack_limit           the stream, through `onMatched` and `onConsumerChanged`
//   backing_off, subject_blocked   the stream, through `onConsumerChanged`
//   paused                         the pause timer, or a change of configuration
//   no_subscriber                  a pull, or a subscription to the deliver subject
//   flow_control                   the client's answer, or a new subscriber
//   below_threshold                the stream, or a pull with lower thresholds
//   pinned_elsewhere               a pull from the pinned client, or the end of its pin
//   a long removal                 the stream, at its end
//   grants in flight               the dispatcher, as each is read and as it is sent
//   a congested connection         the dispatcher, when it drains or closes
//   rate_limited, replay pace      their timers
//   failing grants, memory_short   the retry timer, since nothing announces their end
import type { StopCause } from "../leader/stream.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Message } from "../../routing/message.js";
import { Refusal } from "../../support/refusal.js";
import type { Ack, Consumer, Grant } from "../machine/consumer/consumer.js";
import { AckReader, AckSubjects } from "./acks.js";
import { type DeliveryContext, listen, payloadText } from "./context.js";
import { Dispatcher, type DispatcherHost } from "./dispatcher.js";
import { type ConsumerStatus, describeStatus, type Explanation, type Hindrance } from "./explanation.js";
import type { Activity, DeliveryMode, ModeHost, Standstill } from "./mode.js";
import { PULL_PREFIX } from "./pull-request.js";
import { PullMode } from "./pull.js";
import { PushMode } from "./push.js";
import { Inactivity, PauseTimer, Replay, STALL_MS, StallWatch } from "./timers.js";

/** A stream that cannot record deliveries grants nothing. After this many in a row, it is asked less often. */
const FAILED_GRANTS_MAX = 8;
const RETRY_MS = 100;

/** These statuses are what the user asked for, and so are no stall. */
const INTENDED = new Set<ConsumerStatus>(["caught_up", "paused", "replaying", "rate_limited"]);

/** What a consumer's service shares with its stream's. */
interface ConsumerServiceOwner {
  /** Each service is in it unless it has messages and no pull, since one more message then changes nothing. */
  readonly attentive: Map<Consumer, ConsumerService>;
  /** Why its dead letters cannot leave, if they cannot. */
  deadLetterFailure(): string | undefined;
}

export class ConsumerService implements ModeHost, DispatcherHost {
  readonly context: DeliveryContext;
  readonly consumer: Consumer;
  readonly sequenceBase: number;
  readonly ackSubjects: AckSubjects;
  readonly dispatcher: Dispatcher;
  readonly inactivity: Inactivity;
  readonly #owner: ConsumerServiceOwner;
  readonly #clock: Clock;
  readonly #mode: DeliveryMode;
  readonly #stall: StallWatch;
  readonly #acks: AckReader;
  readonly #pause: PauseTimer;
  readonly #stopListening: readonly (() => void)[];
  #replay: Replay | undefined;
  #retryTimer: Timer | undefined;
  #failedGrants = 0;
  /** How many fetches of mirrors and sources are being served from it. */
  #attendants = 0;
  #isAttentive = false;
  #waking = false;
  #stopped = false;

  constructor(context: DeliveryContext, consumer: Consumer, owner: ConsumerServiceOwner) {
    const { platform, router, stream } = context;
    const { group } = stream.log;
    const { name, deliver_subject } = consumer.config;
    this.context = context;
    this.consumer = consumer;
    this.#owner = owner;
    this.#clock = platform.clock;
    this.#setAttentive(true);
    this.sequenceBase = context.handover?.sequenceBases.get(consumer.config) ?? 0;
    this.ackSubjects = new AckSubjects(stream.config.name, name, this.sequenceBase);
    this.dispatcher = new Dispatcher(this);
    // Whoever held the unacknowledged messages may have lost them with the last leader.
    this.dispatcher.rewind();
    this.inactivity = new Inactivity(
      this,
      // Dead letters would go with the consumer, and its client may be on a paused node.
      () =>
        this.activity().waitingPulls > 0 || (consumer.deadLetters?.size ?? 0) > 0 || router.hasSilentClients,
      () => void this.#deleteAsInactive().catch((error: unknown) => group.quarantine(error)),
    );
    this.#stall = new StallWatch(platform.clock, () => this.#announceStall());
    this.#pause = new PauseTimer(this, () => this.#onPauseEnded());
    this.#acks = new AckReader(this);
    this.#configureExtras();
    this.#mode = deliver_subject === undefined ? new PullMode(this) : new PushMode(this);
    const onAck = group.guarded((message: Message) => this.#acks.read(message));
    const onPull = group.guarded((message: Message) => {
      if (message.reply !== "") this.#mode.pull(message, payloadText(message));
    });
    this.#stopListening = [
      // Without a listener, a client that waits for an ack's confirmation is told that nobody responds.
      ...(consumer.config.ack_policy === "none" ? [] : [listen(router, this.ackSubjects.filter, onAck)]),
      listen(router, `${PULL_PREFIX}${stream.config.name}.${name}`, onPull),
    ];
    this.#pause.configure();
    this.#watchForStall(this.#clock.nowMs());
  }

  /** Why it is not delivering; undefined if it is. This is the decision itself, and not a report on it. */
  #standstill(nowMs: number): Standstill | undefined {
    const obstacle = this.consumer.obstacle(nowMs) ?? this.#mode.obstacle();
    return (
      obstacle ??
      (this.context.stream.consumers.deliveriesAllowed(this.consumer) > 0 ? undefined : "memory_short")
    );
  }

  get stalled(): boolean {
    return this.#stall.stalled;
  }

  status(): ConsumerStatus {
    // Pulls whose clients have gone are dropped only when they are looked at.
    this.#mode.activity();
    return this.#cause(this.#clock.nowMs()) ?? "flowing";
  }

  explain(): Explanation {
    const status = this.status();
    const failure = this.#owner.deadLetterFailure();
    return {
      status,
      detail: describeStatus(this.consumer, this.activity(), status, this.#clock.nowMs(), failure),
    };
  }

  advance(): void {
    if (this.#stopped) return;
    const { removals } = this.context.stream.log;
    if (removals.isBusy) return removals.afterwards(this.#onWake);
    const nowMs = this.#clock.nowMs();
    const standstill = this.#standstill(nowMs);
    this.#setAttentive(standstill !== "no_subscriber" || !(this.#mode instanceof PullMode));
    const isBackingOff = this.#retryTimer !== undefined && this.#failedGrants >= FAILED_GRANTS_MAX;
    if (standstill === undefined && !isBackingOff && !this.dispatcher.isHeld) {
      const allowed = Math.min(
        this.consumer.available(nowMs),
        this.#replay?.allowance() ?? Infinity,
        this.context.stream.consumers.deliveriesAllowed(this.consumer),
      );
      if (allowed > this.dispatcher.reserved) {
        if (this.dispatcher.lacksMemory) this.#retryLater();
        else if (!this.dispatcher.givesWay()) this.#mode.serve(allowed - this.dispatcher.reserved);
      }
    }
    if (standstill === "memory_short") this.#retryLater();
    // The wall clock can step back into a pause that had ended.
    if (standstill === "paused") this.#pause.awaitEnd();
    this.#mode.settle?.(standstill);
    this.#watchForStall(nowMs);
  }

  /**
   * A publish that it matches has just entered the log. If it is waiting for one, it asks for the grant now, so that the
   * two share a sync. The machine chooses as it applies the grant, which is empty if the publish was not stored.
   */
  anticipate(): void {
    const { consumer, context, dispatcher } = this;
    // Asking for a grant may pin a client, which a publish that is refused must not do.
    if (consumer.config.priority_policy !== undefined || this.#replay !== undefined) return;
    if (context.stream.log.removals.isBusy || this.#failedGrants >= FAILED_GRANTS_MAX) return;
    if (dispatcher.reserved > 0 || dispatcher.isHeld || dispatcher.lacksMemory) return;
    const isWaiting =
      consumer.obstacle(this.#clock.nowMs()) === "caught_up" && this.#mode.obstacle() === undefined;
    if (isWaiting && context.stream.consumers.deliveriesAllowed(consumer) > 0) this.#mode.serve(1);
  }

  wake(): void {
    if (this.#waking) return;
    this.#waking = true;
    this.#clock.defer(this.#onWake);
  }

  readonly #onWake = (): void => {
    this.#waking = false;
    this.advance();
  };

  onGranted({ deliveries, nextTooLarge, passedCount }: Grant): void {
    // The same messages going round again are no progress. First deliveries come last in a grant.
    if (deliveries.at(-1)?.deliveryCount === 1) this.#stall.progressed();
    if (deliveries.length > 0 || nextTooLarge || passedCount > 0) this.#failedGrants = 0;
    else if (this.consumer.available(this.#clock.nowMs()) > 0) this.#failedGrants++;
    if (this.#failedGrants >= FAILED_GRANTS_MAX) this.#retryLater();
  }

  #retryLater(): void {
    this.#retryTimer ??= this.#clock.after(RETRY_MS, () => {
      this.#retryTimer = undefined;
      this.advance();
    });
  }

  configure(): void {
    this.#mode.configure?.();
    this.#configureExtras();
    this.inactivity.configure();
    this.#pause.configure();
    this.wake();
  }

  activity(): Activity {
    const activity = this.#mode.activity();
    return this.#attendants > 0 ? { ...activity, pushBound: true } : activity;
  }

  /** A mirror or a source takes its deliveries without a subscription, and counts as one until the result is called. */
  attend(): () => void {
    this.#attendants++;
    this.#stall.progressed();
    this.inactivity.suspend();
    return () => {
      this.#attendants--;
      if (!this.#stopped && !this.activity().pushBound) this.inactivity.restart();
    };
  }

  waitingInboxes(): string[] {
    return this.#mode.waitingInboxes?.() ?? [];
  }

  stop(cause: StopCause): void {
    this.#stopped = true;
    this.#setAttentive(false);
    for (const stopListening of this.#stopListening) stopListening();
    this.dispatcher.stop();
    this.#mode.stop(cause);
    this.inactivity.suspend();
    this.#replay?.stop();
    this.#stall.rest();
    this.#pause.cancel();
    this.#retryTimer?.cancel();
  }

  #setAttentive(isAttentive: boolean): void {
    if (isAttentive === this.#isAttentive) return;
    this.#isAttentive = isAttentive;
    if (isAttentive) this.#owner.attentive.set(this.consumer, this);
    else this.#owner.attentive.delete(this.consumer);
  }

  #configureExtras(): void {
    const { consumer } = this;
    this.#acks.configure();
    if (consumer.config.replay_policy !== "original" || this.#replay?.resetCount === consumer.resetCount)
      return;
    this.#replay?.stop();
    this.#replay = new Replay(this);
  }

  /** Dead letters that cannot leave come first: they stop no delivery at once, so nothing else would show them. */
  #cause(nowMs: number): Standstill | Hindrance | undefined {
    const { deadLetters } = this.consumer;
    if (deadLetters !== undefined && deadLetters.size > 0 && this.#owner.deadLetterFailure() !== undefined)
      return "dead_letter_blocked";
    if (this.dispatcher.awaitsDisk) return "unreadable";
    const standstill = this.#standstill(nowMs);
    if (standstill !== undefined) return standstill;
    if (this.context.stream.log.removals.isBusy) return "awaiting_removal";
    if (this.#failedGrants >= FAILED_GRANTS_MAX) return "not_recording";
    if (this.#replay?.isWaiting) return "replaying";
    if (this.dispatcher.isCongested) return "slow_subscriber";
    return this.dispatcher.lacksMemory ? "memory_short" : undefined;
  }

  /** A delay with nothing behind it is also what the user asked for. */
  #watchForStall(nowMs: number): void {
    const cause = this.#cause(nowMs);
    if (cause === undefined) return;
    const isBare = cause === "backing_off" && this.consumer.pendingCount === 0;
    if (isBare || INTENDED.has(cause)) this.#stall.rest();
    else this.#stall.heldUp();
  }

  #announceStall(): void {
    const { stream, advisories, logger } = this.context;
    const { name } = this.consumer.config;
    const explanation = this.explain();
    advisories.consumerStuck(stream.config.name, name, explanation);
    logger.warn(
      `Consumer ${stream.config.name} > ${name} has made no progress for ${STALL_MS / 1000} s: ${explanation.status}. ${explanation.detail}`,
    );
  }

  pull(message: Message, request: string): void {
    this.#mode.pull(message, request);
  }

  acknowledge(ack: Ack, onStored: (() => void) | undefined): void {
    this.inactivity.touch();
    if (ack.kind !== "nak") this.#stall.progressed();
    this.dispatcher.acksReceived++;
    this.context.stream.consumers.acknowledge(this.consumer, ack, onStored);
  }

  #onPauseEnded(): void {
    const { name, pause_until } = this.consumer.config;
    this.context.advisories.consumerPause(this.context.stream.config.name, name, pause_until);
    this.advance();
  }

  async #deleteAsInactive(): Promise<void> {
    const { stream, advisories, logger } = this.context;
    const { name } = this.consumer.config;
    const outcome = await stream.consumers.delete(this.consumer);
    if (outcome === true) advisories.consumerDeleted(stream.config.name, name);
    if (outcome instanceof Refusal && !this.#stopped) {
      logger.warn(
        `Could not delete inactive consumer ${stream.config.name} > ${name}: ${outcome.description}`,
      );
      this.inactivity.configure();
    }
  }
}
