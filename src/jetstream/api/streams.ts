// The requests that create, change, show and delete streams.
import { isDeepStrictEqual } from "node:util";
import type { StreamConfig } from "../../stream/config.js";
import { Refusal } from "../../stream/refusal.js";
import type { Stream } from "../../stream/stream.js";
import { isValidSubject } from "../../subject/syntax.js";
import { nonEmpty } from "./compact.js";
import { checkConsumerLimits } from "./consumer-config.js";
import { type Answer, type ApiContext, type ApiRequest, findStream } from "./endpoint.js";
import { invalidConfig, NOT_EMPTY, STREAM_MISMATCH, STREAM_NOT_FOUND, UNCHANGED } from "./errors.js";
import { isEmptyRequest, parseRequest } from "./json.js";
import { hasPathSeparator } from "./limits.js";
import { LIST_PAGE_SIZE, NAMES_PAGE_SIZE, NO_PAGING, pageByName } from "./paging.js";
import { streamConfigRequest, streamInfoRequest, streamListRequest } from "./requests.js";
import { checkStreamUpdate, resolveStreamConfig } from "./stream-config.js";
import { streamView } from "./views.js";

const SUBJECTS_PAGE_SIZE = 100_000;
const DELETED_SEQUENCES_MAX = 100_000;

const NAME_IN_USE = new Refusal(400, 10058, "stream name already in use with a different configuration");
const NAME_IS_PATH = new Refusal(400, 10128, "Stream name can not contain path separators");

export async function createStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const config = requestedConfig(request);
  if (config instanceof Refusal) return config;
  if (config.sealed) return invalidConfig("stream configuration for create can not be sealed");

  const put = await context.directory.putStream(context.account, () => {
    const existing = findStream(context, config.name);
    if (existing instanceof Refusal) return context.claims.admit(context.account, config, undefined);
    return isDeepStrictEqual(existing.config, config) ? UNCHANGED : NAME_IN_USE;
  });
  const stream = put === UNCHANGED ? findStream(context, config.name) : put;
  if (stream instanceof Refusal) return stream;
  if (put !== UNCHANGED) context.advisories.streamCreated(config.name);
  return { ...streamView(context, stream), did_create: true };
}

export async function updateStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const config = requestedConfig(request);
  if (config instanceof Refusal) return config;
  const stream = await context.directory.putStream(context.account, () => {
    const existing = findStream(context, config.name);
    if (existing instanceof Refusal) return existing;
    return (
      checkStreamUpdate(existing.config, config) ??
      checkConsumersFit(existing, config) ??
      context.claims.admit(context.account, config, existing)
    );
  });
  if (stream instanceof Refusal) return stream;
  context.advisories.streamUpdated(config.name);
  return streamView(context, stream);
}

export async function deleteStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  if (!isEmptyRequest(request.payload)) return NOT_EMPTY;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  const consumers = [...stream.consumers.keys()];
  const deleted = await context.directory.deleteStream(stream);
  if (deleted !== true) return deleted || STREAM_NOT_FOUND;
  for (const consumer of consumers) context.advisories.consumerDeleted(request.stream, consumer);
  context.advisories.streamDeleted(request.stream);
  return { success: true };
}

export function streamInfo(context: ApiContext, request: ApiRequest): Answer {
  const query = parseRequest(streamInfoRequest, request.payload);
  if (query instanceof Refusal) return query;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;

  const counts = isValidSubject(query.subjects_filter) ? stream.subjectCounts(query.subjects_filter) : [];
  const offset = Math.max(0, query.offset);
  const page = nonEmpty(counts.slice(offset, offset + SUBJECTS_PAGE_SIZE));
  const deleted = query.deleted_details ? stream.deletedSequences(DELETED_SEQUENCES_MAX) : [];
  return {
    ...(counts.length > 0 ? { total: counts.length, offset, limit: SUBJECTS_PAGE_SIZE } : NO_PAGING),
    ...streamView(context, stream, { subjects: page && new Map(page), deleted: nonEmpty(deleted) }),
    cluster: { leader: context.serverName },
  };
}

export function streamNames(context: ApiContext, request: ApiRequest): Answer {
  const query = parseRequest(streamListRequest, request.payload);
  if (query instanceof Refusal) return query;
  const { paging, items } = pageByName(streamsOn(context, query.subject), query.offset, NAMES_PAGE_SIZE);
  return { ...paging, streams: nonEmpty(items.map((stream) => stream.config.name)) ?? null };
}

export function listStreams(context: ApiContext, request: ApiRequest): Answer {
  const query = parseRequest(streamListRequest, request.payload);
  if (query instanceof Refusal) return query;
  const { paging, items } = pageByName(streamsOn(context, query.subject), query.offset, LIST_PAGE_SIZE);
  return { ...paging, streams: items.map((stream) => streamView(context, stream)) };
}

function streamsOn(context: ApiContext, filter: string): Iterable<Stream> {
  if (filter === "") return context.directory.streams(context.account).values();
  return isValidSubject(filter) ? context.claims.capturing(context.account, filter) : [];
}

function requestedConfig(request: ApiRequest): StreamConfig | Refusal {
  const requested = parseRequest(streamConfigRequest, request.payload);
  if (requested instanceof Refusal) return requested;
  if (requested.name !== request.stream) return STREAM_MISMATCH;
  return hasPathSeparator(requested.name) ? NAME_IS_PATH : resolveStreamConfig(requested);
}

function checkConsumersFit(stream: Stream, config: StreamConfig): Refusal | undefined {
  if (isDeepStrictEqual(stream.config.consumer_limits, config.consumer_limits)) return undefined;
  const names = [...stream.consumers.values()]
    .filter((consumer) => checkConsumerLimits(consumer.config, config))
    .map((consumer) => consumer.config.name);
  if (names.length === 0) return undefined;
  return new Refusal(500, 10069, `change to limits violates consumers: ${names.join(", ")}`);
}
