// The requests that show streams.
import type { StreamDefinition } from "../definition.js";
import { isValidSubject } from "../../subject/syntax.js";
import { allOf, andThen, type MaybePromise } from "../../support/maybe.js";
import { Refusal } from "../../support/refusal.js";
import type { Stream } from "../leader/stream.js";
import { nonEmpty } from "./compact.js";
import { type Answer, type ApiContext, type ApiRequest, findStream } from "./endpoint.js";
import { type Errand, withCurrentCatalog, withCurrentStream, withStream } from "./errand.js";
import { gather } from "./gather.js";
import { parseRequest } from "./json.js";
import { LIST_PAGE_SIZE, NAMES_PAGE_SIZE, NO_PAGING, pageByName } from "./paging.js";
import { streamInfoRequest, streamListRequest } from "./requests.js";
import { streamView } from "./views.js";

const SUBJECTS_PAGE_SIZE = 100_000;
const DELETED_SEQUENCES_MAX = 100_000;

type NamedView = [name: string, view: object];

export function streamInfo(context: ApiContext, request: ApiRequest): Answer {
  const query = parseRequest(streamInfoRequest, request.payload);
  if (query instanceof Refusal) return query;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;

  const counts = isValidSubject(query.subjects_filter)
    ? stream.messages.subjectCounts(query.subjects_filter)
    : [];
  const offset = Math.max(0, query.offset);
  const page = nonEmpty(counts.slice(offset, offset + SUBJECTS_PAGE_SIZE));
  const deleted = query.deleted_details ? stream.messages.deletedSequences(DELETED_SEQUENCES_MAX) : [];
  return {
    ...(counts.length > 0 ? { total: counts.length, offset, limit: SUBJECTS_PAGE_SIZE } : NO_PAGING),
    ...streamView(context, stream, { subjects: page && new Map(page), deleted: nonEmpty(deleted) }),
    alternates: alternatesView(context, request.stream),
    ...(context.directory.cluster ? undefined : { cluster: { leader: context.serverName } }),
  };
}

export function streamNames(context: ApiContext, request: ApiRequest): Answer {
  const query = parseRequest(streamListRequest, request.payload);
  if (query instanceof Refusal) return query;
  return withCurrentCatalog(context, () => {
    const { paging, items } = pageByName(streamsOn(context, query.subject), query.offset, NAMES_PAGE_SIZE);
    return { ...paging, streams: nonEmpty(items.map((stream) => stream.config.name)) ?? null };
  });
}

export function listStreams(context: ApiContext, request: ApiRequest): Answer {
  const query = parseRequest(streamListRequest, request.payload);
  if (query instanceof Refusal) return query;
  return withCurrentCatalog(context, () => {
    const { paging, items } = pageByName(streamsOn(context, query.subject), query.offset, LIST_PAGE_SIZE);
    return andThen(gather(context, items, SHOW_STREAMS), (gathered) => {
      const views = new Map(gathered.flat());
      const names = items.map(({ config }) => config.name);
      const missing = nonEmpty(names.filter((name) => !views.has(name)));
      return { ...paging, streams: names.flatMap((name) => views.get(name) ?? []), missing };
    });
  });
}

/** Leaves out those that this node does not lead. */
export const SHOW_STREAMS: Errand<readonly string[], NamedView[]> = {
  name: "showStreams",
  effect: "read",
  run(context, names) {
    // A standalone server cannot have been replaced, and one slow stream should not hold up its list.
    const enter = context.directory.cluster ? withCurrentStream : withStream;
    const show = (name: string): MaybePromise<NamedView | Refusal> =>
      enter(context, name, (stream: Stream): NamedView => [name, streamView(context, stream)]);
    return andThen(allOf(names.map(show)), (views) =>
      views.filter((view): view is NamedView => !(view instanceof Refusal)),
    );
  },
};

function streamsOn(context: ApiContext, filter: string): Iterable<StreamDefinition> {
  const definitions = context.directory.definitions(context.account);
  if (filter === "") return definitions.values();
  const names = isValidSubject(filter) ? context.claims.capturing(context.account, filter) : [];
  return [...names].flatMap((name) => definitions.get(name) ?? []);
}

/** As on nats-server, only a cluster lists them. */
function alternatesView(
  { directory, relations, account, domain }: ApiContext,
  name: string,
): object[] | undefined {
  const cluster = directory.cluster?.mesh.clusterName;
  const names = cluster === undefined ? [] : relations.alternatesOf(account, name);
  return names.length === 0 ? undefined : names.map((each) => ({ name: each, domain, cluster }));
}
