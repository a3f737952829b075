import { type ConsumerConfig, filtersOf } from "../config.js";
import { Filter } from "../index/filter.js";
import { releaseUnwanted } from "../retention.js";
import type { MachineState } from "../state.js";
import { fallDue } from "./acknowledge.js";
import { ConsumerState, LOCAL } from "./consumer-state.js";
import { configureDeadLetters } from "./dead-letters.js";
import { DUE, LEASED, SETTLED } from "./pending.js";
import { rewind } from "./stream-order.js";

/** Creates the consumer, or reconfigures the one that has this name and id. */
export function putConsumer(
  state: MachineState,
  id: number,
  config: ConsumerConfig,
  created: bigint,
  start?: number,
): ConsumerState {
  let consumer = state.consumers.byName.get(config.name);
  if (consumer?.id === id) reconfigure(state, consumer, config);
  else {
    // One that only an earlier leader knew may have had the name.
    if (consumer !== undefined) deleteConsumer(state, consumer);
    consumer = new ConsumerState(id, config, created, state.messages);
    consumer.cursor.start(config, start);
    consumer.lanes?.skipThrough(consumer.cursor.passed);
    consumer.raiseFloor();
    state.consumers.add(consumer);
    state.lastConsumerId = Math.max(state.lastConsumerId, id);
  }
  state.change(consumer);
  state.effects.put.push(consumer);
  return consumer;
}

export function deleteConsumer(state: MachineState, consumer: ConsumerState): void {
  state.change(consumer);
  state.consumers.delete(consumer);
  state.posting.delete(consumer);
  state.effects.deleted.push(consumer);
  if (consumer.id !== LOCAL) releaseUnwanted(state);
}

function reconfigure(state: MachineState, consumer: ConsumerState, config: ConsumerConfig): void {
  const { pending, cursor } = consumer;
  const grantedMs: number[] = [];
  pending.forEach((row) => grantedMs.push(pending.deadlineMs(row) - consumer.leaseMs(pending.charges(row))));
  const { order } = consumer;
  consumer.configure(config);
  // A new ack_wait or max_deliver applies to what is already out.
  const granted = grantedMs.values();
  pending.forEach((row) => {
    const deadlineMs = granted.next().value! + consumer.leaseMs(pending.charges(row));
    if (pending.state(row) === LEASED && !pending.isDelayed(row)) pending.lease(row, deadlineMs);
    else if (pending.state(row) === DUE) fallDue(state, consumer, row);
  });
  configureDeadLetters(state, consumer);
  if (consumer.order === "stream" && order !== "stream") rewind(pending);

  const subjects = filtersOf(config);
  if (subjects.join(" ") === cursor.filter.subjects.join(" ")) return;
  state.consumers.delete(consumer);
  cursor.refilter(new Filter(state.messages.index, subjects));
  state.consumers.add(consumer);
  // A removal is announced only to the consumers that match, so none may hold on to a message that does not.
  pending.forEach((row) => {
    if (!cursor.filter.includes(pending.sequence(row))) consumer.conclude(row, SETTLED);
  });
  consumer.lanes?.rebuild();
  if (consumer.id !== LOCAL) releaseUnwanted(state);
}
