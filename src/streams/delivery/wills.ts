import type { Resumption } from "./resumption.js";

/** From a leader, as an ordered push consumer is made; and without a resumption, as it is deleted. */
export interface Will {
  readonly group: number;
  readonly consumer: string;
  readonly resumption?: Resumption;
}

/**
 * The ordered push consumers of other nodes, in case they die with nothing passed on. Each is kept as it
 * began: its client drops a delivery that is out of turn, and at once asks again from where it has got to.
 */
export class Wills {
  /** By node, group and name. */
  readonly #byNode = new Map<string, Map<number, Map<string, Resumption>>>();

  note(node: string, { group, consumer, resumption }: Will): void {
    const groups = this.#byNode.get(node) ?? new Map<number, Map<string, Resumption>>();
    const consumers = groups.get(group) ?? new Map<string, Resumption>();
    this.#byNode.set(node, groups.set(group, consumers));
    if (resumption) consumers.set(consumer, resumption);
    else consumers.delete(consumer);
    if (consumers.size === 0) groups.delete(group);
  }

  revoke(node: string, group: number): void {
    this.#byNode.get(node)?.delete(group);
  }

  take(node: string): [group: number, consumers: Resumption[]][] {
    const groups = this.#byNode.get(node) ?? [];
    this.#byNode.delete(node);
    return [...groups].map(([group, consumers]) => [group, [...consumers.values()]]);
  }
}
