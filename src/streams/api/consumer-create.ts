// The requests that create or update a consumer. They differ in how much of it their subject names.
import { type ConsumerConfig, isOrderedPush } from "../machine/config.js";
import { Refusal } from "../../support/refusal.js";
import type { Consumer } from "../machine/consumer/consumer.js";
import type { Stream } from "../leader/stream.js";
import { loopProblem } from "../features/dead-letters/api.js";
import { checkConsumerCount, withinLimits } from "./account-limits.js";
import { electionView } from "./cluster-view.js";
import { isSameConfig } from "./compact.js";
import { checkConsumerUpdate, checkNewConsumer } from "./consumer-admission.js";
import { resolveConsumerConfig } from "./consumer-config.js";
import { type Answer, type ApiContext, type ApiRequest, findStream } from "./endpoint.js";
import { NOT_LEADER } from "./errand.js";
import { extensionRefusal, firstBroken, type Rule, STREAM_MISMATCH, UNCHANGED } from "./errors.js";
import { parseRequest } from "./json.js";
import { hasPathSeparator } from "./limits.js";
import { randomName } from "./random-name.js";
import { consumerCreateRequest, type ConsumerCreateRequest, type RequestedConsumer } from "./requests.js";
import { consumerView, progressView } from "./views.js";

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

export function createConsumer(context: ApiContext, request: ApiRequest): Answer {
  return putConsumer(context, request, SUBJECT_RULES);
}

export function createDurableConsumer(context: ApiContext, request: ApiRequest): Answer {
  return putConsumer(context, request, DURABLE_SUBJECT_RULES);
}

async function putConsumer(
  context: ApiContext,
  request: ApiRequest,
  subjectRules: readonly SubjectRule[],
): Promise<object | Refusal> {
  const body = parseRequest(consumerCreateRequest, request.payload);
  if (body instanceof Refusal) return body;
  if (body.stream_name !== request.stream) return STREAM_MISMATCH;
  const stream = firstBroken(subjectRules, body.config, request) ?? findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;

  let existing: Consumer | undefined;
  const decide = (): ConsumerConfig | Refusal => {
    const name = request.consumer || body.config.name || unusedName(context, stream);
    existing = stream.consumers.get(name);
    if (!existing) return decideNew(context, stream, name, body);
    const config = decideUpdate(context, stream, existing.config, body);
    return isSameConfig(config, existing.config) ? UNCHANGED : config;
  };
  // A push consumer may deliver before this is answered, and clients read `num_pending` as its whole backlog.
  let start: object | undefined;
  const put = await stream.consumers.put(decide, (consumer) => (start = progressView(consumer)));
  // Nothing was written, so nothing has shown that this node still leads.
  if (put === UNCHANGED && context.directory.cluster && !(await stream.barrier())) return NOT_LEADER;
  const consumer = put === UNCHANGED && existing ? existing : put;
  if (consumer instanceof Refusal) return consumer;
  if (isOrderedPush(consumer.config) && !consumer.config.mem_storage) await context.willsSaved();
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

function modeOf(context: ApiContext, body: ConsumerCreateRequest): { pedantic: boolean; clustered: boolean } {
  return { pedantic: body.pedantic, clustered: context.directory.cluster !== undefined };
}

function decideNew(
  context: ApiContext,
  stream: Stream,
  name: string,
  body: ConsumerCreateRequest,
): ConsumerConfig | Refusal {
  const resolved = resolveConsumerConfig({ ...body.config, name }, stream.config, modeOf(context, body));
  const config = withinLimits(context, body.config.max_ack_pending, resolved);
  if (config instanceof Refusal) return config;
  if (body.action === "update") return DOES_NOT_EXIST;
  return (
    checkConsumerCount(context, stream) ??
    checkNewConsumer(stream, config) ??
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
  const resolved = resolveConsumerConfig(requested, stream.config, modeOf(context, body));
  const after = withinLimits(context, body.config.max_ack_pending, resolved);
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
