import type { Random } from "../../../src/platform/random.js";

/** Marsaglia's xorshift128, with its state spread by a multiplicative hash so that nearby seeds differ. */
export class SeededRandom implements Random {
  private readonly state = new Uint32Array(4);

  constructor(seed: number) {
    let mixed = seed >>> 0;
    for (let word = 0; word < this.state.length; word++) {
      mixed = Math.imul(mixed ^ (mixed >>> 15), 0x2c1b3c6d) + 0x9e3779b9;
      mixed = Math.imul(mixed ^ (mixed >>> 13), 0x297a2d39);
      this.state[word] = mixed;
    }
    for (let round = 0; round < 16; round++) this.fraction();
  }

  fraction(): number {
    const state = this.state;
    const oldest = state[0]! ^ (state[0]! << 11);
    const newest = state[3]!;
    state[0] = state[1]!;
    state[1] = state[2]!;
    state[2] = newest;
    state[3] = newest ^ (newest >>> 19) ^ oldest ^ (oldest >>> 8);
    return state[3] / 2 ** 32;
  }

  bytes(length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length);
    for (let index = 0; index < length; index++) bytes[index] = this.fraction() * 256;
    return bytes;
  }

  /** Both ends are included. */
  integer(min: number, max: number): number {
    return min + Math.floor(this.fraction() * (max - min + 1));
  }

  /** Each order of magnitude between the ends is as likely as any other. */
  spread(min: number, max: number): number {
    return min * (max / min) ** this.fraction();
  }

  chance(probability: number): boolean {
    return this.fraction() < probability;
  }

  pick<Item>(items: readonly Item[]): Item {
    if (items.length === 0) throw new Error("nothing to pick from");
    return items[this.integer(0, items.length - 1)]!;
  }

  weighted<Item>(choices: readonly (readonly [weight: number, item: Item])[]): Item {
    let remaining = this.fraction() * choices.reduce((sum, [weight]) => sum + weight, 0);
    for (const [weight, item] of choices) {
      remaining -= weight;
      if (remaining < 0) return item;
    }
    throw new Error("no choice has any weight");
  }
}
