import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { ConsumerState } from "./consumer/consumer-state.js";
import type { Abandoned } from "./consumer/consumer.js";

export interface Arrival {
  readonly message: StoredMessage;
  /** The sequence of the last message that the stream had on its subject; 0 if it had none. */
  readonly previousOnSubject: number;
}

/**
 * What applying commands has brought about, for the leader to act on. Other replicas discard it. Most batches only
 * store messages, so each list is made when it is first needed.
 */
export class Effects {
  configured = false;
  /** The machine has heard that the wall clock was set. */
  clockSet = false;
  /** A purge, a rollup or a plain delete has removed messages. Every replica acts on this effect. */
  purged = false;
  put: ConsumerState[] | undefined = undefined;
  deleted: ConsumerState[] | undefined = undefined;
  /** What these can deliver, or when their leases end, may have changed. */
  touched: Set<ConsumerState> | undefined = undefined;
  /** For each message that came or went, the consumers that match it. A list is shared, and is not repeated in a row. */
  matched: (readonly ConsumerState[])[] | undefined = undefined;
  abandoned: (readonly [ConsumerState, Abandoned])[] | undefined = undefined;
  /** The messages that were stored, if the stream republishes. */
  arrivals: Arrival[] | undefined = undefined;

  touch(consumer: ConsumerState): void {
    (this.touched ??= new Set()).add(consumer);
  }

  noteMatched(consumers: readonly ConsumerState[]): void {
    if (consumers.length > 0 && this.matched?.at(-1) !== consumers) (this.matched ??= []).push(consumers);
  }
}
