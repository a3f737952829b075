// The parts of a request that have to run on the leader of a stream or of the catalog, and how they get there.
import { asJson, type Rpc, type RpcMethod } from "../../mesh/rpc.js";
import { allOf, andThen, type MaybePromise } from "../../support/maybe.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { StreamDefinition } from "../definition.js";
import { LEADER_WAIT_MS } from "../directory.js";
import type { Stream } from "../leader/stream.js";
import { STREAM_NOT_FOUND } from "../machine/refusals.js";
import type { ApiContext } from "./context.js";
import { NOT_LEADER, refusalFor } from "./errors.js";

const ANSWER_WAIT_MS = 10_000;

/** Its input and output may cross a link as JSON. */
export interface LeaderCall<Input, Output> {
  /** On the wire. */
  readonly name: string;
  /** A change that may have taken effect is never tried again. */
  readonly effect: "read" | "change";
  /** Its client sets its pace, so its answer is awaited for as long as the link lasts. */
  readonly isPaced?: true;
  run(context: ApiContext, input: Input): Outcome<Output>;
}

export type Outcome<Output> = MaybePromise<Output | Refusal>;

interface CallRequest {
  /** The call's name, under the key that format 1 gave it. */
  readonly errand: string;
  readonly account: string;
  readonly input: unknown;
}

/** Every call of the API travels as this one method. */
const CHANGE: RpcMethod<CallRequest, unknown> = {
  name: "jetstream.errand",
  request: asJson(),
  answer: {
    encode: (output) => encodeJson(output instanceof Refusal ? { refusal: output } : { output }),
    decode(bytes) {
      const answer = decodeJson<{ output: unknown } | { refusal: Refusal }>(bytes);
      if ("output" in answer) return answer.output;
      const { status, code, description } = answer.refusal;
      const known = [NOT_LEADER, UNAVAILABLE].find((refusal) => refusal.code === code);
      return known?.description === description ? known : new Refusal(status, code, description);
    },
  },
  timeoutMs: ANSWER_WAIT_MS,
  leaderWaitMs: LEADER_WAIT_MS,
  isDeclined: (answer) => answer === NOT_LEADER,
};
const PACED: typeof CHANGE = { ...CHANGE, timeoutMs: Infinity };
const READ: typeof CHANGE = {
  ...CHANGE,
  isRepeatable: true,
  isDeclined: (answer) => answer === NOT_LEADER || answer === UNAVAILABLE,
};

/** `contextOf` gives undefined once JetStream has closed. */
export function serveLeaderCalls(
  rpc: Rpc,
  calls: readonly LeaderCall<unknown, unknown>[],
  contextOf: (account: string) => ApiContext | undefined,
): void {
  const byName = new Map(calls.map((call) => [call.name, call]));
  rpc.serve(CHANGE, ({ errand: name, account, input }, from) => {
    const [call, context] = [byName.get(name), contextOf(account)];
    if (call === undefined || context === undefined) return NOT_LEADER;
    if (from === rpc.self) return call.run(context, input);
    return new Promise((resolve) => resolve(call.run(context, input))).catch((error: unknown) =>
      refusalFor(error, context.logger, "A request from another node"),
    );
  });
}

/** Runs the call on the group's leader, waiting briefly if it has none. */
export function askLeader<Input, Output>(
  { directory, account }: ApiContext,
  group: number | (() => number | undefined),
  { name, effect, isPaced }: LeaderCall<Input, Output>,
  input: Input,
): Outcome<Output> {
  const method = isPaced ? PACED : effect === "read" ? READ : CHANGE;
  const asked = directory.node.rpc.callLeader(group, method, { errand: name, account, input });
  return andThen(asked, orUnavailable<Output>);
}

/** The same by name. Gives `STREAM_NOT_FOUND` only on the word of the catalog's leader. */
export function askStream<Input, Output>(
  context: ApiContext,
  name: string,
  call: LeaderCall<Input, Output>,
  input: Input,
): Outcome<Output> {
  const { directory, account } = context;
  let id: number | undefined;
  const locate = (): number | undefined => (id = directory.definitions(account).get(name)?.id);
  const ask = (): Outcome<Output> =>
    andThen(askLeader(context, locate, call, input), (outcome) =>
      id === undefined ? STREAM_NOT_FOUND : outcome,
    );
  return locate() === undefined ? withCurrentCatalog(context, ask) : ask();
}

/** One attempt, on the node named. */
export function askNode<Input, Output>(
  { directory, account }: ApiContext,
  node: string,
  { name }: LeaderCall<Input, Output>,
  input: Input,
  timeoutMs = ANSWER_WAIT_MS,
): Outcome<Output> {
  const asked = directory.node.rpc.call(node, { ...CHANGE, timeoutMs }, { errand: name, account, input });
  return andThen(asked, orUnavailable<Output>);
}

/** Asks each leader once, about all of these streams that it leads. Those that do not answer are left out. */
export function askEachLeader<Output>(
  context: ApiContext,
  definitions: Iterable<StreamDefinition>,
  call: LeaderCall<readonly string[], Output>,
): MaybePromise<Output[]> {
  const namesByLeader = new Map<string, string[]>();
  for (const { id, config } of definitions) {
    const leader = context.directory.node.rpc.leaderOf(id);
    if (leader === undefined) continue;
    const names = namesByLeader.get(leader);
    if (names) names.push(config.name);
    else namesByLeader.set(leader, [config.name]);
  }
  return successesOf(
    [...namesByLeader].map(([leader, names]) => askNode(context, leader, call, names, LEADER_WAIT_MS)),
  );
}

export function successesOf<Output>(outcomes: readonly Outcome<Output>[]): MaybePromise<Output[]> {
  return andThen(allOf(outcomes), (all) => all.filter((each): each is Output => !(each instanceof Refusal)));
}

/** A call for the catalog's leader. It confirms that it leads, since one that was replaced would decide from an old catalog. */
export function catalogCall<Input, Output>(
  name: string,
  effect: "read" | "change",
  decide: (context: ApiContext, input: Input) => Outcome<Output>,
): LeaderCall<Input, Output> {
  const run = (context: ApiContext, input: Input): Outcome<Output> => {
    const { directory } = context;
    const { catalog } = directory.node;
    return andThen(catalog.isLedHere && directory.sync(), (isSynced) =>
      isSynced && catalog.isLedHere ? decide(context, input) : NOT_LEADER,
    );
  };
  return { name, effect, run };
}

export function withStream<Output>(
  context: ApiContext,
  name: string,
  use: (stream: Stream) => Outcome<Output>,
): Outcome<Output> {
  const stream = context.directory.streams(context.account).get(name);
  return stream && !stream.stopped ? use(stream) : NOT_LEADER;
}

/** For reads: the stream shows every change that was answered before now, by this leader or any other. */
export function withCurrentStream<Output>(
  context: ApiContext,
  name: string,
  use: (stream: Stream) => Outcome<Output>,
  waitMs?: number,
): Outcome<Output> {
  return withStream(context, name, (stream) =>
    andThen(stream.barrier(), (leads) => (leads ? withWholeStream(stream, use, waitMs) : NOT_LEADER)),
  );
}

/** Waits until no removal is half done. If it gives up, `use` has not been called. */
export function withWholeStream<Output>(
  stream: Stream,
  use: (stream: Stream) => Outcome<Output>,
  waitMs = stream.log.tuning.removalWaitMs,
): Outcome<Output> {
  let isUsed = false;
  const outcome = stream.log.removals.whenDone(() => ((isUsed = true), use(stream)), waitMs);
  return andThen(outcome, (answer) => (isUsed || !stream.stopped ? answer : NOT_LEADER));
}

export function withCurrentCatalog<Output>(context: ApiContext, use: () => Outcome<Output>): Outcome<Output> {
  return andThen(context.directory.sync(), (isSynced) => (isSynced ? use() : UNAVAILABLE));
}

function orUnavailable<Output>(answer: unknown): Output | Refusal {
  return answer === undefined || answer === NOT_LEADER ? UNAVAILABLE : (answer as Output | Refusal);
}
