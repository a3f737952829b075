import { presenceSubject } from "../../routing/leaves.js";
import type { LeafArrival, Subscriber } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";

/**
 * Watches the leaf links that a consumer's pulls have come by. A link that ends loses the deliveries that were on it,
 * and the worker behind it is told nothing, so it would go on with later ones.
 */
export class LinkWatch {
  readonly #router: Router;
  readonly #onLoss: () => void;
  /** By the cluster at the other end. */
  readonly #stops = new Map<string, () => void>();

  /** The router is the global account's. */
  constructor(router: Router, onLoss: () => void) {
    this.#router = router;
    this.#onLoss = onLoss;
  }

  add({ cluster }: LeafArrival): void {
    if (this.#stops.has(cluster)) return;
    const subject = presenceSubject(cluster);
    const present = (): Subscriber[] =>
      this.#router.subscribers(subject).filter((each) => each.subject === subject);
    const links = present();
    if (links.length === 0) return;
    const stop = this.#router.watchInterest(subject, () => {
      const now = present();
      // A leaf that has moved to another node may pull again before its old link is known to be dead.
      if (now.length === links.length && links.every((link) => now.includes(link))) return;
      stop();
      this.#stops.delete(cluster);
      this.#onLoss();
    });
    this.#stops.set(cluster, stop);
  }

  stop(): void {
    for (const stop of this.#stops.values()) stop();
  }
}
