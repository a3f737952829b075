// The push consumer through which an origin in another cluster is read (ADR-60). Its requests have the subjects that
// nats-server's have, so that permissions and exports which were written for that server serve this one.
import { z } from "zod";
import type { Random } from "../../../../platform/random.js";
import { randomName } from "../../../../support/random-name.js";
import { Refusal } from "../../../../support/refusal.js";
import { formatTime, msToNanoseconds, nanosecondsToMs, parseTime } from "../../../../support/time.js";
import { digestOf, type OriginConfig, originKeyOf, selectionsOf } from "../config.js";
import { SITE_KEY } from "../remote-takers.js";
import { checkFitness } from "../sourcing-consumers.js";
import { mirroringFailure } from "../wire.js";
import { type Answer, type ApiCall, RANDOM_TOKEN_LENGTH, type RemoteApi, Unreachable } from "./api.js";
import type { OriginSummary, ResumePoint, Start } from "./resume-point.js";

/** The level of the API that has `sourcing`, acknowledgement by flow control and resets. */
const SOURCING_LEVEL = 4;
const HEARTBEAT_MS = 5000;
const INACTIVE_MS_MIN = 10_000;
/** A delivery is never to be repeated for being late, since the repeat would come out of order. */
const ACK_WAIT = msToNanoseconds(365 * 24 * 3_600_000);

const LEVEL_TOO_LOW = 10185;
const UNKNOWN_FIELD = 10025;
const NEEDS_EXPLICIT_ACKS = 10098;
const NO_SUCH_CONSUMER = 10014;

/** The stream that takes the copies, as the origin's cluster knows it. */
export interface RemoteTaker {
  readonly account: string;
  readonly name: string;
  readonly isMirror: boolean;
  readonly domain: string | undefined;
  /** The id of its cluster, or of its standalone server's store. A fleet may have all else in common. */
  readonly siteId: string;
}

const time = z.string().transform(parseTime).pipe(z.bigint());

const streamAnswer = z.object({
  created: time,
  config: z.object({
    retention: z.string(),
    storage: z.string(),
    num_replicas: z.number(),
    metadata: z.record(z.string(), z.string()).nullish(),
  }),
  state: z.object({ last_seq: z.number(), last_ts: time }),
});

const consumerAnswer = z.object({
  name: z.string(),
  config: z.object({
    ack_policy: z.string(),
    replay_policy: z.string(),
    deliver_subject: z.string().optional(),
    filter_subjects: z.array(z.string()).nullish(),
    headers_only: z.boolean().optional(),
    idle_heartbeat: z.number().default(0),
    sourcing: z.boolean().optional(),
  }),
  delivered: z.object({ stream_seq: z.number() }),
  num_pending: z.number(),
});

/** A consumer that is about to make its first delivery, once its deliver subject has a subscriber. */
export interface OpenedConsumer {
  readonly name: string;
  readonly deliverSubject: string;
  readonly ackPolicy: string;
  readonly heartbeatMs: number;
  /** It will deliver nothing up to this sequence. */
  readonly passed: number;
  readonly pendingCount: number;
}

/**
 * The durable consumer's name. Acknowledgements reach every site that has it, so no other taker or origin does. A site
 * goes by its domain if it has one, so that a server which replaces it takes its consumers over.
 */
export function remoteConsumerName(taker: RemoteTaker, origin: OriginConfig): string {
  const place = digestOf(JSON.stringify([taker.domain ?? taker.siteId, taker.account, taker.name]), 12);
  return `JS_${taker.isMirror ? "MIRROR" : "SRC"}_${place}_${originKeyOf(origin)}`;
}

/** The request that opens the consumer, with a body that no server acts on. */
export function probeFor(taker: RemoteTaker, origin: OriginConfig): ApiCall {
  return origin.consumer
    ? { operation: `CONSUMER.RESET.${origin.name}.${origin.consumer.name}`, body: { seq: -1 } }
    : { operation: createOperation(origin, remoteConsumerName(taker, origin), false), body: {} };
}

function filtersFor(origin: OriginConfig): string[] {
  return selectionsOf(origin).flatMap(({ src }) => (src === ">" ? [] : src));
}

function createOperation(origin: OriginConfig, name: string, isDurable: boolean): string {
  const filters = filtersFor(origin);
  const tail = filters.length === 1 ? [name, ...filters] : isDurable ? [name] : [];
  return ["CONSUMER.CREATE", origin.name, ...tail].join(".");
}

export class RemoteConsumer {
  readonly #api: RemoteApi;
  readonly #random: Random;
  readonly #taker: RemoteTaker;
  readonly #origin: OriginConfig;
  readonly #name: string;

  constructor(api: RemoteApi, random: Random, taker: RemoteTaker, origin: OriginConfig) {
    this.#api = api;
    this.#random = random;
    this.#taker = taker;
    this.#origin = origin;
    this.#name = remoteConsumerName(taker, origin);
  }

  /** Undefined if the link's permissions or the exports do not allow the question, which nats-server never asks. */
  async describeOrigin(): Promise<OriginSummary | Refusal | undefined> {
    const call = { operation: `STREAM.INFO.${this.#origin.name}` };
    let answer = await this.#api.repeat(call);
    // A link that is coming up may not have told of all its interest yet.
    if (answer instanceof Unreachable) {
      const failure = await this.#api.flush();
      if (failure !== undefined) return failure;
      answer = await this.#api.repeat(call);
    }
    if (answer instanceof Unreachable) return undefined;
    const stream = this.#read(streamAnswer, answer);
    if (stream instanceof Refusal) return stream;
    const { created, config, state } = stream;
    return {
      created,
      retention: config.retention,
      isVolatile: config.storage === "memory" && config.num_replicas === 1,
      apiLevel: Number(config.metadata?.["_nats.level"] ?? 0),
      lastSequence: state.last_seq,
      lastTime: state.last_ts,
    };
  }

  /** Makes the consumer, or has it go back to its oldest unacknowledged message. */
  async open(info: OriginSummary | undefined, point: ResumePoint): Promise<OpenedConsumer | Refusal> {
    const isOlder = info !== undefined && info.apiLevel < SOURCING_LEVEL;
    const { consumer } = this.#origin;
    if (consumer !== undefined)
      return isOlder
        ? this.#failure("the origin's server is too old to be read through a consumer of your own")
        : this.#reset(consumer);
    if (isOlder) return this.#openOlder(info, point);

    // The origin makes it durable if it would otherwise drop messages. It then keeps the start that it first had.
    const start = info === undefined || info.retention === "limits" ? point.start : point.durableStart;
    const config = { ...this.#unacknowledged(), name: this.#name, direct: true, sourcing: true };
    const made = await this.#create(config, start, SOURCING_LEVEL);
    if (!(made instanceof Refusal)) return made.isSourcing ? made : this.#openOlder(info, point);
    if (made.code === LEVEL_TOO_LOW || made.code === UNKNOWN_FIELD) return this.#openOlder(info, point);
    // The consumer was made before the origin's server was upgraded.
    return made.description.endsWith("can not be updated") ? this.#openExplicit(info, point) : made;
  }

  async #reset(consumer: NonNullable<OriginConfig["consumer"]>): Promise<OpenedConsumer | Refusal> {
    const { operation } = probeFor(this.#taker, this.#origin);
    const answer = this.#read(consumerAnswer, await this.#api.change({ operation }));
    if (answer instanceof Refusal) return answer;
    const unfit = checkFitness({ ...answer.config, name: answer.name }, consumer, this.#taker.isMirror);
    return unfit ?? openedAs(answer, consumer.deliver_subject);
  }

  async #openOlder(info: OriginSummary | undefined, point: ResumePoint): Promise<OpenedConsumer | Refusal> {
    if (info !== undefined && info.retention !== "limits") return this.#openExplicit(info, point);
    const name = `${this.#name}_${randomName(this.#random, RANDOM_TOKEN_LENGTH)}`;
    // A work queue would let a direct consumer drain it, and refuses any other that takes no acks.
    const config = { ...this.#unacknowledged(), name, direct: info !== undefined };
    const made = await this.#create(config, point.start);
    const isWorkQueue = made instanceof Refusal && made.code === NEEDS_EXPLICIT_ACKS;
    return isWorkQueue ? this.#openExplicit(info, point) : made;
  }

  /** An older server cannot reset a consumer, so it is made anew. Another keeps an interest stream's messages meanwhile. */
  async #openExplicit(
    info: OriginSummary | undefined,
    point: ResumePoint,
  ): Promise<OpenedConsumer | Refusal> {
    const durable = (name: string) => ({ name, durable_name: name, ack_policy: "explicit" });
    const keeper = info?.retention === "interest" ? `${this.#name}_KEEP` : undefined;
    const kept =
      keeper === undefined ? undefined : await this.#api.change(this.#creation(durable(keeper), {}));
    const failure = kept instanceof Refusal ? kept : await this.#delete(this.#name);
    if (failure !== undefined) return failure;
    const config = { ...durable(this.#name), ...this.#pushed(), ack_wait: ACK_WAIT };
    const made = await this.#create(config, keeper === undefined ? point.durableStart : point.start);
    return made instanceof Refusal || keeper === undefined ? made : ((await this.#delete(keeper)) ?? made);
  }

  async #delete(name: string): Promise<Refusal | undefined> {
    const answer = await this.#api.change({ operation: `CONSUMER.DELETE.${this.#origin.name}.${name}` });
    return answer instanceof Refusal && answer.code !== NO_SUCH_CONSUMER ? answer : undefined;
  }

  /** Each has a new deliver subject, so that nothing which an earlier one sent is taken for its own. */
  #pushed(): { deliver_subject: string; flow_control: true; idle_heartbeat: bigint } {
    const prefix = `${this.#origin.external?.deliver || "$JS"}.${this.#taker.isMirror ? "M" : "S"}`;
    return {
      deliver_subject: `${prefix}.${randomName(this.#random, RANDOM_TOKEN_LENGTH)}`,
      flow_control: true,
      idle_heartbeat: msToNanoseconds(HEARTBEAT_MS),
    };
  }

  /** It has to outlast the time in which its answer comes here and the subscription goes there. */
  #unacknowledged(): { deliver_subject: string; ack_policy: "none"; inactive_threshold: bigint } {
    const inactiveMs = Math.max(INACTIVE_MS_MIN, Math.ceil(4 * this.#api.roundTripMs));
    return { ...this.#pushed(), ack_policy: "none", inactive_threshold: msToNanoseconds(inactiveMs) };
  }

  async #create(
    config: { name: string; deliver_subject: string },
    start: Start,
    requiredLevel?: number,
  ): Promise<(OpenedConsumer & { isSourcing: boolean }) | Refusal> {
    const call = { ...this.#creation(config, start), requiredLevel };
    const answer = this.#read(consumerAnswer, await this.#api.change(call));
    if (answer instanceof Refusal) return answer;
    if (filtersFor(this.#origin).length > 1 && !answer.config.filter_subjects)
      return this.#failure("the origin's server is too old to take more than one filter");
    return { ...openedAs(answer, config.deliver_subject), isSourcing: answer.config.sourcing === true };
  }

  #creation(config: { name: string }, { sequence, time }: Start): ApiCall {
    const { account, name, domain, siteId, isMirror } = this.#taker;
    const filters = filtersFor(this.#origin);
    const key = isMirror ? "_nats.mirror" : "_nats.src";
    const start =
      sequence !== undefined && sequence > 1
        ? { deliver_policy: "by_start_sequence", opt_start_seq: sequence }
        : sequence === undefined && time !== undefined
          ? { deliver_policy: "by_start_time", opt_start_time: formatTime(time) }
          : { deliver_policy: "all" };
    return {
      operation: createOperation(this.#origin, config.name, "durable_name" in config),
      body: {
        stream_name: this.#origin.name,
        config: {
          ...config,
          ...start,
          ...(filters.length > 1 ? { filter_subjects: filters } : { filter_subject: filters[0] }),
          metadata: {
            [`${key}.stream`]: name,
            [`${key}.acc`]: account,
            [`${key}.domain`]: domain,
            [SITE_KEY]: siteId,
          },
        },
      },
    };
  }

  #read<Schema extends z.ZodType>(schema: Schema, answer: Answer | Refusal): z.output<Schema> | Refusal {
    if (answer instanceof Refusal) return answer;
    return schema.safeParse(answer).data ?? this.#failure("the origin's answer is not JetStream's");
  }

  #failure(cause: string): Refusal {
    return mirroringFailure(this.#taker.isMirror, cause);
  }
}

function openedAs(answer: z.output<typeof consumerAnswer>, deliverSubject: string): OpenedConsumer {
  const { name, config, delivered, num_pending } = answer;
  return {
    name,
    deliverSubject,
    ackPolicy: config.ack_policy,
    heartbeatMs: Math.max(HEARTBEAT_MS, nanosecondsToMs(BigInt(Math.trunc(config.idle_heartbeat)))),
    passed: delivered.stream_seq,
    pendingCount: num_pending,
  };
}
