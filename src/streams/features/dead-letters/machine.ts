// `holdfast.dead_letter`. A message that dies leaves the consumer's pending messages, so it holds up no delivery,
// and enters its dead-letter queue, where it holds the message against retention as an unacknowledged one would.
import { deadLetterSubjectOf } from "../../machine/config.js";
import type { ConsumerState } from "../../machine/consumer/consumer-state.js";
import { EXHAUSTED, SETTLED } from "../../machine/consumer/pending.js";
import { dropLetter, releaseMessage } from "../../machine/retention.js";
import type { MachineState } from "../../machine/state.js";
import { type DeadLetter, DeadLetterQueue, type LetterRoute } from "./state.js";

/** What a consumer's leader has learnt about its letters. */
export interface LetterProgress {
  /** The letters up to this position are stored. */
  readonly through: number;
  /** Where the rest are about to be sent; null if they are known not to have arrived by the present route. */
  readonly route?: LetterRoute | null;
}

/** Puts a pending message in the dead-letter queue. False if the consumer has no dead-letter subject. */
export function addDeadLetter(
  state: MachineState,
  consumer: ConsumerState,
  row: number,
  reason: DeadLetter["reason"],
): boolean {
  const { pending, config } = consumer;
  const subject = deadLetterSubjectOf(config);
  if (subject === undefined) return false;
  const letter = { sequence: pending.sequence(row), deliveries: pending.deliveries(row), reason };
  (consumer.deadLetters ??= new DeadLetterQueue(subject, state.messages)).add(letter, state.nowMicroseconds);
  state.withDeadLetters.add(consumer);
  state.change(consumer);
  consumer.conclude(row, SETTLED);
  return true;
}

/** Follows a change of configuration. Messages that ran out of deliveries before it become letters too. */
export function configureDeadLetters(state: MachineState, consumer: ConsumerState): void {
  const { pending, config, deadLetters } = consumer;
  const subject = deadLetterSubjectOf(config);
  if (subject === undefined) return;
  deadLetters?.changeSubject(subject);
  pending.forEach((row) => {
    if (pending.state(row) === EXHAUSTED) addDeadLetter(state, consumer, row, "max_deliver");
  });
}

export function recordLetterProgress(
  state: MachineState,
  consumer: ConsumerState,
  { through, route }: LetterProgress,
): void {
  const { deadLetters } = consumer;
  if (deadLetters === undefined) return;
  for (const { position, sequence } of deadLetters.all()) {
    if (position > through) break;
    dropLetter(state, consumer, sequence);
    releaseMessage(state, sequence);
  }
  if (route !== undefined) deadLetters.reroute(route ?? undefined);
}
