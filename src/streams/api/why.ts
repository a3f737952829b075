// Why a consumer is not moving. The client's own node answers, so that it can when the stream has no leader.
import type { StreamDefinition } from "../definition.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { Explanation } from "../delivery/explanation.js";
import { type Answer, type ApiContext, type ApiRequest, findDefinition } from "./endpoint.js";
import { type Errand, NOT_LEADER, withCurrentCatalog, withCurrentStream } from "./errand.js";
import { CONSUMER_NOT_FOUND, NOT_EMPTY } from "./errors.js";
import { isEmptyRequest } from "./json.js";
import { LEADER_WAIT_MS } from "./leaders.js";
import { andThen } from "../../support/maybe.js";

type Names = Pick<ApiRequest, "stream" | "consumer">;

export const EXPLAIN_CONSUMER: Errand<Names, Explanation> = {
  name: "CONSUMER.WHY",
  effect: "read",
  run: (context, names) =>
    withCurrentStream(context, names.stream, (stream) => {
      const consumer = stream.consumers.get(names.consumer);
      return (consumer && context.explain(stream, consumer)) ?? CONSUMER_NOT_FOUND;
    }),
};

export function explainConsumer(context: ApiContext, { stream, consumer, payload }: ApiRequest): Answer {
  if (!isEmptyRequest(payload)) return NOT_EMPTY;
  const ask = (): Answer => askLeader(context, { stream, consumer });
  return findDefinition(context, stream) instanceof Refusal ? withCurrentCatalog(context, ask) : ask();
}

/** Unlike other requests it does not wait for an election, since that there is no leader is the answer. */
function askLeader(context: ApiContext, names: Names): Answer {
  const { leaders } = context;
  const definition = findDefinition(context, names.stream);
  if (definition instanceof Refusal) return definition;
  const leader = leaders.leaderOf(context, definition.id);
  if (leader === undefined) return noQuorum(context, definition);
  return andThen(
    leaders.askNode(context, leader, EXPLAIN_CONSUMER, names, LEADER_WAIT_MS),
    (answer): Answer => {
      if (answer !== NOT_LEADER && answer !== UNAVAILABLE) return answer;
      return leaders.leaderOf(context, definition.id) === leader
        ? noQuorum(context, definition)
        : askLeader(context, names);
    },
  );
}

function noQuorum(
  { directory, serverName }: ApiContext,
  { replicas }: StreamDefinition,
): Explanation | Refusal {
  const mesh = directory.cluster?.mesh;
  if (mesh === undefined) return UNAVAILABLE;
  const missing = replicas.filter((node) => node !== mesh.self && !mesh.peers.has(node));
  const reached = replicas.length - missing.length;
  const majority = Math.floor(replicas.length / 2) + 1;
  const advice =
    reached < majority
      ? `start or reconnect ${missing.join(", ")}`
      : "an election should end within seconds, and if it does not, check /healthz on each";
  return {
    status: "no_quorum",
    detail: `The stream has no leader that answers: ${serverName} reaches ${reached} of its ${replicas.length} replicas, and it needs ${majority}; ${advice}.`,
  };
}
