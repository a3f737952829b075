// The requests that move leaders and replicas.
import { CATALOG_GROUP } from "../../node/definition.js";
import type { Cluster, SuccessorWish } from "../../node/peers/cluster.js";
import { andThen } from "../../support/maybe.js";
import { Refusal } from "../../support/refusal.js";
import { CONSUMER_NOT_FOUND, STREAM_NOT_FOUND } from "../machine/refusals.js";
import { nonEmpty } from "./config.js";
import {
  type ApiAnswer,
  type ApiContext,
  type ApiRequest,
  findDefinition,
  findStream,
  withBody,
} from "./context.js";
import { BAD_REQUEST, CLUSTER_REQUIRED } from "./errors.js";
import { parseRequest } from "./json.js";
import { askLeader, catalogCall, type LeaderCall } from "./leader-calls.js";
import { peerRemoveRequest, serverRemoveRequest, stepDownRequest } from "./requests.js";

const NO_SUCCESSOR = new Refusal(400, 10005, "no replacement peer connected");

export function stepDownStream(context: ApiContext, request: ApiRequest): ApiAnswer {
  const { cluster } = context.directory;
  if (!cluster) return CLUSTER_REQUIRED;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  if (request.consumer !== "" && !stream.consumers.has(request.consumer)) return CONSUMER_NOT_FOUND;
  const wish = wishOf(cluster, request);
  if (wish instanceof Refusal) return wish;
  // The reference reports success for a stream that has no other replica to hand over to.
  const isAlone = cluster.report(stream.id)?.replicas.length === 0;
  if (isAlone && !wish.preferred && !wish.tags) return { success: true };
  return cluster.stepDown(stream.id, wish).then(successView);
}

export function stepDownCatalog(context: ApiContext, request: ApiRequest): ApiAnswer {
  const { cluster } = context.directory;
  const wish = cluster ? wishOf(cluster, request) : CLUSTER_REQUIRED;
  if (wish instanceof Refusal) return wish;
  return andThen(askLeader(context, CATALOG_GROUP, STEP_DOWN_CATALOG, wish), successView);
}

export function removePeer(context: ApiContext, request: ApiRequest): ApiAnswer {
  if (!context.directory.cluster) return CLUSTER_REQUIRED;
  const body = parseRequest(peerRemoveRequest, request.payload);
  if (body instanceof Refusal) return body;
  if (body.peer === "") return BAD_REQUEST;
  const removal = { stream: request.stream, node: body.peer };
  return andThen(askLeader(context, CATALOG_GROUP, REMOVE_PEER, removal), successView);
}

export const removeServer = withBody(serverRemoveRequest, async (context, body) => {
  // A node's id, wherever the API shows one, is its name.
  const node = body.peer_id || body.peer;
  if (node === "") return BAD_REQUEST;
  return successView(await askLeader(context, CATALOG_GROUP, REMOVE_SERVER, node));
});

const STEP_DOWN_CATALOG = clusterCall<SuccessorWish>("stepDownCatalog", (cluster, wish) =>
  cluster.stepDown(CATALOG_GROUP, wish),
);

const REMOVE_PEER = clusterCall<{ stream: string; node: string }>(
  "removePeer",
  async (cluster, { stream, node }, context) => {
    const definition = findDefinition(context, stream);
    return definition instanceof Refusal
      ? definition
      : (await cluster.reconciler.removePeer(definition.id, node)) || STREAM_NOT_FOUND;
  },
);

const REMOVE_SERVER = clusterCall<string>("removeServer", async (cluster, node, context) => {
  const removed = await cluster.reconciler.removeServer(node);
  if (removed === true) context.advisories.serverRemoved(node, cluster.mesh.clusterName);
  return removed;
});

export const CLUSTER_CALLS = [STEP_DOWN_CATALOG, REMOVE_PEER, REMOVE_SERVER];

function clusterCall<Input>(
  name: string,
  change: (cluster: Cluster, input: Input, context: ApiContext) => Promise<true | Refusal>,
): LeaderCall<Input, true> {
  return catalogCall<Input, true>(name, "change", (context, input) => {
    const { cluster } = context.directory;
    return cluster ? change(cluster, input, context) : CLUSTER_REQUIRED;
  });
}

function wishOf(cluster: Cluster, request: ApiRequest): SuccessorWish | Refusal {
  const body = parseRequest(stepDownRequest, request.payload);
  if (body instanceof Refusal) return body;
  const { placement } = body;
  if (placement?.cluster && placement.cluster !== cluster.mesh.clusterName) return NO_SUCCESSOR;
  return { preferred: placement?.preferred || undefined, tags: nonEmpty(placement?.tags ?? []) };
}

function successView(outcome: true | Refusal): object | Refusal {
  return outcome === true ? { success: true } : outcome;
}
