// A stream that is being restored is in the catalog, so that it has replicas and a leader, but has neither its name
// nor its subjects there until it is whole. A crash at any point therefore leaves all of it or nothing.
import type { StreamDefinition } from "../../definition.js";
import { CATALOG_GROUP } from "../../../node/definition.js";
import type { StreamConfig } from "../../machine/config.js";
import { Refusal } from "../../../support/refusal.js";
import type { Stream } from "../../leader/stream.js";
import { checkStreamLimits } from "../../api/account-limits.js";
import { type ApiContext, findDefinition } from "../../api/endpoint.js";
import { asCatalogLeader, type Errand } from "../../api/errand.js";

/** How often the leader of a staged stream looks whether anyone is still filling it. */
const ORPHAN_CHECK_MS = 15_000;

const NAME_IN_USE = new Refusal(400, 10130, "stream name already in use, cannot restore");

export function restoreFailure(why: string): Refusal {
  return new Refusal(500, 10062, `restore failed: ${why}`);
}

export const STAGE_STREAM: Errand<StreamConfig, StreamDefinition> = {
  name: "stageStream",
  effect: "change",
  run: (context, config) =>
    asCatalogLeader(context, () => context.directory.stage(context.account, () => admit(context, config))),
};

export const REVEAL_STREAM: Errand<{ id: number; lastSequence: number }, StreamDefinition> = {
  name: "revealStream",
  // Asking twice does no harm, and this lets it be tried again through a change of leader.
  effect: "read",
  run: (context, { id, lastSequence }) =>
    asCatalogLeader(context, () =>
      context.directory.reveal(id, lastSequence, (config) => admit(context, config)),
    ),
};

export const DISCARD_STREAM: Errand<number, true> = {
  name: "discardStream",
  effect: "read",
  run: (context, id) => asCatalogLeader(context, () => context.directory.discard(id)),
};

/** A restore ends with the leader that began it. This removes what it leaves, and what a client never began to fill. */
export async function discardIfOrphaned(context: ApiContext, stream: Stream): Promise<void> {
  const { transfers, directory, leaders } = context;
  while ((await transfers.sleep(ORPHAN_CHECK_MS)) && directory.staged.get(stream.id) === stream) {
    if (!transfers.has(stream)) await leaders.ask(context, CATALOG_GROUP, DISCARD_STREAM, stream.id);
  }
}

function admit(context: ApiContext, config: StreamConfig): StreamConfig | Refusal {
  if (!(findDefinition(context, config.name) instanceof Refusal)) return NAME_IN_USE;
  return (
    context.relations.check(context.account, config, undefined) ??
    checkStreamLimits(context, config) ??
    context.claims.admit(context.account, config)
  );
}
