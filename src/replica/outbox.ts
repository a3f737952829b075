// An outbox is part of a group's replicated state: messages, each with a position, that another group has to store
// exactly once. The destination stores each position of a source once, so any leader may send a message again.
//
// That fails if the sender loses its newest history and uses a position again. So before a leader first sends to a
// destination, it asks how far that has got. An answer above the sender's own last position is an error and never a
// duplicate, and the outbox carries on as a new incarnation, of which the destination has nothing.
import { createHash } from "node:crypto";
import type { Clock, Timer } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import type { StoreTuning } from "../store/tuning.js";
import { assert } from "../support/assert.js";
import type { Content } from "../support/headers.js";
import type { MaybePromise } from "../support/maybe.js";
import type { Refusal } from "../support/refusal.js";

/** A group may number its own incarnations up to this. Those that follow an error are above it. */
export const INCARNATION_MAX = 2 ** 48;
const RETRY_MS_MIN = 100;

/** An incarnation of an outbox, as its destination knows it. */
export interface OutboxSource {
  readonly group: number;
  /** Which of the group's outboxes, and which incarnation of it. */
  readonly part: number;
}

/** Positions start above 0, go up, and may skip. */
export interface OutboxMessage extends Content {
  readonly position: number;
}

/** A stream, in the version of its definition that the sender has chosen it by. */
export interface OutboxDestination {
  readonly id: number;
  readonly name: string;
  readonly version: number;
}

export interface OutboxBatch {
  readonly source: OutboxSource;
  readonly destination: OutboxDestination;
  /** In order, from the oldest that the sender still wants stored. With none, it only asks for a receipt. */
  readonly messages: readonly OutboxMessage[];
  /** Of the group's parts up to `last`, the destination may forget any that is not `living`. */
  readonly liveParts?: { readonly last: number; readonly living: readonly number[] } | undefined;
  /**
   * From format 2. Their publishers were acknowledged while the destination would have taken them, so a seal or a
   * lower `max_msg_size` that came since does not keep them out.
   */
  readonly isPromised?: boolean | undefined;
}

/**
 * Every message at or below `through` is stored: with `isVolatile`, in one server's memory. The outcome is about the
 * first message above it. `stored`: there is none, or it was left for another batch. `refused`: the destination will
 * not take it now. `unknown`: it may be stored, so it must go to the same destination again. `moved`: the destination
 * has changed or gone, and will never store it.
 */
export type Receipt = { readonly through: number; readonly isVolatile?: boolean } & (
  | { readonly outcome: "stored" | "moved" | "unknown" }
  | { readonly outcome: "refused"; readonly refusal: Refusal }
);

export const NO_RECEIPT: Receipt = { outcome: "unknown", through: 0 };

export interface OutboxTransport {
  send(account: string, batch: OutboxBatch): Promise<Receipt>;
  /** Calls back when a group's definition or leader may have changed, until the result is called. */
  watch(callback: (group: number) => void): () => void;
}

/** Why an outbox cannot send, in words for an operator. */
export class Blockage {
  constructor(readonly reason: string) {}
}

/** One outbox, on its group's leader. */
export interface Outbox {
  readonly account: string;
  /** A plural, as it begins a line of the log. */
  readonly title: string;
  /** The last position given out before this leader sent anything. */
  readonly lastPosition: number;
  readonly retryMsMax: number;
  /** Whether nothing is to be sent. */
  readonly isEmpty: boolean;
  /** The group that the oldest message is for; undefined while any stream may come to capture it. */
  readonly target: number | undefined;
  /** The oldest messages, ending with the one that takes them to `softBytes`. With undefined, it is asked again. */
  read(countMax: number, softBytes: number): Promise<OutboxBatch | Blockage | undefined>;
  /** Logs how far the destination has got. True if it has moved past the trouble that the receipt names, if any. */
  settle(batch: OutboxBatch, receipt: Receipt): Promise<boolean>;
  /** Whether a majority confirms that this replica leads. */
  stillLeads(): MaybePromise<boolean>;
  /** The sender's `failure` has changed. */
  onFailure?(): void;
  /** Reading or settling has thrown. The sender has stopped. */
  onError(error: unknown): void;
}

export interface OutboxSetup {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly tuning: Pick<StoreTuning, "outboxBatchMessages" | "outboxBatchBytes">;
  readonly transport: OutboxTransport;
}

/**
 * Empties an outbox, one batch at a time. With nothing to send it holds no timer. It has to last as long as its
 * leader and its outbox do, since another sender would take this one's messages for a lost history.
 */
export class OutboxSender {
  /** Why the last attempt got no further, while messages wait. */
  failure: string | undefined;
  readonly #setup: OutboxSetup;
  readonly #outbox: Outbox;
  /** By destination and the outbox's own part, the incarnation to send as. */
  readonly #incarnations = new Map<string, OutboxSource>();
  /** No receipt can rightly be above this. */
  #highestPosition: number;
  #state: "idle" | "sending" | "waiting" | "stopped" = "idle";
  #wasRefused = false;
  /** Whatever is in the way may have gone since the present attempt began. */
  #isRetryAsked = false;
  #retryMs = RETRY_MS_MIN;
  #timer: Timer | undefined;
  #stopWatching: (() => void) | undefined;
  /** Each is told whether the next attempt to end was free of failure. */
  readonly #waiters: ((hasSucceeded: boolean) => void)[] = [];

  constructor(setup: OutboxSetup, outbox: Outbox) {
    this.#setup = setup;
    this.#outbox = outbox;
    this.#highestPosition = outbox.lastPosition;
  }

  /** Whether it has messages under way, or waits to try them again. */
  get isSending(): boolean {
    return this.#state === "sending" || this.#state === "waiting";
  }

  /** There may be new messages. Those of one turn leave together. */
  wake(): void {
    if (this.#state !== "idle" || this.#outbox.isEmpty) return;
    this.#state = "sending";
    this.#stopWatching = this.#setup.transport.watch((group) => {
      if (group === (this.#outbox.target ?? group)) this.retry();
    });
    this.#setup.clock.defer(() => this.#start());
  }

  /** Whatever was in the way may have gone. */
  retry(): void {
    this.#isRetryAsked = true;
    if (this.#state !== "waiting") return this.wake();
    this.#timer?.cancel();
    this.#state = "sending";
    this.#start();
  }

  /** It gives up after two failures in a row, since the first attempt may have begun before whatever was mended. */
  async drainWhile(holds: () => boolean): Promise<void> {
    for (let failures = 0; failures < 2 && this.isSending && holds();) {
      const attempt = new Promise<boolean>((resolve) => this.#waiters.push(resolve));
      this.retry();
      failures = (await attempt) ? 0 : failures + 1;
    }
  }

  stop(): void {
    this.#rest("stopped");
  }

  #start(): void {
    this.#sendAll().catch((error: unknown) => {
      if (this.#state === "stopped") return;
      this.stop();
      this.#outbox.onError(error);
    });
  }

  async #sendAll(): Promise<void> {
    while (this.#state === "sending" && !this.#outbox.isEmpty) {
      this.#isRetryAsked = false;
      const blockage = await this.#attempt();
      if (this.#state !== "sending") return;
      this.#report(blockage?.reason);
      if (blockage === undefined) this.#retryMs = RETRY_MS_MIN;
      else if (!this.#isRetryAsked) this.#wait();
      for (const waiter of this.#waiters.splice(0)) waiter(blockage === undefined);
    }
    if (this.#state !== "sending") return;
    this.#rest("idle");
    this.#report(undefined);
  }

  async #attempt(): Promise<Blockage | undefined> {
    const { outboxBatchMessages, outboxBatchBytes } = this.#setup.tuning;
    // A refused message still takes room in its destination's log, so one is enough to find out.
    const batch = await this.#outbox.read(this.#wasRefused ? 1 : outboxBatchMessages, outboxBatchBytes);
    if (batch === undefined || batch instanceof Blockage) return batch;
    if (this.#state === "stopped") return undefined;
    const receipt = await this.#send(batch);
    if (this.#state !== "sending") return undefined;
    const isPast = await this.#outbox.settle(batch, receipt);
    const { name } = batch.destination;
    this.#wasRefused = !isPast && receipt.outcome === "refused";
    if (isPast) return undefined;
    if (receipt.outcome === "refused")
      return new Blockage(`stream ${name} refuses them: ${receipt.refusal.description}`);
    return new Blockage(`stream ${name} has no leader that answers`);
  }

  async #send(batch: OutboxBatch): Promise<Receipt> {
    const last = batch.messages.at(-1);
    assert(last !== undefined, "an outbox gives at least one message");
    const key = `${batch.destination.id}/${batch.source.part}`;
    const source = this.#incarnations.get(key) ?? (await this.#findIncarnation(batch));
    if (source === undefined) return NO_RECEIPT;
    this.#incarnations.set(key, source);
    this.#highestPosition = Math.max(this.#highestPosition, last.position);
    const receipt = await this.#setup.transport.send(this.#outbox.account, { ...batch, source });
    if (receipt.through <= this.#highestPosition) return receipt;
    // Messages of a lost history have arrived late, or a later leader's have. The next attempt finds out which.
    this.#incarnations.delete(key);
    return NO_RECEIPT;
  }

  /** An incarnation is named after the position at which the last one stopped, so every leader finds the same. */
  async #findIncarnation({ source: first, destination }: OutboxBatch): Promise<OutboxSource | undefined> {
    const { account, title, lastPosition } = this.#outbox;
    const askHowFar = async (source: OutboxSource): Promise<number | undefined> => {
      const { outcome, through } = await this.#setup.transport.send(account, {
        source,
        destination,
        messages: [],
      });
      return outcome === "unknown" ? undefined : through;
    };
    let source = first;
    let through = await askHowFar(source);
    while (through !== undefined && through > 0) {
      const next = successorOf(source, through);
      const nextThrough = await askHowFar(next);
      if (nextThrough === 0 && through <= lastPosition) break;
      if (nextThrough === 0) {
        // A later leader's messages would look the same.
        if (!(await this.#outbox.stillLeads())) return undefined;
        this.#setup.logger.error(
          `${title} have lost their newest history: stream '${destination.name}' has had position ${through} ` +
            `from them, and their last is ${lastPosition}. What waits is sent as new, so some may be stored twice`,
        );
      }
      [source, through] = [next, nextThrough];
    }
    return through === undefined ? undefined : source;
  }

  #report(failure: string | undefined): void {
    if (failure === this.failure) return;
    this.failure = failure;
    this.#outbox.onFailure?.();
  }

  #wait(): void {
    this.#state = "waiting";
    this.#timer = this.#setup.clock.after(this.#retryMs, () => this.retry());
    this.#retryMs = Math.min(2 * this.#retryMs, this.#outbox.retryMsMax);
  }

  #rest(state: "idle" | "stopped"): void {
    this.#state = state;
    this.#timer?.cancel();
    this.#stopWatching?.();
    for (const waiter of this.#waiters.splice(0)) waiter(false);
  }
}

function successorOf({ group, part }: OutboxSource, through: number): OutboxSource {
  const digest = createHash("sha256").update(`${part}/${through}`).digest();
  return { group, part: INCARNATION_MAX + 1 + digest.readUIntLE(0, 6) };
}
