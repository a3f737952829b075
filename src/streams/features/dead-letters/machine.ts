// `holdfast.dead_letter`. A message that dies leaves the consumer's pending messages, so it holds up no delivery,
// and enters its outbox, where it holds the message against retention as an unacknowledged one would.
import { deadLetterSubjectOf } from "../../machine/config.js";
import type { ConsumerState } from "../../machine/consumer/consumer-state.js";
import { EXHAUSTED, SETTLED } from "../../machine/consumer/pending.js";
import { dropLetter, releaseMessage } from "../../machine/retention.js";
import type { MachineState } from "../../machine/state.js";
import { type Letter, Outbox, type Route } from "./state.js";

/** What a consumer's leader has learnt about its letters. */
export interface Posting {
  /** The letters up to this position are stored. */
  readonly through: number;
  /** Where the rest are about to be sent; null if they are known not to have arrived by the present route. */
  readonly route?: Route | null;
}

/** Puts a pending message in the outbox. False if the consumer has no dead-letter subject. */
export function bury(
  state: MachineState,
  consumer: ConsumerState,
  row: number,
  reason: Letter["reason"],
): boolean {
  const { pending, config } = consumer;
  const subject = deadLetterSubjectOf(config);
  if (subject === undefined) return false;
  const letter = { sequence: pending.sequence(row), deliveries: pending.deliveries(row), reason };
  (consumer.outbox ??= new Outbox(subject, state.messages)).add(letter, state.nowMicroseconds);
  state.posting.add(consumer);
  state.change(consumer);
  consumer.conclude(row, SETTLED);
  return true;
}

/** Follows a change of configuration. Messages that ran out of deliveries before it become letters too. */
export function configureDeadLetters(state: MachineState, consumer: ConsumerState): void {
  const { pending, config, outbox } = consumer;
  const subject = deadLetterSubjectOf(config);
  if (subject === undefined) return;
  outbox?.changeSubject(subject);
  pending.forEach((row) => {
    if (pending.state(row) === EXHAUSTED) bury(state, consumer, row, "max_deliver");
  });
}

export function recordPosting(
  state: MachineState,
  consumer: ConsumerState,
  { through, route }: Posting,
): void {
  const { outbox } = consumer;
  if (outbox === undefined) return;
  state.change(consumer);
  for (const { position, sequence } of outbox.all()) {
    if (position > through) break;
    dropLetter(state, consumer, sequence);
    releaseMessage(state, sequence);
  }
  if (route !== undefined) outbox.reroute(route ?? undefined);
}
