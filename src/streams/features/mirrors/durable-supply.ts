// Fills an order through a consumer. A message is acknowledged only by a later order, whose position shows that the
// taker has committed it, so a fault on either side can repeat a delivery and never lose one.
import { filtersOf } from "../../machine/config.js";
import type { Consumer, Stream } from "../../leader/stream.js";
import { DirectSupply, type Picked } from "./direct-supply.js";
import { firstUntaken } from "./resume-point.js";
import type { Order } from "./wire.js";

/** Whether an acknowledgement would leave a stored message with no copy that outlasts a restart. */
export function withholdsAcks(origin: Stream, { taker }: Order): boolean {
  return taker.isVolatile === true && origin.config.retention !== "limits" && !origin.copier.isVolatile;
}

/** Reads what the consumer holds on to, and leaves the consumer where it is. Undefined if there is nothing to send. */
export function pickBeside(
  origin: Stream,
  consumer: Consumer,
  order: Order,
  nowMs: number,
): Promise<Picked> | undefined {
  if (consumer.obstacle(nowMs) === "paused") return undefined;
  const filters = filtersOf(consumer.config);
  const { ackFloor, delivered } = consumer.progress();
  const settledThrough = (consumer.ackPendingCount > 0 ? ackFloor : delivered).streamSequence;
  return new DirectSupply(
    origin,
    { ...order, filters: filters.length > 0 ? filters : [">"] },
    settledThrough,
  ).pick();
}

/** Undefined if there is nothing to send. */
export async function pickThrough(
  origin: Stream,
  consumer: Consumer,
  order: Order,
  nowMs: number,
): Promise<Picked | undefined> {
  const untaken = firstUntaken(origin, order);
  if ((consumer.outstanding("ack_limit")?.sequence ?? Infinity) < untaken)
    origin.acknowledge(consumer, { kind: "ack", sequence: untaken - 1 });
  const obstacle = consumer.obstacle(nowMs);
  const isHeld = obstacle === "paused" || obstacle === "backing_off";
  if (isHeld || consumer.pendingCount + consumer.ackPendingCount === 0) return undefined;

  // Next to each other in the log, so the grant starts at the oldest unacknowledged message even if a leader
  // that has been replaced is ordering too.
  origin.rewind(consumer);
  const budget = { messages: order.messagesMax, bytes: Infinity, softBytes: order.softBytes };
  return new Promise((resolve, reject) => {
    origin.deliver(consumer, budget, ({ deliveries }) => {
      // Someone may have reset the consumer to before the position. The next round acknowledges those.
      const sequences = deliveries.map(({ sequence }) => sequence).filter((sequence) => sequence >= untaken);
      const backlog = { count: consumer.pendingCount, through: 0 };
      Promise.resolve(origin.read(sequences)).then((messages) => resolve({ messages, backlog }), reject);
    });
  });
}
