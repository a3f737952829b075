// An erased message is gone at once. The answer waits until its bytes are gone too, from every replica that is up.
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { Stream } from "../leader/stream.js";
import type { ApiContext } from "./endpoint.js";
import type { Errand } from "./errand.js";

/** Short of the time after which a node that passed the request on gives up. */
const ERASE_WAIT_MS = 8000;

export const AWAIT_ERASURE: Errand<{ readonly id: number; readonly count: number }, boolean> = {
  name: "awaitErasure",
  effect: "read",
  run: ({ directory }, { id, count }) => directory.node.storage.whenErased(id, count, ERASE_WAIT_MS),
};

/** On the stream's leader, for every erasure that it has applied. */
export async function awaitErasure(context: ApiContext, stream: Stream): Promise<Refusal | undefined> {
  const { directory, leaders, serverName } = context;
  const erasure = { id: stream.id, count: stream.messages.erasureCount };
  const others = (): string[] =>
    (directory.cluster?.report(stream.id)?.replicas ?? []).flatMap(({ name, offline }) =>
      offline ? [] : name,
    );
  const asked = others();
  const [isDoneHere, ...answers] = await Promise.all([
    AWAIT_ERASURE.run(context, erasure),
    ...asked.map(async (node) => leaders.askNode(context, node, AWAIT_ERASURE, erasure)),
  ]);
  // One that has gone down meanwhile erases when it returns.
  const late = asked.filter((node, at) => answers[at] !== true && directory.cluster?.mesh.peers.has(node));
  if (isDoneHere !== true) late.unshift(serverName);
  if (late.length === 0) return undefined;
  if (isDoneHere !== true && stream.stopped) return UNAVAILABLE;
  const why = "a backup under way, a full or failing disk, or a replica that is behind holds that up";
  return new Refusal(500, 10057, `message deleted, but not yet erased on ${late.join(", ")}: ${why}`);
}
