// The requests that show, pause and delete consumers.
import { z } from "zod";
import { andThen } from "../../support/maybe.js";
import { randomName } from "../../support/random-name.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { StreamDefinition } from "../definition.js";
import { explainOutage, type Explanation } from "../delivery/explanation.js";
import { LEADER_WAIT_MS } from "../directory.js";
import { loopProblem } from "../features/dead-letters/api.js";
import { checkIdentity, directConsumerFor, isDurableSourcing } from "../features/mirrors/remote-takers.js";
import type { Stream } from "../leader/stream.js";
import { type ConsumerConfig, isOrderedPush } from "../machine/config.js";
import type { Consumer } from "../machine/consumer/consumer.js";
import { CONSUMER_NOT_FOUND } from "../machine/refusals.js";
import { checkAnotherConsumer, consumerWithinLimits } from "./account.js";
import { compact, hasPathSeparator, isSameConfig } from "./config.js";
import { BAD_GROUP_NAME, checkConsumerUpdate, GROUP_NAME } from "./consumer-config.js";
import {
  type ApiAnswer,
  type ApiContext,
  type ApiHandler,
  type ApiRequest,
  findDefinition,
  findStream,
  onStream,
  withBody,
} from "./context.js";
import {
  extensionRefusal,
  firstBroken,
  invalidJson,
  NOT_EMPTY,
  NOT_LEADER,
  type Rule,
  STREAM_MISMATCH,
  UNCHANGED,
} from "./errors.js";
import { isEmptyRequest, text, unsigned } from "./json.js";
import { askNode, type LeaderCall, withCurrentCatalog, withCurrentStream } from "./leader-calls.js";
import {
  consumerCreateRequest,
  type ConsumerCreateRequest,
  consumerListRequest,
  pauseRequest,
  type RequestedConsumer,
} from "./requests.js";
import {
  consumerView,
  electionView,
  LIST_PAGE_SIZE,
  NAMES_PAGE_SIZE,
  pageByName,
  pageBytesMax,
  pauseView,
  progressView,
} from "./views.js";

export const consumerInfo = onConsumer(consumerView);

export const deleteConsumer = onConsumer(async ({ advisories }, stream, consumer) => {
  const deleted = await stream.consumers.delete(consumer);
  if (deleted !== true) return deleted || CONSUMER_NOT_FOUND;
  advisories.consumerDeleted(stream.config.name, consumer.config.name);
  return { success: true };
});

export const pauseConsumer = onStream(pauseRequest, async (context, stream, body, request) => {
  const consumer = await stream.consumers.put(() => {
    const existing = stream.consumers.get(request.consumer);
    return existing ? compact({ ...existing.config, pause_until: body.pause_until }) : CONSUMER_NOT_FOUND;
  });
  if (consumer instanceof Refusal) return consumer;
  context.advisories.consumerPause(request.stream, request.consumer, body.pause_until);
  return pauseView(context, consumer.config);
});

export const consumerNames = consumerPage(NAMES_PAGE_SIZE, (_context, _stream, { config }) => config.name);
export const listConsumers = consumerPage(LIST_PAGE_SIZE, consumerView);

type ConsumerHandler<Result> = (context: ApiContext, stream: Stream, consumer: Consumer) => Result;

function consumerPage(pageSize: number, view: ConsumerHandler<unknown>): ApiHandler {
  return onStream(consumerListRequest, (context, stream, { offset }) => {
    // A direct consumer is another server's means of copying the stream, and none of the user's.
    const listed = [...stream.consumers.values()].filter(({ config }) => !config.direct);
    const bytesMax = view === consumerView ? pageBytesMax(context) : Infinity;
    const { paging, items } = pageByName(listed, offset, pageSize, bytesMax);
    return { ...paging, consumers: items.map((consumer) => view(context, stream, consumer)) };
  });
}

/** For the requests whose subject says everything. */
function onConsumer(handle: ConsumerHandler<ApiAnswer>): ApiHandler {
  return (context, request) => {
    const stream = isEmptyRequest(request.payload) ? findStream(context, request.stream) : NOT_EMPTY;
    if (stream instanceof Refusal) return stream;
    const consumer = stream.consumers.get(request.consumer);
    return consumer ? handle(context, stream, consumer) : CONSUMER_NOT_FOUND;
  };
}

// The requests that create or update a consumer. They differ in how much of it their subject names.

const GENERATED_NAME_LENGTH = 8;

const ALREADY_EXISTS = new Refusal(400, 10148, "consumer already exists");
const DOES_NOT_EXIST = new Refusal(400, 10149, "consumer does not exist");

/** A subject may be all that a client is permitted, so the body must agree with it. */
type SubjectRule = Rule<[RequestedConsumer, ApiRequest]>;

const SUBJECT_RULES: readonly SubjectRule[] = [
  [
    (c, { consumer }) => hasPathSeparator(consumer || c.name),
    new Refusal(400, 10127, "Consumer name can not contain path separators"),
  ],
  [
    (c, { consumer }) => c.durable_name !== "" && consumer === "",
    new Refusal(400, 10020, "consumer expected to be ephemeral but a durable name was set in request"),
  ],
  [
    (c, { consumer }) => c.durable_name !== "" && c.durable_name !== consumer,
    new Refusal(400, 10017, "consumer name in subject does not match durable name in request"),
  ],
  [
    (c, { filter }) => filter !== "" && c.filter_subjects.length > 0,
    new Refusal(400, 10137, "consumer with multiple subject filters cannot use subject based API"),
  ],
  [
    (c, { filter }) => filter !== "" && c.filter_subject !== filter,
    new Refusal(400, 10131, "Consumer create request did not match filtered subject from create subject"),
  ],
];

const DURABLE_SUBJECT_RULES: readonly SubjectRule[] = [
  [
    (c) => c.durable_name === "",
    new Refusal(400, 10018, "consumer expected to be durable but a durable name was not set"),
  ],
  ...SUBJECT_RULES,
];

export const createConsumer = creation(SUBJECT_RULES);
export const createDurableConsumer = creation(DURABLE_SUBJECT_RULES);

function creation(rules: readonly SubjectRule[]): ApiHandler {
  return onStream(consumerCreateRequest, putConsumer, (body, request) =>
    body.stream_name === request.stream ? firstBroken(rules, body.config, request) : STREAM_MISMATCH,
  );
}

async function putConsumer(
  context: ApiContext,
  stream: Stream,
  body: ConsumerCreateRequest,
  request: ApiRequest,
): Promise<object | Refusal> {
  const mismatch = checkIdentity(stream, request.streamIdentity);
  if (mismatch !== undefined) return mismatch;
  let existing: Consumer | undefined;
  const decide = (): ConsumerConfig | Refusal => {
    const named = { ...body.config, name: request.consumer || body.config.name };
    const asked = named.direct
      ? directConsumerFor(stream, named, context.router, context.platform.random)
      : named;
    if (asked instanceof Refusal) return asked;
    const name = asked.name || unusedName(context, stream);
    existing = stream.consumers.get(name);
    if (!existing) return decideNew(context, stream, name, { ...body, config: asked });
    const config = decideUpdate(context, stream, existing.config, { ...body, config: asked });
    return isSameConfig(config, existing.config) ? UNCHANGED : config;
  };
  // A push consumer may deliver before this is answered, and clients read `num_pending` as its whole backlog.
  let start: object | undefined;
  const put = await stream.consumers.put(decide, (consumer) => {
    if (!stream.log.removals.isBusy) start = progressView(consumer);
  });
  // Nothing was written, so nothing has shown that this node still leads.
  if (put === UNCHANGED && context.directory.cluster && !(await stream.barrier())) return NOT_LEADER;
  const consumer = put === UNCHANGED && existing ? existing : put;
  if (consumer instanceof Refusal) return consumer;
  if (isOrderedPush(consumer.config) && !consumer.config.mem_storage)
    await context.features.orderedConsumersSaved();
  if (existing && body.config.direct && isDurableSourcing(consumer.config))
    return restart(context, stream, consumer, 0);
  if (existing) return consumerView(context, stream, consumer);
  announce(context, stream, consumer.config);
  return { ...consumerView(context, stream, consumer), ...start };
}

function announce(context: ApiContext, stream: Stream, { name, pause_until }: ConsumerConfig): void {
  const { advisories, directory, platform } = context;
  const { cluster } = directory;
  advisories.consumerCreated(stream.config.name, name);
  if (pause_until !== undefined) advisories.consumerPause(stream.config.name, name, pause_until);
  if (!cluster || stream.config.num_replicas === 1) return;
  advisories.consumerLeaderElected(stream.config.name, name, () =>
    electionView(cluster, platform.clock, stream.id),
  );
}

function decideNew(
  context: ApiContext,
  stream: Stream,
  name: string,
  body: ConsumerCreateRequest,
): ConsumerConfig | Refusal {
  const config = consumerWithinLimits(context, stream, { ...body.config, name }, body.pedantic);
  if (config instanceof Refusal) return config;
  if (body.action === "update") return DOES_NOT_EXIST;
  return (
    checkAnotherConsumer(context, stream, config) ??
    extensionRefusal(loopProblem(context, stream, config)) ??
    config
  );
}

function decideUpdate(
  context: ApiContext,
  stream: Stream,
  before: ConsumerConfig,
  body: ConsumerCreateRequest,
): ConsumerConfig | Refusal {
  // Leaving these out of an update neither ends a pause nor lets a durable consumer expire.
  const { name, durable_name = body.config.durable_name, pause_until } = before;
  const requested = { ...body.config, name, durable_name, pause_until };
  const after = consumerWithinLimits(context, stream, requested, body.pedantic);
  if (after instanceof Refusal || isSameConfig(before, after)) return after;
  if (body.action === "create") return ALREADY_EXISTS;
  return (
    checkConsumerUpdate(stream, context.router, before, after) ??
    extensionRefusal(loopProblem(context, stream, after)) ??
    after
  );
}

function unusedName(context: ApiContext, stream: Stream): string {
  const name = randomName(context.platform.random, GENERATED_NAME_LENGTH);
  return stream.consumers.has(name) ? unusedName(context, stream) : name;
}

// The requests that steer a running consumer: reset (ADR-60) and unpin (ADR-42).

const NO_SUCH_GROUP = new Refusal(400, 10160, "Provided priority group does not exist for this consumer");

const resetRequest = z.strictObject({ seq: unsigned });
const unpinRequest = z.strictObject({ group: text });

export const resetConsumer = onStream(resetRequest, (context, stream, body, request) => {
  const consumer = stream.consumers.get(request.consumer);
  if (!consumer) return CONSUMER_NOT_FOUND;
  const problem = body.seq === 0 ? undefined : startProblem(stream, consumer, body.seq);
  if (problem !== undefined) return new Refusal(400, 10204, `invalid reset: ${problem}`);
  return restart(context, stream, consumer, body.seq);
});

async function restart(
  context: ApiContext,
  stream: Stream,
  consumer: Consumer,
  asked: number,
): Promise<object | Refusal> {
  // The consumer may deliver again before this is answered.
  let start: object | undefined;
  const sequence = await stream.consumers.reset(consumer, asked, () => (start = progressView(consumer)));
  if (sequence instanceof Refusal) return sequence;
  return { ...consumerView(context, stream, consumer), ...start, reset_seq: sequence };
}

export const unpinConsumer = withBody(unpinRequest, async (context, body, request) => {
  if (body.group === "") return invalidJson("consumer group not specified");
  if (!GROUP_NAME.test(body.group)) return BAD_GROUP_NAME;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  // Nothing is written, so nothing else would show that this node still leads.
  if (context.directory.cluster && !(await stream.barrier())) return NOT_LEADER;
  const consumer = stream.consumers.get(request.consumer);
  if (!consumer) return CONSUMER_NOT_FOUND;
  if (!consumer.config.priority_groups?.includes(body.group)) return NO_SUCH_GROUP;
  context.serviceOf(stream)?.of(consumer)?.activity().pinning?.unpin(body.group, "admin");
  return {};
});

/** A reset may not reach messages that the deliver policy excludes. */
function startProblem(stream: Stream, { config }: Consumer, sequence: number): string | undefined {
  switch (config.deliver_policy) {
    case "all":
      return undefined;
    case "by_start_sequence":
      return sequence < (config.opt_start_seq ?? 0) ? "below start seq" : undefined;
    case "by_start_time":
      return sequence < stream.messages.findByTime(config.opt_start_time ?? 0n)
        ? "below start time"
        : undefined;
    default:
      return "not allowed";
  }
}

// Why a consumer is not moving. The client's own node answers, so that it can when the stream has no leader.

type Names = Pick<ApiRequest, "stream" | "consumer">;

/** A leader that waited out a long removal would be taken for one that is lost. */
const WHY_WAIT_MS = LEADER_WAIT_MS / 2;

export const EXPLAIN_CONSUMER: LeaderCall<Names, Explanation> = {
  name: "CONSUMER.WHY",
  effect: "read",
  run: (context, names) =>
    withCurrentStream(
      context,
      names.stream,
      (stream) => {
        const consumer = stream.consumers.get(names.consumer);
        return (consumer && context.serviceOf(stream)?.of(consumer)?.explain()) ?? CONSUMER_NOT_FOUND;
      },
      WHY_WAIT_MS,
    ),
};

export function explainConsumer(context: ApiContext, { stream, consumer, payload }: ApiRequest): ApiAnswer {
  if (!isEmptyRequest(payload)) return NOT_EMPTY;
  const ask = (): ApiAnswer => askWhy(context, { stream, consumer });
  return findDefinition(context, stream) instanceof Refusal ? withCurrentCatalog(context, ask) : ask();
}

/** Unlike other requests it does not wait for an election, since that there is no leader is the answer. */
function askWhy(context: ApiContext, names: Names): ApiAnswer {
  const { rpc } = context.directory.node;
  const definition = findDefinition(context, names.stream);
  if (definition instanceof Refusal) return definition;
  const outage = context.directory.outageOf(definition);
  if (outage !== undefined) return explainOutage(outage);
  const leader = rpc.leaderOf(definition.id);
  if (leader === undefined) return noQuorum(context, definition);
  return andThen(askNode(context, leader, EXPLAIN_CONSUMER, names, LEADER_WAIT_MS), (answer): ApiAnswer => {
    if (answer !== UNAVAILABLE) return answer;
    return rpc.leaderOf(definition.id) === leader ? noQuorum(context, definition) : askWhy(context, names);
  });
}

function noQuorum({ directory, server }: ApiContext, { replicas }: StreamDefinition): Explanation | Refusal {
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
    detail: `The stream has no leader that answers: ${server.name} reaches ${reached} of its ${replicas.length} replicas, and it needs ${majority}; ${advice}.`,
  };
}
