// Every request of the JSON API. A subject that is not here has no responder.
import { andThen, type MaybePromise } from "../../support/maybe.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { ZERO_TIME } from "../../support/time.js";
import { RESTORE_CALLS, restoreStream, snapshotStream } from "../features/backup/api.js";
import { importStream } from "../features/migration/api.js";
import { STREAM_NOT_FOUND } from "../machine/refusals.js";
import { accountInfo, TOTAL_USAGE } from "./account.js";
import { CLUSTER_CALLS, removePeer, removeServer, stepDownCatalog, stepDownStream } from "./cluster-admin.js";
import {
  consumerInfo,
  consumerNames,
  createConsumer,
  createDurableConsumer,
  deleteConsumer,
  EXPLAIN_CONSUMER,
  explainConsumer,
  listConsumers,
  pauseConsumer,
  resetConsumer,
  unpinConsumer,
} from "./consumers.js";
import type { ApiContext, ApiEndpoint, ApiRequest, ApiHandler } from "./context.js";
import { NOT_LEADER } from "./errors.js";
import { Rendered, stringify } from "./json.js";
import {
  askStream,
  type LeaderCall,
  withCurrentStream,
  withStream,
  withWholeStream,
} from "./leader-calls.js";
import { AWAIT_ERASURE, deleteMessage, directGet, getMessage, purgeStream } from "./messages.js";
import {
  createStream,
  deleteStream,
  listStreams,
  STREAM_CALLS,
  streamInfo,
  streamNames,
  updateStream,
} from "./streams.js";
import { NO_PAGING } from "./views.js";

function kind(scope: ApiEndpoint["scope"], effect: ApiEndpoint["effect"]) {
  return (subject: string, response: string, handle: ApiHandler, blank?: object): ApiEndpoint => ({
    subject,
    scope,
    effect,
    response,
    handle,
    blank,
  });
}

const readsCatalog = kind("catalog", "read");
const changesCatalog = kind("catalog", "change");
const readsStream = kind("stream", "read");
const changesStream = kind("stream", "change");
const changesCluster = kind("system", "change");

const NOT_PAUSED = { paused: false, pause_until: ZERO_TIME };

export const ENDPOINTS: readonly ApiEndpoint[] = [
  readsCatalog("INFO", "account_info", accountInfo),
  readsCatalog("STREAM.NAMES", "stream_names", streamNames, NO_PAGING),
  readsCatalog("STREAM.LIST", "stream_list", listStreams, NO_PAGING),
  changesCatalog("STREAM.CREATE.{stream}", "stream_create", createStream),
  changesCatalog("STREAM.UPDATE.{stream}", "stream_update", updateStream),
  changesCatalog("STREAM.DELETE.{stream}", "stream_delete", deleteStream),

  readsStream("STREAM.INFO.{stream}", "stream_info", streamInfo, NO_PAGING),
  readsStream("STREAM.MSG.GET.{stream}", "stream_msg_get", getMessage),
  changesStream("STREAM.MSG.DELETE.{stream}", "stream_msg_delete", deleteMessage),
  changesStream("STREAM.PURGE.{stream}", "stream_purge", purgeStream, { purged: 0 }),

  readsStream("CONSUMER.NAMES.{stream}", "consumer_names", consumerNames, NO_PAGING),
  readsStream("CONSUMER.LIST.{stream}", "consumer_list", listConsumers, NO_PAGING),
  readsStream("CONSUMER.INFO.{stream}.{consumer}", "consumer_info", consumerInfo),
  readsCatalog("CONSUMER.WHY.{stream}.{consumer}", "consumer_why", explainConsumer),
  changesStream("CONSUMER.CREATE.{stream}", "consumer_create", createConsumer),
  changesStream("CONSUMER.CREATE.{stream}.{consumer}", "consumer_create", createConsumer),
  changesStream("CONSUMER.CREATE.{stream}.{consumer}.{filter}", "consumer_create", createConsumer),
  changesStream("CONSUMER.DURABLE.CREATE.{stream}.{consumer}", "consumer_create", createDurableConsumer),
  changesStream("CONSUMER.DELETE.{stream}.{consumer}", "consumer_delete", deleteConsumer),
  changesStream("CONSUMER.PAUSE.{stream}.{consumer}", "consumer_pause", pauseConsumer, NOT_PAUSED),

  changesCatalog("STREAM.PEER.REMOVE.{stream}", "stream_remove_peer", removePeer),
  changesStream("STREAM.LEADER.STEPDOWN.{stream}", "stream_leader_stepdown", stepDownStream),
  changesStream("CONSUMER.LEADER.STEPDOWN.{stream}.{consumer}", "consumer_leader_stepdown", stepDownStream),
  changesCluster("META.LEADER.STEPDOWN", "meta_leader_stepdown", stepDownCatalog),
  changesCluster("SERVER.REMOVE", "meta_server_remove", removeServer),

  // A read is tried again if its answer is lost, and two backups would mix their chunks.
  changesStream("STREAM.SNAPSHOT.{stream}", "stream_snapshot", snapshotStream),
  changesCatalog("STREAM.RESTORE.{stream}", "stream_restore", restoreStream),
  changesStream("STREAM.IMPORT.{stream}", "stream_import", importStream),
  changesStream("CONSUMER.RESET.{stream}.{consumer}", "consumer_reset", resetConsumer, { reset_seq: 0 }),
  changesStream("CONSUMER.UNPIN.{stream}.{consumer}", "consumer_unpin", unpinConsumer),
];

// The requests that a stream's leader handles whole.

/** The payload has a character for each byte. */
type PackedRequest = Omit<ApiRequest, "payload"> & { readonly payload: string };

/** By endpoint. Each gives the JSON of its answer. */
const FORWARDED: ReadonlyMap<ApiEndpoint, LeaderCall<PackedRequest, string>> = new Map(
  ENDPOINTS.filter(({ scope }) => scope === "stream").map((endpoint) => [endpoint, forwardedCall(endpoint)]),
);

/** The leader sends the messages to the reply subject itself, so a second attempt could repeat some. */
export const DIRECT_GET: LeaderCall<PackedRequest & { readonly reply: string }, true> = {
  name: "DIRECT.GET",
  effect: "change",
  isPaced: true,
  run: (context, request) =>
    withStream(context, request.stream, (stream) => {
      const reply = { router: context.router, subject: request.reply };
      const get = (): MaybePromise<true> =>
        andThen(directGet(stream, unpackRequest(request), reply), () => true as const);
      return andThen(context.features.mirrors.storing(stream)?.whenStored(), () =>
        withWholeStream<true>(stream, get),
      );
    }),
};

/** Everything that the API may ask of a leader. */
export const LEADER_CALLS: readonly LeaderCall<unknown, unknown>[] = [
  ...FORWARDED.values(),
  ...STREAM_CALLS,
  ...CLUSTER_CALLS,
  ...RESTORE_CALLS,
  DIRECT_GET,
  EXPLAIN_CONSUMER,
  AWAIT_ERASURE,
  TOTAL_USAGE,
];

export function packRequest(request: ApiRequest): PackedRequest {
  const { stream, consumer, filter, payload, requester, streamIdentity } = request;
  return { stream, consumer, filter, payload: payload.toString("latin1"), requester, streamIdentity };
}

function unpackRequest(request: PackedRequest): ApiRequest {
  return { ...request, payload: Buffer.from(request.payload, "latin1") };
}

export function handleOnLeader(
  context: ApiContext,
  endpoint: ApiEndpoint,
  request: ApiRequest,
): MaybePromise<object | Refusal> {
  const call = FORWARDED.get(endpoint);
  if (!call) return endpoint.handle(context, request);
  return andThen(askStream(context, request.stream, call, packRequest(request)), (answer) => {
    if (typeof answer === "string") return new Rendered(answer);
    // With no such stream, the handler still says first what else is wrong with the request.
    const isUnknown =
      answer === STREAM_NOT_FOUND && !context.directory.streams(context.account).has(request.stream);
    return isUnknown ? endpoint.handle(context, request) : answer;
  });
}

function forwardedCall({ subject, effect, handle }: ApiEndpoint): LeaderCall<PackedRequest, string> {
  // A change that waited in the log for a removal would hold up the publishes behind it. A step-down need not wait.
  const enterToChange: typeof withStream = (context, name, use) =>
    withStream(context, name, (stream) =>
      handle === stepDownStream ? use(stream) : withWholeStream(stream, use),
    );
  const enter = effect === "read" ? withCurrentStream : enterToChange;
  return {
    name: subject,
    effect,
    run: (context, request) =>
      enter<string>(context, request.stream, (stream) =>
        andThen(handle(context, unpackRequest(request)), (answer): MaybePromise<string | Refusal> => {
          if (!(answer instanceof Refusal)) return stringify(answer);
          if (effect === "read" || answer === NOT_LEADER || !context.directory.cluster) return answer;
          // A change that was made has proved that this node leads. One that was refused has not.
          return andThen(stream.barrier(), (leads) => (leads ? answer : UNAVAILABLE));
        }),
      ),
  };
}
