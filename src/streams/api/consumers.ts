// The requests that show, pause and delete consumers.
import { Refusal } from "../../support/refusal.js";
import type { Consumer } from "../machine/consumer/consumer.js";
import type { Stream } from "../leader/stream.js";
import { compact } from "./compact.js";
import { type Answer, type ApiContext, type ApiRequest, findStream } from "./endpoint.js";
import { CONSUMER_NOT_FOUND, NOT_EMPTY } from "./errors.js";
import { isEmptyRequest, parseRequest } from "./json.js";
import { LIST_PAGE_SIZE, NAMES_PAGE_SIZE, pageByName } from "./paging.js";
import { consumerListRequest, pauseRequest } from "./requests.js";
import { consumerView, pauseView } from "./views.js";

export function consumerInfo(context: ApiContext, request: ApiRequest): Answer {
  const found = findConsumer(context, request);
  return found instanceof Refusal ? found : consumerView(context, found.stream, found.consumer);
}

export async function deleteConsumer(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const found = findConsumer(context, request);
  if (found instanceof Refusal) return found;
  const deleted = await found.stream.consumers.delete(found.consumer);
  if (deleted !== true) return deleted || CONSUMER_NOT_FOUND;
  context.advisories.consumerDeleted(request.stream, request.consumer);
  return { success: true };
}

export async function pauseConsumer(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const body = parseRequest(pauseRequest, request.payload);
  if (body instanceof Refusal) return body;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  const consumer = await stream.consumers.put(() => {
    const existing = stream.consumers.get(request.consumer);
    return existing ? compact({ ...existing.config, pause_until: body.pause_until }) : CONSUMER_NOT_FOUND;
  });
  if (consumer instanceof Refusal) return consumer;
  context.advisories.consumerPause(request.stream, request.consumer, body.pause_until);
  return pauseView(context, consumer.config);
}

export function consumerNames(context: ApiContext, request: ApiRequest): Answer {
  return consumerPage(context, request, NAMES_PAGE_SIZE, (_, consumer) => consumer.config.name);
}

export function listConsumers(context: ApiContext, request: ApiRequest): Answer {
  return consumerPage(context, request, LIST_PAGE_SIZE, (stream, consumer) =>
    consumerView(context, stream, consumer),
  );
}

function consumerPage(
  context: ApiContext,
  request: ApiRequest,
  pageSize: number,
  view: (stream: Stream, consumer: Consumer) => unknown,
): Answer {
  const query = parseRequest(consumerListRequest, request.payload);
  if (query instanceof Refusal) return query;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  // A direct consumer is another server's means of copying the stream, and none of the user's.
  const listed = [...stream.consumers.values()].filter(({ config }) => !config.direct);
  const { paging, items } = pageByName(listed, query.offset, pageSize);
  return { ...paging, consumers: items.map((consumer) => view(stream, consumer)) };
}

/** For the requests whose subject says everything. */
function findConsumer(
  context: ApiContext,
  request: ApiRequest,
): { stream: Stream; consumer: Consumer } | Refusal {
  if (!isEmptyRequest(request.payload)) return NOT_EMPTY;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  const consumer = stream.consumers.get(request.consumer);
  return consumer ? { stream, consumer } : CONSUMER_NOT_FOUND;
}
