// The part of a request that has to run on a leader. It is run by the node that is asked or not at all, and
// never passed on, so a request cannot loop.
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { type MaybePromise, andThen } from "../../support/maybe.js";
import type { Stream } from "../leader/stream.js";
import type { ApiContext } from "./endpoint.js";

/** Never sent to a client. The node did nothing, so even a change may be tried again. */
export const NOT_LEADER = new Refusal(500, 10009, "JetStream cluster can not handle request");

/** Its input and output may cross a link as JSON. */
export interface Errand<Input, Output> {
  /** On the wire. */
  readonly name: string;
  /** A change that may have taken effect is never tried again. */
  readonly effect: "read" | "change";
  /** Its client sets its pace, so its answer is awaited for as long as the link lasts. */
  readonly isPaced?: true;
  run(context: ApiContext, input: Input): MaybePromise<Output | Refusal>;
}

export function withStream<Output>(
  context: ApiContext,
  name: string,
  use: (stream: Stream) => MaybePromise<Output | Refusal>,
): MaybePromise<Output | Refusal> {
  const stream = context.directory.streams(context.account).get(name);
  return stream && !stream.stopped ? use(stream) : NOT_LEADER;
}

/** For reads: the stream shows every change that was answered before now, by this leader or any other. */
export function withCurrentStream<Output>(
  context: ApiContext,
  name: string,
  use: (stream: Stream) => MaybePromise<Output | Refusal>,
): MaybePromise<Output | Refusal> {
  return withStream(context, name, (stream) =>
    andThen(stream.barrier(), (leads) => (leads && !stream.stopped ? use(stream) : NOT_LEADER)),
  );
}

/** A leader that has been replaced without knowing it would decide from an old catalog. */
export function asCatalogLeader<Output>(
  context: ApiContext,
  change: () => MaybePromise<Output | Refusal>,
): MaybePromise<Output | Refusal> {
  const { leaders } = context;
  if (!leaders.leadsCatalog) return NOT_LEADER;
  return andThen(leaders.syncCatalog(), (synced) => (synced && leaders.leadsCatalog ? change() : NOT_LEADER));
}

export function withCurrentCatalog<Output>(
  context: ApiContext,
  use: () => MaybePromise<Output | Refusal>,
): MaybePromise<Output | Refusal> {
  return andThen(context.leaders.syncCatalog(), (synced) => (synced ? use() : UNAVAILABLE));
}
