// A stream that is being restored is in the catalog, so that it has replicas and a leader, but has neither its name
// nor its subjects there until it is whole. A crash at any point therefore leaves all of it or nothing.
import { CATALOG_GROUP } from "../../../node/definition.js";
import type { StreamConfig } from "../../machine/config.js";
import { Refusal } from "../../../support/refusal.js";
import type { Stream } from "../../leader/stream.js";
import { type ApiContext, findDefinition } from "../../api/context.js";
import { askLeader, catalogCall } from "../../api/leader-calls.js";
import { admitNewStream } from "../../api/streams.js";

/** How often the leader of a staged stream looks whether anyone is still filling it. */
const ORPHAN_CHECK_MS = 15_000;

const NAME_IN_USE = new Refusal(400, 10130, "stream name already in use, cannot restore");

export function restoreFailure(why: string): Refusal {
  return new Refusal(500, 10062, `restore failed: ${why}`);
}

export const STAGE_STREAM = catalogCall("stageStream", "change", (context, config: StreamConfig) =>
  context.directory.stage(context.account, () => admit(context, config)),
);

/** It counts as a read, since asking twice does no harm and it should be tried again through a change of leader. */
export const REVEAL_STREAM = catalogCall(
  "revealStream",
  "read",
  (context, staged: { id: number; lastSequence: number }) =>
    context.directory.reveal(staged.id, staged.lastSequence, (config) => admit(context, config)),
);

export const DISCARD_STREAM = catalogCall("discardStream", "read", (context, id: number) =>
  context.directory.discard(id),
);

/** A restore ends with the leader that began it. This removes what it leaves, and what a client never began to fill. */
export async function discardIfOrphaned(context: ApiContext, stream: Stream): Promise<void> {
  const { transfers } = context.features;
  while ((await transfers.sleep(ORPHAN_CHECK_MS)) && context.directory.staged.get(stream.id) === stream) {
    if (!transfers.has(stream)) await askLeader(context, CATALOG_GROUP, DISCARD_STREAM, stream.id);
  }
}

function admit(context: ApiContext, config: StreamConfig): StreamConfig | Refusal {
  return findDefinition(context, config.name) instanceof Refusal
    ? admitNewStream(context, config)
    : NAME_IN_USE;
}
