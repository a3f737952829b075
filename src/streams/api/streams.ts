// The requests that show streams, and further down those that change them.
import { CATALOG_GROUP } from "../../node/definition.js";
import { isValidSubject } from "../../subject/syntax.js";
import { andThen, type MaybePromise } from "../../support/maybe.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { StreamDefinition } from "../definition.js";
import { LEADER_WAIT_MS } from "../directory.js";
import type { Stream } from "../leader/stream.js";
import type { StreamConfig } from "../machine/config.js";
import { STILL_REMOVING, STREAM_NOT_FOUND } from "../machine/refusals.js";
import { checkStreamLimits, withinDuplicateWindow } from "./account.js";
import { hasPathSeparator, isSameConfig, nonEmpty } from "./config.js";
import { checkConsumerLimits } from "./consumer-config.js";
import {
  type ApiContext,
  type ApiRequest,
  findDefinition,
  findStream,
  onStream,
  withBody,
} from "./context.js";
import { invalidConfig, NOT_EMPTY, NOT_LEADER, STREAM_MISMATCH, UNCHANGED } from "./errors.js";
import { isEmptyRequest, Rendered } from "./json.js";
import {
  askEachLeader,
  askLeader,
  askStream,
  catalogCall,
  type LeaderCall,
  type Outcome,
  successesOf,
  withCurrentCatalog,
  withCurrentStream,
  withStream,
  withWholeStream,
} from "./leader-calls.js";
import {
  type RequestedStream,
  streamConfigRequest,
  streamInfoRequest,
  streamListRequest,
} from "./requests.js";
import { checkStreamUpdate, resolveStreamConfig, withSeal } from "./stream-config.js";
import { type SubjectPage, withSubjectPage } from "./subject-pages.js";
import {
  definitionView,
  LIST_PAGE_SIZE,
  NAMES_PAGE_SIZE,
  NO_PAGING,
  pageByName,
  pageBytesMax,
  streamView,
} from "./views.js";

const DELETED_SEQUENCES_MAX = 100_000;
/** Gaps are sought among this many sequences at a time, so that the search ends soon after its limit. */
const GAP_SEARCH_SEQUENCES = 2 ** 17;
/** A stream whose removal takes longer is listed as missing. */
const LIST_WAIT_MS = LEADER_WAIT_MS / 2;

type NamedView = [name: string, view: object];

export const streamInfo = onStream(streamInfoRequest, (context, stream, query) => {
  const offset = Math.max(0, query.offset);
  const show = (page?: SubjectPage): object => {
    const deleted = query.deleted_details ? nonEmpty(deletedSequences(stream)) : undefined;
    return {
      ...(page && page.total > 0 ? { total: page.total, offset, limit: page.limit } : NO_PAGING),
      ...streamView(context, stream, {
        subjects: page?.counts,
        deleted: deleted && new Rendered(JSON.stringify(deleted)),
      }),
      alternates: alternatesView(context, stream.config.name),
      ...(context.directory.cluster ? undefined : { cluster: { leader: context.server.name } }),
    };
  };
  const filter = query.subjects_filter;
  return isValidSubject(filter) ? withSubjectPage(context, stream, { filter, offset }, show) : show();
});

/** The oldest of the sequences that are missing between the first message and the last. */
function deletedSequences(stream: Stream): number[] {
  const { index, firstSequence, lastSequence } = stream.log.state.messages;
  const limit = Math.min(DELETED_SEQUENCES_MAX, stream.state().deleted);
  const deleted: number[] = [];
  let next = firstSequence;
  const passTo = (present: number, last: number): void => {
    while (next < present && deleted.length < limit) deleted.push(next++);
    next = last + 1;
  };
  while (deleted.length < limit && next <= lastSequence) {
    const last = Math.min(lastSequence, next + GAP_SEARCH_SEQUENCES - 1);
    index.forEachRange(next, last, passTo);
    passTo(last + 1, last);
  }
  return deleted;
}

export const streamNames = withBody(streamListRequest, (context, query) =>
  withCurrentCatalog(context, () => {
    const { paging, items } = pageByName(streamsOn(context, query.subject), query.offset, NAMES_PAGE_SIZE);
    return { ...paging, streams: nonEmpty(items.map((stream) => stream.config.name)) ?? null };
  }),
);

export const listStreams = withBody(streamListRequest, (context, query) =>
  withCurrentCatalog(context, () => {
    const { paging, items } = pageByName(
      streamsOn(context, query.subject),
      query.offset,
      LIST_PAGE_SIZE,
      pageBytesMax(context),
    );
    return andThen(askEachLeader(context, items, SHOW_STREAMS), (gathered) => {
      const views = new Map(gathered.flat());
      const names = items.map(({ config }) => config.name);
      const missing = nonEmpty(names.filter((name) => !views.has(name)));
      const outages = items.flatMap((each) => {
        const outage = context.directory.outageOf(each);
        return outage ? [[each.config.name, outage.description] as const] : [];
      });
      const offline = nonEmpty(outages) && new Map(outages);
      return { ...paging, streams: names.flatMap((name) => views.get(name) ?? []), missing, offline };
    });
  }),
);

/** Leaves out those that this node does not lead. */
const SHOW_STREAMS: LeaderCall<readonly string[], NamedView[]> = {
  name: "showStreams",
  effect: "read",
  run(context, names) {
    // A standalone server cannot have been replaced, and one slow stream should not hold up its list.
    const show = (name: string): Outcome<NamedView> => {
      const view = (stream: Stream): NamedView => [name, streamView(context, stream)];
      return context.directory.cluster
        ? withCurrentStream(context, name, view, LIST_WAIT_MS)
        : withStream(context, name, (stream) => withWholeStream(stream, view, LIST_WAIT_MS));
    };
    return successesOf(names.map(show));
  },
};

function streamsOn(context: ApiContext, filter: string): Iterable<StreamDefinition> {
  const definitions = context.directory.definitions(context.account);
  if (filter === "") return definitions.values();
  const names = isValidSubject(filter) ? context.directory.claims.capturing(context.account, filter) : [];
  return [...names].flatMap((name) => definitions.get(name) ?? []);
}

/** As on nats-server, only a cluster lists them. */
function alternatesView(
  { directory, features, account, server }: ApiContext,
  name: string,
): object[] | undefined {
  const cluster = directory.cluster?.mesh.clusterName;
  const names = cluster === undefined ? [] : features.relations.alternatesOf(account, name);
  return names.length === 0
    ? undefined
    : names.map((each) => ({ name: each, domain: server.domain, cluster }));
}

// The requests that create, update and delete streams. The client's node checks the request, the catalog's
// leader decides, and the stream's leader gives the answer, which thus arrives behind its subscriptions.

/** A standalone server has no election to wait for, only its disk. */
const STANDALONE_START_MS_MAX = 60_000;

const NAME_IN_USE = new Refusal(400, 10058, "stream name already in use with a different configuration");
const BORN_SEALED = invalidConfig("stream configuration for create can not be sealed");
const NAME_IS_PATH = new Refusal(400, 10128, "Stream name can not contain path separators");

export const createStream = withBody(streamConfigRequest, async (context, requested, request) => {
  if (requested.sealed && requested.name === request.stream) return BORN_SEALED;
  const config = checkedConfig(context, request, requested);
  if (config instanceof Refusal) return config;

  const put = await askLeader(context, CATALOG_GROUP, CREATE_STREAM, config);
  if (put instanceof Refusal) return put;
  const view = await showChanged(context, put.definition);
  if (view instanceof Refusal) return view;
  if (put.isNew) context.advisories.streamCreated(config.name);
  return { ...view, did_create: true };
});

export const updateStream = withBody(streamConfigRequest, async (context, requested, request) => {
  // A standalone nats-server takes any replica count in an update, and clients count on that.
  const config = checkedConfig(context, request, requested, true);
  if (config instanceof Refusal) return config;
  const definition =
    (await checkOnStreamLeader(context, config)) ??
    (await askLeader(context, CATALOG_GROUP, UPDATE_STREAM, config));
  if (definition instanceof Refusal) return definition;
  if (context.directory.cluster === undefined && config.num_replicas > 1)
    context.logger.warn(
      `Stream ${context.account} > ${config.name} asks for ${config.num_replicas} replicas, but a standalone server keeps one`,
    );
  const view = await showChanged(context, definition);
  if (!(view instanceof Refusal)) context.advisories.streamUpdated(config.name);
  return view;
});

export async function deleteStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  if (!isEmptyRequest(request.payload)) return NOT_EMPTY;
  const deleted = await askLeader(context, CATALOG_GROUP, DELETE_STREAM, request.stream);
  if (deleted !== true) return deleted || STREAM_NOT_FOUND;
  await context.directory.sync();
  context.advisories.streamDeleted(request.stream);
  return { success: true };
}

const CREATE_STREAM = catalogCall("createStream", "change", async (context, config: StreamConfig) => {
  const put = await context.directory.putStream(context.account, () => {
    const existing = findDefinition(context, config.name);
    if (existing instanceof Refusal) return admitNewStream(context, config);
    return isSameConfig(existing.config, config) ? UNCHANGED : NAME_IN_USE;
  });
  const definition = put === UNCHANGED ? findDefinition(context, config.name) : put;
  return definition instanceof Refusal ? definition : { definition, isNew: put !== UNCHANGED };
});

const UPDATE_STREAM = catalogCall("updateStream", "change", (context, config: StreamConfig) =>
  context.directory.putStream(context.account, () => {
    const existing = findDefinition(context, config.name);
    if (existing instanceof Refusal) return existing;
    // Where the stream is led here too, no consumer can slip in after its leader's check.
    const stream = findStream(context, config.name);
    return (
      checkStreamUpdate(existing.config, config) ??
      context.features.relations.check(context.account, config, existing.config) ??
      (stream instanceof Refusal ? undefined : checkConsumersFit(stream, config)) ??
      checkStreamLimits(context, config) ??
      context.directory.claims.admit(context.account, withSeal(config))
    );
  }),
);

const DELETE_STREAM = catalogCall("deleteStream", "change", (context, name: string) => {
  const definition = findDefinition(context, name);
  return definition instanceof Refusal ? false : context.directory.deleteStream(definition.id);
});

const CHECK_CONSUMERS: LeaderCall<StreamConfig, true> = {
  name: "checkConsumers",
  effect: "read",
  run: (context, config) =>
    withCurrentStream<true>(context, config.name, (stream) => checkConsumersFit(stream, config) ?? true),
};

const SHOW_CHANGED: LeaderCall<Pick<StreamDefinition, "id" | "version">, object> = {
  name: "showChanged",
  effect: "read",
  async run(context, definition) {
    const { directory } = context;
    const waitMs = directory.cluster ? LEADER_WAIT_MS : STANDALONE_START_MS_MAX;
    const stream = await directory.whenServed(definition, waitMs);
    if (stream === undefined) return NOT_LEADER;
    // An update may have lowered a limit.
    return withWholeStream(stream, async () => {
      if (definition.version > 1) await directory.node.storage.reclaim(stream.id);
      return withWholeStream(stream, () => streamView(context, stream));
    });
  },
};

export const STREAM_CALLS = [
  SHOW_STREAMS,
  CREATE_STREAM,
  UPDATE_STREAM,
  DELETE_STREAM,
  CHECK_CONSUMERS,
  SHOW_CHANGED,
];

/** Gives the configuration if the account may have such a stream. Call it from the directory's `decide`. */
export function admitNewStream(context: ApiContext, config: StreamConfig): StreamConfig | Refusal {
  return (
    context.features.relations.check(context.account, config, undefined) ??
    checkStreamLimits(context, config) ??
    context.directory.claims.admit(context.account, config)
  );
}

export async function showChanged(
  context: ApiContext,
  definition: StreamDefinition,
): Promise<object | Refusal> {
  const { id, version } = definition;
  // This node's own catalog has to show the change too, for the client's next request.
  const [view] = await Promise.all([
    askLeader(context, id, SHOW_CHANGED, { id, version }),
    context.directory.sync(),
    context.features.outboxes.announce(definition),
  ]);
  if (!(view instanceof Refusal)) return view;
  return context.directory.cluster || view === STILL_REMOVING
    ? definitionView(context, definition)
    : UNAVAILABLE;
}

/** Only a change of consumer limits needs the stream's leader, so a stream that has none can still be moved. */
function checkOnStreamLeader(context: ApiContext, config: StreamConfig): MaybePromise<Refusal | undefined> {
  return withCurrentCatalog(context, async () => {
    const before = findDefinition(context, config.name);
    if (before instanceof Refusal || hasSameConsumerLimits(before.config, config)) return undefined;
    const checked =
      checkStreamUpdate(before.config, config) ??
      (await askStream(context, config.name, CHECK_CONSUMERS, config));
    return checked instanceof Refusal ? checked : undefined;
  });
}

export function checkedConfig(
  context: ApiContext,
  request: ApiRequest,
  requested: RequestedStream,
  allowsReplicas = context.directory.cluster !== undefined,
): StreamConfig | Refusal {
  if (requested.name !== request.stream) return STREAM_MISMATCH;
  if (hasPathSeparator(requested.name)) return NAME_IS_PATH;
  const resolved = resolveStreamConfig(requested, allowsReplicas);
  const config = withinDuplicateWindow(context.server.limits(), requested.duplicate_window, resolved);
  return config instanceof Refusal
    ? config
    : context.features.relations.align(context.account, config, requested.pedantic);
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
