// The durable consumers that make an interest or work-queue stream keep a message until it has been copied (ADR-60).
import type { Directory } from "../../directory.js";
import { Refusal } from "../../../support/refusal.js";
import { msToNanoseconds, nanosecondsToMs } from "../../../support/time.js";
import { compact } from "../../api/config.js";
import { checkNewConsumer } from "../../api/consumer-config.js";
import { UNCHANGED } from "../../api/errors.js";
import type { Stream } from "../../leader/stream.js";
import type { ConsumerConfig } from "../../machine/config.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { timeOf } from "../../machine/messages.js";
import { CONSUMER_NOT_FOUND } from "../../machine/refusals.js";
import { MIGRATED, MIGRATION_KEY } from "../migration/machine.js";
import { digestOf, originKeyOf, originsOf, placeOf } from "./config.js";
import type { OriginPosition } from "./state.js";
import { type FetchRequest, mirroringFailure, notFlowControlled } from "./wire.js";

/** The group of the stream that takes the copies. */
const TAKER_KEY = "_nats.sourcing.group";
/** When the origin was created. In one that has since been restored, the other keys speak of another's groups. */
const ORIGIN_KEY = "_nats.sourcing.origin";
/** The taker's version when it made the consumer. An older definition cannot say whether the consumer is wanted. */
const VERSION_KEY = "_nats.sourcing.version";
/** Set if the taker was volatile, and so may end without anyone having deleted it. */
const VOLATILE_KEY = "_nats.sourcing.volatile";
const ACK_PENDING_MAX = 1000;

const isMirror = ({ taker }: FetchRequest): boolean => taker.mirroredThrough !== undefined;

/** It depends on nothing that a backup and a restore would change. */
function nameFor(request: FetchRequest): string {
  const { consumer, taker, feed } = request;
  const place = digestOf(placeOf(taker.account, taker.name), 12);
  return consumer?.name ?? `JS_${isMirror(request) ? "MIRROR" : "SRC"}_${place}_${feed}`;
}

export function needsConsumer(origin: Stream, request: FetchRequest): boolean {
  return (
    request.consumer !== undefined ||
    origin.config.retention !== "limits" ||
    origin.consumers.has(nameFor(request))
  );
}

/** The user's own, or the server's, which it makes if need be. */
export async function consumerFor(origin: Stream, request: FetchRequest): Promise<Consumer | Refusal> {
  const name = nameFor(request);
  if (request.consumer === undefined && !origin.consumers.has(name)) {
    const made = await origin.consumers.put(() => {
      if (origin.consumers.has(name)) return UNCHANGED;
      const config = configFor(origin, request);
      return checkNewConsumer(origin, config) ?? config;
    });
    if (made instanceof Refusal && made !== UNCHANGED) return made;
  }
  const consumer = origin.consumers.get(name);
  if (consumer === undefined) return CONSUMER_NOT_FOUND;
  const isOwn = request.consumer !== undefined || takerOf(origin, consumer.config) === request.taker.id;
  const unfit = checkFitness(consumer.config, request.consumer, isMirror(request));
  return unfit ?? (isOwn ? consumer : takeOver(origin, consumer, request));
}

/** It served an earlier stream of the taker's name, or came in a backup, and has kept what that one had yet to take. */
async function takeOver(
  origin: Stream,
  consumer: Consumer,
  request: FetchRequest,
): Promise<Consumer | Refusal> {
  const reset = await origin.consumers.reset(consumer, firstWanted(origin, request));
  if (reset instanceof Refusal) return reset;
  const config = { ...consumer.config, sourcing: true, metadata: configFor(origin, request).metadata };
  return origin.consumers.put(() =>
    origin.consumers.get(config.name) === consumer ? config : CONSUMER_NOT_FOUND,
  );
}

/** The group of the stream for which the server made it; undefined for any other consumer, or a restored one. */
export function takerOf(origin: Stream, { sourcing, metadata }: ConsumerConfig): number | undefined {
  return sourcing && metadata?.[ORIGIN_KEY] === String(origin.created)
    ? Number(metadata[TAKER_KEY])
    : undefined;
}

/** Whether the server made it for a mirror or a source that is gone. */
export function isAbandoned(directory: Directory, origin: Stream, config: ConsumerConfig): boolean {
  const taker = takerOf(origin, config);
  if (taker === undefined) return false;
  const definition = directory.definitionOf(taker);
  if (definition === undefined) return directory.isDeleted(taker);
  const isWanted = originsOf(definition.config).some((each) => config.name.endsWith(`_${originKeyOf(each)}`));
  return !isWanted && definition.version > Number(config.metadata?.[VERSION_KEY]);
}

/**
 * Whether it holds an interest stream's messages for a volatile taker that ended with its process, and that a stream
 * of the same name may follow. A standalone server deletes such a taker as it starts, and a cluster replaces it.
 */
export function awaitsSuccessor(
  directory: Directory,
  origin: Stream,
  { metadata = {} }: ConsumerConfig,
  isAtStart: boolean,
): boolean {
  if (origin.config.retention !== "interest" || metadata[VOLATILE_KEY] === undefined) return false;
  if (!directory.isDeleted(Number(metadata[TAKER_KEY]))) return false;
  if (directory.cluster === undefined) return isAtStart;
  const prefix = metadata["_nats.mirror.stream"] === undefined ? "_nats.src" : "_nats.mirror";
  const successor = directory
    .definitions(metadata[`${prefix}.acc`] ?? "")
    .get(metadata[`${prefix}.stream`] ?? "");
  return (
    successor !== undefined && originsOf(successor.config).some(({ name }) => name === origin.config.name)
  );
}

/** `named` is the consumer as the taker's configuration has it, if the user made it. */
export function checkFitness(
  config: Pick<ConsumerConfig, "name" | "deliver_subject" | "headers_only"> &
    Record<"ack_policy" | "replay_policy", string>,
  named: FetchRequest["consumer"],
  isForMirror: boolean,
): Refusal | undefined {
  if (config.ack_policy !== "flow_control") return notFlowControlled(isForMirror);
  const refuse = (cause: string): Refusal =>
    mirroringFailure(isForMirror, `consumer ${config.name} ${cause}`);
  if (named !== undefined && named.deliver_subject !== config.deliver_subject)
    return refuse("has another deliver subject");
  if (config.replay_policy !== "instant")
    return refuse("has replay_policy original, which is not supported here");
  return config.headers_only ? refuse("has headers_only, which is not supported here") : undefined;
}

function configFor(origin: Stream, request: FetchRequest): ConsumerConfig {
  const { taker, filters } = request;
  const name = nameFor(request);
  const from = firstWanted(origin, request);
  const [prefix, letter] = isMirror(request) ? ["_nats.mirror", "M"] : ["_nats.src", "S"];
  return compact({
    name,
    durable_name: name,
    deliver_policy: from > 1 ? "by_start_sequence" : "all",
    opt_start_seq: from > 1 ? from : undefined,
    ack_policy: "flow_control",
    max_deliver: -1,
    filter_subject: filters.length === 1 && filters[0] !== ">" ? filters[0] : undefined,
    filter_subjects: filters.length > 1 ? filters : undefined,
    replay_policy: "instant",
    max_ack_pending: ACK_PENDING_MAX,
    deliver_subject: `$JS.${letter}.${taker.id}_${request.feed}`,
    flow_control: true,
    idle_heartbeat: msToNanoseconds(1000),
    num_replicas: 0,
    sourcing: true,
    metadata: {
      [`${prefix}.stream`]: taker.name,
      [`${prefix}.acc`]: taker.account,
      [TAKER_KEY]: String(taker.id),
      [ORIGIN_KEY]: String(origin.created),
      [VERSION_KEY]: String(taker.version),
      ...(taker.isVolatile === true && { [VOLATILE_KEY]: "true" }),
    },
  });
}

// Where in its origin a taker goes on. The origin may since have been deleted and created again, restored from a
// backup, or, if it is kept in memory, emptied by a restart. Its sequences then mean something else, but times do not.

/** Whether the origin's history is the one in which the position was taken. */
export function isContinuous(origin: Stream, position: OriginPosition): boolean {
  if (position.originCreatedMs === MIGRATED)
    return origin.log.state.positions.get(MIGRATION_KEY) !== undefined;
  const message = origin.messages.describe(position.sequence);
  if (message !== undefined) return timeOf(message) === timeOf(position);
  if (!isSameStream(origin, position)) return false;
  // A stored stream uses no sequence twice, and if it was migrated its times may go back.
  return (
    origin.config.storage === "file" || origin.messages.findByTime(timeOf(position) + 1n) > position.sequence
  );
}

/** The taker has every message before this that it is to have. */
export function firstUntaken(origin: Stream, { position, taker }: FetchRequest): number {
  if (position === undefined) return (taker.mirroredThrough ?? 0) + 1;
  if (isContinuous(origin, position)) return position.sequence + 1;
  // A restart has emptied it, so all that it has is new, even if the clock has been set back.
  if (isSameStream(origin, position) && origin.config.storage === "memory") return 1;
  const later = origin.messages.findByTime(timeOf(position) + 1n);
  // What a new stream has stored itself is new, even if the clock has been set back.
  return isSameStream(origin, position) ? later : Math.min(later, origin.messages.findByTime(origin.created));
}

export function firstWanted(origin: Stream, request: FetchRequest): number {
  const untaken = firstUntaken(origin, request);
  if (request.position !== undefined) return untaken;
  const { sequence, time } = request.start;
  return Math.max(untaken, sequence ?? (time === undefined ? 1 : origin.messages.findByTime(time)));
}

function isSameStream(origin: Stream, position: OriginPosition): boolean {
  return nanosecondsToMs(origin.created) === position.originCreatedMs;
}
