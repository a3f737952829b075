// Makes a stream's machine throw. Each throw comes after the real work, so the state is left ahead of its applied index.
import type { AnyGroup } from "../../src/replica/group.js";
import { StreamReplica } from "../../src/streams/replica.js";

export const PLANTED = "a planted bug";
export const STEPS = ["load", "prepare", "apply", "perform", "compact", "freeze"] as const;
type Step = (typeof STEPS)[number];

let bug: { readonly step: Step; readonly strikes: (group: AnyGroup) => boolean } | undefined;

for (const method of [...STEPS, "replay"] as const) {
  const real = StreamReplica.prototype[method] as (this: StreamReplica, ...args: unknown[]) => unknown;
  // A replay applies a sole replica's log, so a bug in applying is met there too.
  const step = method === "replay" ? "apply" : method;
  Object.assign(StreamReplica.prototype, {
    [method](this: StreamReplica, ...args: unknown[]): unknown {
      const result = real.apply(this, args);
      if (bug?.step !== step || !bug.strikes(this.group)) return result;
      return result instanceof Promise ? result.then(fail) : fail();
    },
  });
}

function fail(): never {
  throw new TypeError(PLANTED);
}

/** Gives the way to remove it, as an upgrade would. */
export function plantBug(step: Step, strikes: (group: AnyGroup) => boolean): () => void {
  bug = { step, strikes };
  return () => (bug = undefined);
}
