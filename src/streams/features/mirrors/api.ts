// What a stream's mirror, sources, subject transform and republishing may be, before other streams are considered.
import { z } from "zod";
import { isPublishSubject, isValidSubject, subjectsOverlap } from "../../../subject/syntax.js";
import { TransformError } from "../../../subject/transform.js";
import { SubjectTrie } from "../../../subject/trie.js";
import { Refusal } from "../../../support/refusal.js";
import { formatTime, msToNanoseconds } from "../../../support/time.js";
import { compact, exceeds, isValidName, NAME_BYTES_MAX, nonEmpty } from "../../api/config.js";
import { firstBroken, invalidConfig, type Rule } from "../../api/errors.js";
import { flag, listOf, optional, text, time, unsigned } from "../../api/json.js";
import { type ConsumerConfig, isServerSubject, type StreamConfig } from "../../machine/config.js";
import { type TransformConfig, transformOf } from "../transforms/config.js";
import {
  type MirroringConfig,
  type OriginConfig,
  originKeyOf,
  ORIGINS_MAX,
  originsOf,
  selectionsOf,
} from "./config.js";

/** Each sourced message names all of them in a header. */
const TRANSFORMS_BYTES_MAX = 32 * 1024;

const transform = z.strictObject({ src: text, dest: text });

const origin = z
  .strictObject({
    name: text,
    opt_start_seq: unsigned,
    opt_start_time: time,
    filter_subject: text,
    subject_transforms: listOf(transform),
    external: optional(z.strictObject({ api: text, deliver: text })),
    consumer: optional(z.strictObject({ name: text, deliver_subject: text })),
  })
  .transform((asked): OriginConfig =>
    compact({
      ...asked,
      opt_start_seq: asked.opt_start_seq || undefined,
      filter_subject: asked.filter_subject || undefined,
      subject_transforms: nonEmpty(asked.subject_transforms),
    }),
  );

/** Fields of a stream's request. */
export const MIRRORING_FIELDS = {
  mirror: optional(origin),
  mirror_direct: flag,
  sources: listOf(origin),
  republish: optional(z.strictObject({ src: text, dest: text, headers_only: flag })),
  subject_transform: optional(transform),
};

export function mirroringWithDefaults(
  requested: Required<Pick<MirroringConfig, "sources">> & MirroringConfig,
): MirroringConfig {
  const { mirror, republish, subject_transform } = requested;
  return {
    mirror,
    mirror_direct: requested.mirror_direct || undefined,
    sources: nonEmpty(requested.sources),
    subject_transform,
    republish:
      republish &&
      compact({
        src: republish.src || ">",
        dest: republish.dest,
        headers_only: republish.headers_only || undefined,
      }),
  };
}

const bad = (code: number, description: string): Refusal => new Refusal(400, code, description);

/** nats-server has each of these errors twice. */
const MIRROR = {
  role: "mirror",
  name: bad(10142, "mirrored stream name is invalid"),
  both: 10150,
  source: 10151,
  destination: 10154,
  overlap: bad(10152, "mirror subject filters can not overlap"),
  consumer: 10213,
};
const SOURCE: typeof MIRROR = {
  role: "source",
  name: bad(10141, "sourced stream name is invalid"),
  both: 10144,
  source: 10145,
  destination: 10146,
  overlap: bad(10147, "source filters can not overlap"),
  consumer: 10215,
};

const RULES: readonly Rule<[StreamConfig]>[] = [
  [
    (c) => Boolean(c.mirror && c.first_seq),
    bad(10143, "stream mirrors can not have first sequence configured"),
  ],
  [(c) => Boolean(c.mirror && c.subjects.length > 0), bad(10034, "stream mirrors can not contain subjects")],
  [(c) => Boolean(c.mirror && c.sources), bad(10031, "stream mirrors can not also contain other sources")],
  [
    (c) => Boolean(c.mirror_direct && !c.mirror),
    invalidConfig("stream has no mirror but does have mirror direct"),
  ],
  [(c) => originsOf(c).length > ORIGINS_MAX, invalidConfig(`maximum sources is ${ORIGINS_MAX}`)],
];

export function checkMirroring(config: StreamConfig): Refusal | undefined {
  return firstBroken(RULES, config) ?? checkOrigins(config);
}

/** The subject transform and the republishing. */
export function checkRouting(config: StreamConfig): Refusal | undefined {
  const { subject_transform } = config;
  return (
    (subject_transform &&
      checkTransform(subject_transform, { role: "stream", source: 10155, destination: 10156 })) ??
    checkRepublish(config)
  );
}

function checkOrigins(config: StreamConfig): Refusal | undefined {
  const keys = new Set<string>();
  for (const each of originsOf(config)) {
    const refusal = checkOrigin(each, config.mirror ? MIRROR : SOURCE) ?? checkExternal(each);
    if (refusal) return refusal;
    // Two sources that shared a consumer would each get some of its messages.
    const key = originKeyOf(each.consumer ? { ...each, subject_transforms: undefined } : each);
    if (keys.has(key)) {
      return each.consumer
        ? bad(10216, "duplicate stream source consumer detected")
        : bad(10140, "duplicate source configuration detected");
    }
    keys.add(key);
  }
  return undefined;
}

function checkOrigin(config: OriginConfig, errors: typeof MIRROR): Refusal | undefined {
  const { name, filter_subject, subject_transforms } = config;
  const { role } = errors;
  if (!isValidName(name) || exceeds(name, NAME_BYTES_MAX)) return errors.name;
  if (filter_subject && subject_transforms)
    return bad(
      errors.both,
      `${role} with multiple subject transforms cannot also have a single subject filter`,
    );
  if (filter_subject && !isValidSubject(filter_subject))
    return new Refusal(500, 10049, `subject filter '${filter_subject}' for the ${role}: invalid subject`);
  if (!hasValidConsumer(config)) return bad(errors.consumer, `stream ${role} consumer config is invalid`);

  const selections = selectionsOf(config);
  if (exceeds(selections.map(({ src, dest }) => `${src} ${dest} `).join(""), TRANSFORMS_BYTES_MAX))
    return invalidConfig(`a ${role}'s filters and transforms exceed ${TRANSFORMS_BYTES_MAX} bytes`);
  const earlier = new SubjectTrie<string>();
  for (const selection of selections) {
    const refusal = checkTransform(selection, errors);
    if (refusal) return refusal;
    if (earlier.overlapping(selection.src).length > 0) return errors.overlap;
    earlier.insert(selection.src, selection.src);
  }
  return undefined;
}

/** The consumer's own configuration says what is taken, and from where. */
function hasValidConsumer(config: OriginConfig): boolean {
  const { consumer, filter_subject, opt_start_seq, opt_start_time } = config;
  if (consumer === undefined) return true;
  const choosesItself = (filter_subject ?? opt_start_seq ?? opt_start_time) !== undefined;
  return !choosesItself && isValidName(consumer.name) && isPublishSubject(consumer.deliver_subject);
}

function checkExternal({ external }: OriginConfig): Refusal | undefined {
  const { api = "", deliver = "" } = external ?? {};
  if (deliver !== "" && !isPublishSubject(deliver))
    return bad(10024, `stream external delivery prefix ${deliver} must not contain wildcards`);
  if (api !== "" && !isPublishSubject(api))
    return invalidConfig(
      `stream external api prefix ${JSON.stringify(api)} must be a valid subject without wildcards`,
    );
  return api === "$JS.API"
    ? bad(10021, `stream external api prefix ${api} must not overlap with $JS.API`)
    : undefined;
}

function checkTransform(
  config: TransformConfig,
  { role, source, destination }: Pick<typeof MIRROR, "role" | "source" | "destination">,
): Refusal | undefined {
  if (config.src !== "" && !isValidSubject(config.src))
    return bad(source, `${role} transform source: invalid subject ${config.src}`);
  try {
    transformOf(config);
    return undefined;
  } catch (error) {
    if (!(error instanceof TransformError)) throw error;
    return bad(destination, `${role} transform: ${error.message}`);
  }
}

function checkRepublish({ republish, subjects, subject_transform }: StreamConfig): Refusal | undefined {
  if (republish === undefined) return undefined;
  const { src, dest } = republish;
  if (checkTransform(republish, MIRROR))
    return invalidConfig(
      `stream configuration for republish with transform from '${src}' to '${dest}' not valid`,
    );
  const destination = transformOf(republish)?.destinationFilter;
  if (destination === undefined) return undefined;
  if (isServerSubject(destination))
    return invalidConfig(
      "stream configuration for republish destination is one of the server's own subjects",
    );
  // What a transform makes of the subjects is left to the search for cycles among streams.
  return !subject_transform && subjects.some((subject) => subjectsOverlap(subject, destination))
    ? invalidConfig("stream configuration for republish destination forms a cycle")
    : undefined;
}

// What a consumer may be when it is there to feed a mirror or a source (ADR-60).

const HEARTBEAT_DEFAULT = msToNanoseconds(1000);

/** The fields of a requested consumer that bear on it, with empty values for those that were left out. */
type SourcingRequest = Required<
  Pick<
    ConsumerConfig,
    | "ack_policy"
    | "ack_wait"
    | "backoff"
    | "deliver_subject"
    | "direct"
    | "durable_name"
    | "idle_heartbeat"
    | "max_ack_pending"
    | "max_deliver"
    | "sourcing"
  >
>;

const acksByFlowControl = (c: SourcingRequest): boolean => c.ack_policy === "flow_control";

export const SOURCING_RULES: readonly Rule<[SourcingRequest]>[] = [
  [
    (c) => acksByFlowControl(c) && c.deliver_subject === "",
    bad(10218, "flow control ack policy requires a push based consumer"),
  ],
  [
    (c) => acksByFlowControl(c) && c.max_ack_pending < 0,
    bad(10220, "flow control ack policy requires max ack pending"),
  ],
  [
    (c) => acksByFlowControl(c) && (c.ack_wait !== 0n || c.backoff.length > 0),
    bad(10221, "flow control ack policy requires unset ack wait"),
  ],
  [
    (c) => acksByFlowControl(c) && c.max_deliver > 0,
    bad(10222, "flow control ack policy requires unset max deliver"),
  ],
];

export const DIRECT_RULES: readonly Rule<[SourcingRequest]>[] = [
  [(c) => c.direct && c.deliver_subject === "", bad(10090, "consumer direct requires a push based consumer")],
  [(c) => c.direct && c.durable_name !== "", bad(10091, "consumer direct requires an ephemeral consumer")],
];

/** The fields of the stored configuration that differ from a plain consumer's. */
export function sourcingSettings(requested: SourcingRequest): object {
  const flags = { direct: requested.direct || undefined, sourcing: requested.sourcing || undefined };
  if (!acksByFlowControl(requested)) return flags;
  const idle_heartbeat = requested.idle_heartbeat > 0n ? requested.idle_heartbeat : HEARTBEAT_DEFAULT;
  return { ...flags, ack_wait: undefined, flow_control: true, idle_heartbeat };
}

/** Fields of a stream's configuration, as responses show them. */
export function mirroringView({ mirror, sources, mirror_direct = false }: MirroringConfig): object {
  return { mirror: mirror && originView(mirror), sources: sources?.map(originView), mirror_direct };
}

function originView(origin: OriginConfig): object {
  const { opt_start_time } = origin;
  return { ...origin, opt_start_time: opt_start_time === undefined ? undefined : formatTime(opt_start_time) };
}
