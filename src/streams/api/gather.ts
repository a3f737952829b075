import type { StreamDefinition } from "../definition.js";
import { Refusal } from "../../support/refusal.js";
import { type MaybePromise, allOf, andThen } from "../../support/maybe.js";
import type { ApiContext } from "./endpoint.js";
import type { Errand } from "./errand.js";
import { LEADER_WAIT_MS } from "./leaders.js";

/** Asks each leader once, about all of these streams that it leads. Those that do not answer are left out. */
export function gather<Output>(
  context: ApiContext,
  definitions: Iterable<StreamDefinition>,
  errand: Errand<readonly string[], Output>,
): MaybePromise<Output[]> {
  const namesByLeader = new Map<string, string[]>();
  for (const { id, config } of definitions) {
    const leader = context.leaders.leaderOf(context, id);
    if (leader === undefined) continue;
    const names = namesByLeader.get(leader);
    if (names) names.push(config.name);
    else namesByLeader.set(leader, [config.name]);
  }
  const asked = [...namesByLeader].map(([leader, names]) =>
    context.leaders.askNode(context, leader, errand, names, LEADER_WAIT_MS),
  );
  return andThen(allOf<Output | Refusal>(asked), (outcomes) =>
    outcomes.filter((outcome): outcome is Output => !(outcome instanceof Refusal)),
  );
}
