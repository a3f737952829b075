// Sorts differences into those that are deliberate and those that are not.
import type { Difference } from "./compare.js";
import { EXCUSES } from "./deliberate.js";
import type { Case, Excuse } from "./excuse.js";

export interface Verdict {
  readonly excuses: readonly Excuse[];
  readonly unexcused: readonly Difference[];
}

/** For the life of one pair of streams. */
export class Judge {
  /** An excused difference in a consumer's progress stays until one side's value moves, and so does its excuse. */
  readonly #standing = new Set<string>();

  judge(found: readonly Difference[], facts: Case): Verdict {
    const excuses: Excuse[] = [];
    const unexcused = found.filter((difference) => {
      const key = keyOf(difference);
      if (this.#standing.has(key)) return false;
      const excuse = EXCUSES.find(({ covers }) => covers(difference, facts));
      if (!excuse) return true;
      excuses.push(excuse);
      if (/^consumers\.\w+\.(delivered|ack_floor)/.test(key) && !excuse.parts) this.#standing.add(key);
      return false;
    });
    return { excuses, unexcused };
  }
}

export function haveParted({ excuses, unexcused }: Verdict): boolean {
  return unexcused.length > 0 || excuses.some(({ parts }) => parts);
}

function keyOf({ path, ours, theirs }: Difference): string {
  return `${path} ${String(ours)} ${path.endsWith("last_active") ? Boolean(theirs) : String(theirs)}`;
}
