// What a migration reads of the API's answers, from nats-server 2.9 on. The rest of a configuration passes through.
import { z } from "zod";

const metadata = z.custom<Readonly<Record<string, string>>>().nullish();
const duration = z.union([z.number(), z.bigint()]);

const origin = z.looseObject({
  name: z.string(),
  filter_subject: z.string().optional(),
  subject_transforms: z
    .array(z.looseObject({ src: z.string().optional(), dest: z.string().optional() }))
    .nullish(),
  external: z.looseObject({ api: z.string().optional() }).nullish(),
});
export type Origin = z.infer<typeof origin>;

const streamConfig = z.looseObject({
  name: z.string(),
  retention: z.string(),
  num_replicas: z.number(),
  max_age: duration,
  sealed: z.boolean().optional(),
  mirror: origin.nullish(),
  sources: z.array(origin).nullish(),
  metadata,
});
export type StreamSettings = z.infer<typeof streamConfig>;

export const streamInfo = z.object({
  config: streamConfig,
  created: z.string(),
  ts: z.string().optional(),
  state: z.object({
    messages: z.number(),
    bytes: z.number(),
    first_seq: z.number(),
    last_seq: z.number(),
    last_ts: z.string(),
  }),
  sources: z
    .array(z.object({ name: z.string(), lag: z.number(), active: duration, error: z.unknown().optional() }))
    .nullish(),
});
export type StreamInfo = z.infer<typeof streamInfo>;

const position = z.object({ consumer_seq: z.number(), stream_seq: z.number() });

export const consumerInfo = z.object({
  name: z.string(),
  config: z.looseObject({
    durable_name: z.string().optional(),
    ack_policy: z.string(),
    deliver_policy: z.string(),
    num_replicas: z.number().optional(),
    pause_until: z.string().optional(),
    mem_storage: z.boolean().optional(),
    direct: z.boolean().optional(),
    sourcing: z.boolean().optional(),
    metadata,
  }),
  delivered: position,
  ack_floor: position,
  num_ack_pending: z.number(),
  // nats-server's count can wrap below zero.
  num_pending: duration.transform(Number),
});
export type ConsumerInfo = z.infer<typeof consumerInfo>;

export const importStatus = z.object({
  /** A migration has made it. */
  migrated: z.boolean(),
  /** It has stored messages that no migration brought. */
  written: z.boolean(),
});
export type ImportStatus = z.infer<typeof importStatus>;

export const messageReply = z.object({
  message: z.object({
    seq: z.number(),
    subject: z.string(),
    time: z.string(),
    /** These two are in base 64. */
    hdrs: z.string().default(""),
    data: z.string().default(""),
  }),
});
export type Message = z.infer<typeof messageReply>["message"];
