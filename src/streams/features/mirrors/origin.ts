// The origin's side of mirrors and sources. A fetch that finds nothing waits here, with no timer and no traffic,
// until there is a message. Its taker needs no heartbeat, since a call fails when its link does.
import { asJson, NOTHING, type RpcMethod, TEXT } from "../../../mesh/rpc.js";
import { FileAccessError } from "../../../store/errors.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { Refusal } from "../../../support/refusal.js";
import { nanosecondsToMs } from "../../../support/time.js";
import type { Directory } from "../../directory.js";
import type { Stream } from "../../leader/stream.js";
import { filtersOf } from "../../machine/config.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { consumerFor, firstUntaken, firstWanted, isContinuous, needsConsumer } from "./sourcing-consumers.js";
import type { Wakeup } from "./wakeup.js";
import { OriginWatch } from "./watch.js";
import {
  type Backlog,
  decodeFetchResponse,
  encodeFetchResponse,
  type FetchRequest,
  type FetchResponse,
  mirroringFailure,
  ORIGIN_UNAVAILABLE,
  originReplaced,
} from "./wire.js";

const NOTHING_PICKED: Picked = { messages: [], backlog: { count: 0, through: 0 } };

const FETCH: RpcMethod<FetchRequest, FetchResponse | Refusal> = {
  name: "jetstream.order",
  request: asJson(),
  answer: { encode: encodeFetchResponse, decode: decodeFetchResponse },
  timeoutMs: Infinity,
  lane: "bulk",
};

/** Ends the fetch that waits under this key. */
const WITHDRAW: RpcMethod<string, undefined> = {
  name: "jetstream.withdraw",
  request: TEXT,
  answer: NOTHING,
  timeoutMs: 1000,
  lane: "bulk",
};

/** Counts the consumer as having a subscriber, until the result is called. */
export type Attend = (stream: Stream, consumer: Consumer) => (() => void) | undefined;

const keyOf = ({ taker, feed }: FetchRequest): string => `${taker.id}/${feed}`;

/** A fetch that the origin's leader is answering. A new one under its key, or a withdrawal, ends it. */
interface OpenFetch {
  readonly origin: Stream;
  readonly request: FetchRequest;
  readonly key: string;
  readonly watch: OriginWatch;
  readonly wakeup: Wakeup;
}

export class FetchService {
  readonly #watches = new Map<Stream, OriginWatch>();
  /** By taker and origin key, the watch that had the last fetch. */
  readonly #watchesByKey = new Map<string, OriginWatch>();
  readonly #directory: Directory;
  readonly #attend: Attend;

  constructor(directory: Directory, attend: Attend) {
    this.#directory = directory;
    this.#attend = attend;
    const { rpc } = directory.node;
    rpc.serve(FETCH, (request) => this.#answer(request));
    rpc.serve(WITHDRAW, (key) => this.#close(key));
  }

  /** Takes the fetch to the origin's leader, on whichever node. */
  async send(request: FetchRequest): Promise<FetchResponse | Refusal> {
    const { rpc } = this.#directory.node;
    return (await rpc.callLeader(request.origin.id, FETCH, request)) ?? ORIGIN_UNAVAILABLE;
  }

  withdraw(request: FetchRequest): void {
    const { rpc } = this.#directory.node;
    void rpc.call(rpc.leaderOf(request.origin.id) ?? rpc.self, WITHDRAW, keyOf(request));
  }

  /** A change of retention decides whether a fetch needs a consumer. */
  onConfigured(origin: Stream): void {
    this.#watches.get(origin)?.wakeAll();
  }

  /** What these consumers can deliver may have changed. */
  onConsumers(origin: Stream, consumers: readonly Consumer[]): void {
    this.#watches.get(origin)?.onConsumers(consumers);
  }

  #open(origin: Stream, request: FetchRequest): OpenFetch {
    const key = keyOf(request);
    const watch =
      this.#watches.get(origin) ??
      new OriginWatch(origin, (keys) => {
        this.#watches.delete(origin);
        for (const each of keys) this.#close(each);
      });
    this.#watches.set(origin, watch);
    if (this.#watchesByKey.get(key) !== watch) this.#close(key);
    this.#watchesByKey.set(key, watch);
    return { origin, request, key, watch, wakeup: watch.open(key) };
  }

  #close(key: string): undefined {
    this.#watchesByKey.get(key)?.close(key);
    this.#watchesByKey.delete(key);
  }

  async #answer(request: FetchRequest): Promise<FetchResponse | Refusal> {
    const directory = this.#directory;
    const origin = directory.streams(request.origin.account).get(request.origin.name);
    if (origin?.id !== request.origin.id || origin.stopped || directory.isDeleted(request.taker.id))
      return ORIGIN_UNAVAILABLE;
    const fetch = this.#open(origin, request);
    try {
      // A leader that has been replaced may be behind the position, which would look like another history.
      if (request.position && !isContinuous(origin, request.position) && !(await origin.barrier()))
        return ORIGIN_UNAVAILABLE;
      const picked = await this.#pick(fetch);
      return picked instanceof Refusal ? picked : pack(origin, request, picked);
    } catch (error) {
      if (!(error instanceof FileAccessError)) throw error;
      return mirroringFailure(
        request.taker.mirroredThrough !== undefined,
        "the origin's disk will not give its next messages",
      );
    }
  }

  async #pick(fetch: OpenFetch): Promise<Picked | Refusal> {
    const { origin, request, key, watch, wakeup } = fetch;
    while (watch.isOpen(key, wakeup)) {
      const fetching = origin.messages.prefetch(() => origin.stopped || rehearsePick(fetch));
      if (fetching !== undefined) await fetching;
      if (!watch.isOpen(key, wakeup)) break;
      wakeup.reset();
      if (origin.log.removals.isBusy) {
        origin.log.removals.afterwards(wakeup.notify);
        await wakeup.wait();
        continue;
      }
      let picked: Picked | Refusal | undefined;
      if (needsConsumer(origin, request)) picked = await this.#pickDurably(fetch);
      else if ((picked = await pickDirectly(fetch, request.filters)) === undefined && request.waits)
        await wakeup.wait();
      if (picked !== undefined || !request.waits) return picked ?? NOTHING_PICKED;
    }
    return ORIGIN_UNAVAILABLE;
  }

  /** Finding nothing, it waits for one change of the consumer if the fetch allows. */
  async #pickDurably(fetch: OpenFetch): Promise<Picked | Refusal | undefined> {
    const { origin, request, key, watch, wakeup } = fetch;
    const consumer = await consumerFor(origin, request);
    if (!watch.isOpen(key, wakeup)) return ORIGIN_UNAVAILABLE;
    if (consumer instanceof Refusal) return consumer;
    // Its deletion may have come before the watch on it.
    if (origin.consumers.get(consumer.config.name) !== consumer) return undefined;
    const stopWatching = watch.watchConsumer(consumer, wakeup.notify);
    const release = this.#attend(origin, consumer);
    try {
      const nowMs = origin.log.clock.nowMs();
      const isBeside = withholdsAcks(origin, request);
      const picked = await (isBeside ? pickBeside : pickThrough)(fetch, consumer, nowMs);
      if (picked !== undefined && picked.messages.length > 0) return picked;
      if (!request.waits)
        return isBeside
          ? NOTHING_PICKED
          : { messages: [], backlog: { count: consumer.pendingCount, through: 0 } };
      const pausedMs = nanosecondsToMs(consumer.config.pause_until ?? 0n) - nowMs;
      // A grant that had nothing new may have left the consumer as it was, with more to give.
      if (picked === undefined) await wakeup.wait(pausedMs > 0 ? pausedMs + 1 : Infinity);
      return undefined;
    } finally {
      stopWatching();
      release?.();
    }
  }
}

/** A message that could not be read may yet be repaired, so nothing after it is sent. */
function pack(origin: Stream, request: FetchRequest, picked: Picked): FetchResponse | Refusal {
  const { taker } = request;
  const unreadAt = picked.messages.indexOf(undefined);
  if (unreadAt === 0) return ORIGIN_UNAVAILABLE;
  const read = unreadAt < 0 ? picked.messages : picked.messages.slice(0, unreadAt);
  const messages = read.filter((message) => message !== undefined);
  const first = messages[0]?.sequence ?? Infinity;
  if (first <= (taker.mirroredThrough ?? 0)) return originReplaced(first, taker.mirroredThrough ?? 0);
  const count = picked.backlog.count + picked.messages.length - messages.length;
  return {
    originCreatedMs: nanosecondsToMs(origin.created),
    givesUp: origin.config.retention !== "limits",
    withholdsAcks: withholdsAcks(origin, request),
    backlog: { ...picked.backlog, count },
    messages,
  };
}

// Answers a fetch from a limits stream. It keeps its messages whoever reads them, so no consumer is needed.

interface Picked {
  /** Undefined for one that could not be read. */
  readonly messages: readonly (StoredMessage | undefined)[];
  readonly backlog: Backlog;
}

/** Looks at what `pickDirectly` will, as far as that is cold. */
function rehearsePick({ origin, request, key, watch }: OpenFetch): void {
  const { cold } = origin.log.state.messages.index;
  const from = watch.skipAhead(key, firstWanted(origin, request));
  if (from > cold.last) return;
  const matching = origin.messages.matching(request.filters);
  const reaches = origin.messages.reach();
  let next = matching.next(from);
  for (
    let count = 0, bytes = 0;
    next !== 0 && count < request.messagesMax && bytes < request.softBytes && reaches(next);
    count++
  ) {
    bytes += origin.messages.describe(next)!.recordBytes;
    next = matching.next(next + 1);
  }
  if (next !== 0 && request.backlog === undefined) matching.countFrom(next);
}

/** Reads on from after `settledThrough`. Undefined if there is nothing to send. */
function pickDirectly(
  { origin, request, key, watch }: OpenFetch,
  filters: readonly string[],
  settledThrough = 0,
): Promise<Picked> | undefined {
  const { messagesMax, softBytes, backlog: before } = request;
  const from = Math.max(firstWanted(origin, request), settledThrough + 1);
  const matching = watch.follow(key, filters, from);
  const through = origin.state().lastSequence;
  const sequences: number[] = [];
  const reaches = origin.messages.reach();
  let next = matching.next(from);
  for (let bytes = 0; next !== 0 && sequences.length < messagesMax && bytes < softBytes && reaches(next);) {
    sequences.push(next);
    bytes += origin.messages.describe(next)!.recordBytes;
    next = matching.next(next + 1);
  }
  if (sequences.length === 0) return undefined;

  // Counting a filter's messages visits each, so a long backlog is counted once and then kept up.
  const countRest = (): number => {
    if (before === undefined || before.through < next || before.through > through)
      return matching.countFrom(next);
    const count = before.count + matching.countFrom(before.through + 1) - sequences.length;
    return Math.max(1, Math.min(count, through - next + 1));
  };
  const backlog = { count: next === 0 ? 0 : countRest(), through };
  return Promise.resolve(origin.messages.read(sequences)).then((messages) => ({ messages, backlog }));
}

// Answers a fetch through a consumer. A message is acknowledged only by a later fetch, whose position shows that the
// taker has committed it, so a fault on either side can repeat a delivery and never lose one.

/** Whether an acknowledgement would leave a stored message with no copy that outlasts a restart. */
function withholdsAcks(origin: Stream, { taker }: FetchRequest): boolean {
  return taker.isVolatile === true && origin.config.retention !== "limits" && !origin.log.isVolatile;
}

/** Reads what the consumer holds on to, and leaves the consumer where it is. Undefined if there is nothing to send. */
function pickBeside(fetch: OpenFetch, consumer: Consumer, nowMs: number): Promise<Picked> | undefined {
  if (consumer.obstacle(nowMs) === "paused") return undefined;
  const filters = filtersOf(consumer.config);
  const { ackFloor, delivered } = consumer.progress();
  const settledThrough = (consumer.ackPendingCount > 0 ? ackFloor : delivered).streamSequence;
  return pickDirectly(fetch, filters.length > 0 ? filters : [">"], settledThrough);
}

/** Undefined if there is nothing to send. */
async function pickThrough(
  { origin, request, key, watch }: OpenFetch,
  consumer: Consumer,
  nowMs: number,
): Promise<Picked | undefined> {
  watch.unfollow(key);
  const untaken = firstUntaken(origin, request);
  if ((consumer.outstanding("ack_limit")?.sequence ?? Infinity) < untaken)
    origin.consumers.acknowledge(consumer, { kind: "ack", sequence: untaken - 1 });
  const obstacle = consumer.obstacle(nowMs);
  const isHeld = obstacle === "paused" || obstacle === "backing_off";
  if (isHeld || consumer.pendingCount + consumer.ackPendingCount === 0) return undefined;

  // Next to each other in the log, so the grant starts at the oldest unacknowledged message even if a leader
  // that has been replaced is fetching too.
  origin.consumers.rewind(consumer);
  const limits = { messages: request.messagesMax, bytes: Infinity, softBytes: request.softBytes };
  return new Promise((resolve, reject) => {
    origin.consumers.deliver(consumer, limits, ({ deliveries }) => {
      // Someone may have reset the consumer to before the position. The next round acknowledges those.
      const sequences = deliveries.map(({ sequence }) => sequence).filter((sequence) => sequence >= untaken);
      const backlog = { count: consumer.pendingCount, through: 0 };
      Promise.resolve(origin.messages.readGranted(sequences)).then(
        (messages) => resolve({ messages, backlog }),
        reject,
      );
    });
  });
}
