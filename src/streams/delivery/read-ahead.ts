import type { Timer } from "../../platform/clock.js";
import { unlessUnreadable } from "../../store/errors.js";
import type { GrantLimits } from "../machine/consumer/consumer.js";
import { type RehearsedGrant, rehearseGrant } from "../machine/rehearsal.js";
import type { ConsumerContext } from "./context.js";

const REREAD_MS = 500;

/**
 * Reads the cold rows that a consumer's grant will need, before it is asked for. A slow or failing read then holds up that
 * consumer alone. Once the grant is in the log, it would hold up the whole stream.
 */
export class ReadAhead {
  /** No grant may be asked for now. The consumer is woken when that ends. */
  isBusy = false;
  /** The last read failed. */
  #hasFailed = false;
  readonly #host: ConsumerContext;
  #rehearsed: RehearsedGrant = { through: 0, messagesMax: Infinity };
  /** The next grant goes ahead whatever it needs, or a cache that is too small would hold it up for good. */
  #hasJustRead = false;
  #retry: Timer | undefined = undefined;
  #stopped = false;

  constructor(host: ConsumerContext) {
    this.#host = host;
  }

  /** It has failed to read, and has not stopped trying. */
  get isFailing(): boolean {
    return this.#hasFailed && this.isBusy;
  }

  /**
   * Gives the limits with which the grant may be asked for now. `isFirst` says that no other is on its way. If it gives
   * none, `onRead` is called later, and the consumer then decides afresh what to ask for, since its client may have gone.
   */
  allow(limits: GrantLimits, isFirst: boolean, onRead: () => void): GrantLimits | undefined {
    const { context, consumer } = this.#host;
    const { stream } = context;
    const { state, group, clock } = stream.log;
    if (state.messages.index.cold.isEmpty || !stream.consumers.exists(consumer)) return limits;
    const from = isFirst ? 0 : this.#rehearsed.through;
    const reading = this.#hasJustRead
      ? undefined
      : stream.messages.prefetch(() => (this.#rehearsed = rehearseGrant(state, consumer, limits, from)));
    this.#hasJustRead = false;
    if (reading === undefined) {
      this.#hasFailed = false;
      return { ...limits, messages: Math.min(limits.messages, this.#rehearsed.messagesMax) };
    }
    const resume = (): void => {
      this.isBusy = false;
      this.#host.wake();
    };
    const end = group.guarded((failure: { error: unknown } | undefined) => {
      if (this.#stopped) return;
      if (failure !== undefined) unlessUnreadable(failure.error);
      this.#hasJustRead = failure === undefined;
      this.#hasFailed = failure !== undefined;
      onRead();
      if (this.#hasFailed) this.#retry = clock.after(REREAD_MS, resume);
      else resume();
    });
    this.isBusy = true;
    reading.then(
      () => end(undefined),
      (error: unknown) => end({ error }),
    );
    return undefined;
  }

  stop(): void {
    this.#stopped = true;
    this.#retry?.cancel();
  }
}
