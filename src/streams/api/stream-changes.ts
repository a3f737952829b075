// The requests that create, update and delete streams. The client's node checks the request, the catalog's
// leader decides, and the stream's leader gives the answer, which thus arrives behind its subscriptions.
import type { StreamDefinition } from "../definition.js";
import { CATALOG_GROUP } from "../../node/definition.js";
import type { StreamConfig } from "../machine/config.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { Stream } from "../leader/stream.js";
import { checkStreamLimits } from "./account-limits.js";
import { isSameConfig } from "./compact.js";
import { checkConsumerLimits } from "./consumer-config.js";
import { type ApiContext, type ApiRequest, findDefinition, findStream } from "./endpoint.js";
import { asCatalogLeader, type Errand, NOT_LEADER, withCurrentCatalog, withCurrentStream } from "./errand.js";
import { invalidConfig, NOT_EMPTY, STREAM_MISMATCH, STREAM_NOT_FOUND, UNCHANGED } from "./errors.js";
import { isEmptyRequest, parseRequest } from "./json.js";
import { LEADER_WAIT_MS } from "./leaders.js";
import { hasPathSeparator } from "./limits.js";
import { type RequestedStream, streamConfigRequest } from "./requests.js";
import { withinDuplicateWindow } from "./server-limits.js";
import { checkStreamUpdate, withSeal, type Leeway, resolveStreamConfig } from "./stream-config.js";
import { definitionView, streamView } from "./views.js";

/** A standalone server has no election to wait for, only its disk. */
const STANDALONE_START_MS_MAX = 60_000;

const NAME_IN_USE = new Refusal(400, 10058, "stream name already in use with a different configuration");
const BORN_SEALED = invalidConfig("stream configuration for create can not be sealed");
const NAME_IS_PATH = new Refusal(400, 10128, "Stream name can not contain path separators");

export async function createStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const requested = parseRequest(streamConfigRequest, request.payload);
  if (requested instanceof Refusal) return requested;
  if (requested.sealed && requested.name === request.stream) return BORN_SEALED;
  const config = checkedConfig(context, request, requested);
  if (config instanceof Refusal) return config;

  const put = await context.leaders.ask(context, CATALOG_GROUP, CREATE_STREAM, config);
  if (put instanceof Refusal) return put;
  const view = await showChanged(context, put.definition);
  if (view instanceof Refusal) return view;
  if (put.isNew) context.advisories.streamCreated(config.name);
  return { ...view, did_create: true };
}

export async function updateStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const requested = parseRequest(streamConfigRequest, request.payload);
  if (requested instanceof Refusal) return requested;
  // A standalone nats-server takes any replica count in an update, and clients count on that.
  const config = checkedConfig(context, request, requested, { allowsReplicas: true });
  if (config instanceof Refusal) return config;
  const definition =
    (await checkOnStreamLeader(context, config)) ??
    (await context.leaders.ask(context, CATALOG_GROUP, UPDATE_STREAM, config));
  if (definition instanceof Refusal) return definition;
  if (context.directory.cluster === undefined && config.num_replicas > 1)
    context.logger.warn(
      `Stream ${context.account} > ${config.name} asks for ${config.num_replicas} replicas, but a standalone server keeps one`,
    );
  const view = await showChanged(context, definition);
  if (!(view instanceof Refusal)) context.advisories.streamUpdated(config.name);
  return view;
}

export async function deleteStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  if (!isEmptyRequest(request.payload)) return NOT_EMPTY;
  const deleted = await context.leaders.ask(context, CATALOG_GROUP, DELETE_STREAM, request.stream);
  if (deleted !== true) return deleted || STREAM_NOT_FOUND;
  await context.leaders.syncCatalog();
  context.advisories.streamDeleted(request.stream);
  return { success: true };
}

export const CREATE_STREAM: Errand<StreamConfig, { definition: StreamDefinition; isNew: boolean }> = {
  name: "createStream",
  effect: "change",
  run: (context, config) =>
    asCatalogLeader(context, async () => {
      const put = await context.directory.putStream(context.account, () => {
        const existing = findDefinition(context, config.name);
        if (existing instanceof Refusal)
          return (
            context.relations.check(context.account, config, undefined) ??
            checkStreamLimits(context, config) ??
            context.claims.admit(context.account, config)
          );
        return isSameConfig(existing.config, config) ? UNCHANGED : NAME_IN_USE;
      });
      const definition = put === UNCHANGED ? findDefinition(context, config.name) : put;
      return definition instanceof Refusal ? definition : { definition, isNew: put !== UNCHANGED };
    }),
};

export const UPDATE_STREAM: Errand<StreamConfig, StreamDefinition> = {
  name: "updateStream",
  effect: "change",
  run: (context, config) =>
    asCatalogLeader(context, () =>
      context.directory.putStream(context.account, () => {
        const existing = findDefinition(context, config.name);
        if (existing instanceof Refusal) return existing;
        // Where the stream is led here too, no consumer can slip in after its leader's check.
        const stream = findStream(context, config.name);
        return (
          checkStreamUpdate(existing.config, config) ??
          context.relations.check(context.account, config, existing.config) ??
          (stream instanceof Refusal ? undefined : checkConsumersFit(stream, config)) ??
          checkStreamLimits(context, config) ??
          context.claims.admit(context.account, withSeal(config))
        );
      }),
    ),
};

export const DELETE_STREAM: Errand<string, boolean> = {
  name: "deleteStream",
  effect: "change",
  run: (context, name) =>
    asCatalogLeader(context, () => {
      const definition = findDefinition(context, name);
      return definition instanceof Refusal ? false : context.directory.deleteStream(definition.id);
    }),
};

export const CHECK_CONSUMERS: Errand<StreamConfig, true> = {
  name: "checkConsumers",
  effect: "read",
  run: (context, config) =>
    withCurrentStream<true>(context, config.name, (stream) => checkConsumersFit(stream, config) ?? true),
};

export const SHOW_CHANGED: Errand<Pick<StreamDefinition, "id" | "version">, object> = {
  name: "showChanged",
  effect: "read",
  async run(context, definition) {
    const { directory } = context;
    const waitMs = directory.cluster ? LEADER_WAIT_MS : STANDALONE_START_MS_MAX;
    const stream = await directory.whenServed(definition, waitMs);
    // An update may have lowered a limit.
    if (stream && definition.version > 1) await directory.node.storage.reclaim(stream.id);
    return stream && !stream.stopped ? streamView(context, stream) : NOT_LEADER;
  },
};

export async function showChanged(
  context: ApiContext,
  definition: StreamDefinition,
): Promise<object | Refusal> {
  const { id, version } = definition;
  // This node's own catalog has to show the change too, for the client's next request.
  const [view] = await Promise.all([
    context.leaders.ask(context, id, SHOW_CHANGED, { id, version }),
    context.leaders.syncCatalog(),
    context.outboxes.announce(definition),
  ]);
  if (!(view instanceof Refusal)) return view;
  return context.directory.cluster ? definitionView(context, definition) : UNAVAILABLE;
}

/** Only a change of consumer limits needs the stream's leader, so a stream that has none can still be moved. */
function checkOnStreamLeader(context: ApiContext, config: StreamConfig): MaybePromise<Refusal | undefined> {
  return withCurrentCatalog(context, async () => {
    const before = findDefinition(context, config.name);
    if (before instanceof Refusal || hasSameConsumerLimits(before.config, config)) return undefined;
    const checked =
      checkStreamUpdate(before.config, config) ??
      (await context.leaders.askStream(context, config.name, CHECK_CONSUMERS, config));
    return checked instanceof Refusal ? checked : undefined;
  });
}

export function checkedConfig(
  context: ApiContext,
  request: ApiRequest,
  requested: RequestedStream,
  leeway: Leeway = { allowsReplicas: context.directory.cluster !== undefined },
): StreamConfig | Refusal {
  if (requested.name !== request.stream) return STREAM_MISMATCH;
  if (hasPathSeparator(requested.name)) return NAME_IS_PATH;
  const resolved = resolveStreamConfig(requested, leeway);
  const config = withinDuplicateWindow(context.serverLimits(), requested.duplicate_window, resolved);
  return config instanceof Refusal
    ? config
    : context.relations.align(context.account, config, requested.pedantic);
}

function hasSameConsumerLimits(before: StreamConfig, after: StreamConfig): boolean {
  return isSameConfig(before.consumer_limits, after.consumer_limits);
}

function checkConsumersFit(stream: Stream, config: StreamConfig): Refusal | undefined {
  if (hasSameConsumerLimits(stream.config, config)) return undefined;
  const names = [...stream.consumers.values()]
    .filter((consumer) => checkConsumerLimits(consumer.config, config))
    .map((consumer) => consumer.config.name);
  if (names.length === 0) return undefined;
  return new Refusal(500, 10069, `change to limits violates consumers: ${names.join(", ")}`);
}
