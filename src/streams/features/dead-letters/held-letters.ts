// What retention has to know of dead letters. A letter may outlast its consumer's filter, so these do not go by subject.
import type { MachineState } from "../../machine/state.js";
import type { ConsumerState } from "../../machine/consumer/consumer-state.js";

export function isDeadLetter(state: MachineState, sequence: number): boolean {
  if (state.posting.size === 0) return false;
  for (const { outbox } of state.posting) if (outbox?.has(sequence) === true) return true;
  return false;
}

/** The stream is losing the message. Unless `quietly`, its consumers report that. */
export function loseLetters(state: MachineState, sequence: number, quietly: boolean): void {
  for (const consumer of state.posting) {
    const letter = consumer.outbox?.get(sequence);
    if (letter === undefined) continue;
    dropLetter(state, consumer, sequence);
    state.change(consumer);
    if (quietly) continue;
    state.effects.abandoned.push([
      consumer,
      { cause: "removed", sequence, consumerSequence: 0, deliveryCount: letter.deliveries, reason: "" },
    ]);
  }
}

/** The stream has been emptied. */
export function loseAllLetters(state: MachineState): void {
  for (const consumer of state.posting)
    for (const { sequence } of consumer.outbox?.all() ?? []) dropLetter(state, consumer, sequence);
}

export function dropLetter(state: MachineState, consumer: ConsumerState, sequence: number): void {
  consumer.outbox?.delete(sequence);
  if (consumer.outbox?.size === 0) state.posting.delete(consumer);
}
