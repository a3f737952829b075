// The origin's side of mirrors and sources. An order that finds nothing waits here, with no timer and no traffic,
// until there is a message. Its taker needs no heartbeat, since a call fails when its link does.
import type { Directory } from "../../../node/directory.js";
import type { Clock } from "../../../platform/clock.js";
import { FileAccessError } from "../../../store/errors.js";
import { Refusal } from "../../../support/refusal.js";
import type { Consumer, Stream } from "../../leader/stream.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import { nanosecondsToMs } from "../../../support/time.js";
import { Bell } from "./bell.js";
import { DirectSupply, type Picked } from "./direct-supply.js";
import { pickBeside, pickThrough, withholdsAcks } from "./durable-supply.js";
import { feedFailure, ORIGIN_UNAVAILABLE, originReplaced } from "./errors.js";
import { isContinuous } from "./resume-point.js";
import { consumerFor, needsConsumer } from "./sourcing-consumers.js";
import { decodeShipment, encodeShipment, type Order, type Shipment } from "./wire.js";

const ORDER_METHOD = "jetstream.order";
const WITHDRAW_METHOD = "jetstream.withdraw";
const WITHDRAW_WAIT_MS = 1000;
const NOTHING: Picked = { messages: [], backlog: { count: 0, through: 0 } };

export interface SupplierOptions {
  readonly clock: Clock;
  readonly directory: Directory;
  /** Counts the consumer as having a subscriber, until the result is called. */
  readonly attend: (stream: Stream, consumer: Consumer) => (() => void) | undefined;
}

const keyOf = ({ taker, feed }: Order): string => `${taker.id}/${feed}`;

export class Supplier {
  readonly #options: SupplierOptions;
  /** A feed has one order here at most: a new one, or a withdrawal, rings the last one's bell. */
  readonly #open = new Map<string, Bell>();

  constructor(options: SupplierOptions) {
    const mesh = options.directory.cluster?.mesh;
    this.#options = options;
    mesh?.serve(ORDER_METHOD, async (_, request) =>
      encodeShipment(await this.#fill(decodeJson<Order>(request))),
    );
    mesh?.serve(WITHDRAW_METHOD, async (_, request) => {
      this.#close(request.toString());
      return Buffer.alloc(0);
    });
  }

  /** Takes the order to the origin's leader, on whichever node. */
  async place(order: Order): Promise<Shipment | Refusal> {
    const { cluster } = this.#options.directory;
    const leader = cluster?.leaderOf(order.origin.id);
    if (!cluster || leader === cluster.mesh.self) return this.#fill(order);
    if (leader === undefined) return ORIGIN_UNAVAILABLE;
    const answer = await cluster.mesh.call(leader, ORDER_METHOD, encodeJson(order), "bulk", Infinity);
    return answer ? decodeShipment(answer) : ORIGIN_UNAVAILABLE;
  }

  withdraw(order: Order): void {
    const { cluster } = this.#options.directory;
    const leader = cluster?.leaderOf(order.origin.id);
    if (!cluster || leader === undefined || leader === cluster.mesh.self) this.#close(keyOf(order));
    else void cluster.mesh.call(leader, WITHDRAW_METHOD, Buffer.from(keyOf(order)), "bulk", WITHDRAW_WAIT_MS);
  }

  #close(key: string): void {
    this.#open.get(key)?.ring();
    this.#open.delete(key);
  }

  async #fill(order: Order): Promise<Shipment | Refusal> {
    const { clock, directory } = this.#options;
    const origin = directory.streams(order.origin.account).get(order.origin.name);
    if (origin?.id !== order.origin.id || directory.isDeleted(order.taker.id)) return ORIGIN_UNAVAILABLE;
    const key = keyOf(order);
    const bell = new Bell(clock);
    this.#close(key);
    this.#open.set(key, bell);
    const stopWatching = origin.copier.watch(bell.ring);
    try {
      // A leader that has been replaced may be behind the position, which would look like another history.
      if (order.position && !isContinuous(origin, order.position) && !(await origin.barrier()))
        return ORIGIN_UNAVAILABLE;
      const picked = await this.#pick(origin, order, bell);
      return picked instanceof Refusal ? picked : pack(origin, order, picked);
    } catch (error) {
      if (!(error instanceof FileAccessError)) throw error;
      return feedFailure(
        order.taker.mirroredThrough !== undefined,
        "the origin's disk will not give its next messages",
      );
    } finally {
      stopWatching();
      if (this.#open.get(key) === bell) this.#open.delete(key);
    }
  }

  async #pick(origin: Stream, order: Order, bell: Bell): Promise<Picked | Refusal> {
    const direct = new DirectSupply(origin, order);
    while (!origin.stopped && this.#open.get(keyOf(order)) === bell) {
      bell.reset();
      let picked: Picked | Refusal | undefined;
      if (needsConsumer(origin, order)) picked = await this.#pickDurably(origin, order, bell);
      else if ((picked = await direct.pick()) === undefined && order.waits) await bell.wait();
      if (picked !== undefined || !order.waits) return picked ?? NOTHING;
    }
    return ORIGIN_UNAVAILABLE;
  }

  /** Finding nothing, it waits for one change if the order allows. */
  async #pickDurably(origin: Stream, order: Order, bell: Bell): Promise<Picked | Refusal | undefined> {
    const { clock, attend } = this.#options;
    const consumer = await consumerFor(origin, order);
    if (consumer instanceof Refusal) return origin.stopped ? ORIGIN_UNAVAILABLE : consumer;
    const release = attend(origin, consumer);
    try {
      const nowMs = clock.nowMs();
      const isBeside = withholdsAcks(origin, order);
      const picked = await (isBeside ? pickBeside : pickThrough)(origin, consumer, order, nowMs);
      if (picked !== undefined && picked.messages.length > 0) return picked;
      if (!order.waits)
        return isBeside ? NOTHING : { messages: [], backlog: { count: consumer.pendingCount, through: 0 } };
      const pausedMs = nanosecondsToMs(consumer.config.pause_until ?? 0n) - nowMs;
      await bell.wait(pausedMs > 0 ? pausedMs + 1 : Infinity);
      return undefined;
    } finally {
      release?.();
    }
  }
}

/** A message that could not be read may yet be repaired, so nothing after it is sent. */
function pack(origin: Stream, order: Order, picked: Picked): Shipment | Refusal {
  const { taker } = order;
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
    withholdsAcks: withholdsAcks(origin, order),
    backlog: { ...picked.backlog, count },
    messages,
  };
}
