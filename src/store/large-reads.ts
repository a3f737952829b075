import { LINKS_POLL_MS } from "../platform/budget.js";
import { nextTurn } from "../platform/clock.js";
import { Serial } from "../support/serial.js";
import type { StoreContext } from "./context.js";

/**
 * Has gets of large messages take turns. Each answer is copied several times in one step, and may then wait on a link,
 * so a few at once would stall the node or overflow that link.
 */
export class LargeReads {
  readonly #context: StoreContext;
  readonly #turns = new Serial();

  constructor(context: StoreContext) {
    this.#context = context;
  }

  /** The caller is to send what it has read before it waits for anything else. */
  run<T>(read: () => T | Promise<T>): Promise<T> {
    const { clock, budget } = this.#context.platform;
    return this.#turns.run(async () => {
      // The answer to the read before this one is counted once its turn has ended.
      await nextTurn(clock);
      while (budget.areLinksBacklogged)
        await new Promise<void>((resolve) => clock.after(LINKS_POLL_MS, resolve));
      return read();
    });
  }
}
