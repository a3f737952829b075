// One server's JetStream API, as a migration uses it. Every request that it makes can safely be made twice.
import { setTimeout as sleep } from "node:timers/promises";
import { type NatsConnection, TimeoutError } from "@nats-io/transport-node";
import { z } from "zod";
import { parseVerbatim, stringify } from "../../streams/api/json.js";
import type { ImportStep } from "../../streams/features/migration/api.js";
import { describeError } from "../../support/errors.js";
import { ApiError, CONSUMER_NOT_FOUND_CODE, REQUEST_TIMEOUT_MS, unless } from "../client/connection.js";

// What a migration reads of the API's answers, from nats-server 2.9 on. The rest of a configuration passes through.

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
export type OriginInfo = z.infer<typeof origin>;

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

const streamInfoShape = z.object({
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
export type StreamInfo = z.infer<typeof streamInfoShape>;

const position = z.object({ consumer_seq: z.number(), stream_seq: z.number() });

const consumerInfoShape = z.object({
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
export type ConsumerInfo = z.infer<typeof consumerInfoShape>;

const importStatus = z.object({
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
export type CopiedMessage = z.infer<typeof messageReply>["message"];

/** No leader, and too many requests. */
const PASSING_CODES = [10008, 10167];
const ATTEMPTS_MAX = 5;
const RETRY_MS = 500;

const failure = z.object({ err_code: z.number().default(0), description: z.string() });
const namesPage = z.object({
  total: z.number(),
  streams: z.array(z.string()).nullish(),
  consumers: z.array(z.string()).nullish(),
});

const activity = z.object({ delivered: z.object({ last_active: z.string().optional() }) });

export class Api {
  constructor(
    readonly connection: NatsConnection,
    readonly role: "source" | "target",
  ) {}

  /** Configurations hold durations that a double would round, so those are read with `parseVerbatim`. */
  async once(
    subject: string,
    body?: object,
    parse: (text: string) => unknown = parseVerbatim,
  ): Promise<unknown> {
    const reply = await this.connection
      .request(`$JS.API.${subject}`, body === undefined ? "" : stringify(body), {
        timeout: REQUEST_TIMEOUT_MS,
      })
      .catch((cause: unknown) => {
        throw new Error(`the ${this.role} did not answer ${subject}: ${describeError(cause)}`, { cause });
      });
    const answer = parse(reply.string());
    if (typeof answer !== "object" || answer === null || !("error" in answer)) return answer;
    const { err_code, description } = failure.parse(answer.error);
    throw new ApiError(err_code, `the ${this.role} refused ${subject}: ${description}`);
  }

  request(...request: Parameters<Api["once"]>): Promise<unknown> {
    return persistently(() => this.once(...request));
  }

  async streamInfo(stream: string): Promise<StreamInfo> {
    return streamInfoShape.parse(await this.request(`STREAM.INFO.${stream}`));
  }

  /** Undefined if it is gone. */
  async consumerInfo(stream: string, consumer: string): Promise<ConsumerInfo | undefined> {
    const answer = await this.request(`CONSUMER.INFO.${stream}.${consumer}`).catch(
      unless(CONSUMER_NOT_FOUND_CODE),
    );
    return answer === undefined ? undefined : consumerInfoShape.parse(answer);
  }

  /** Whether the consumer has made a delivery since it was created or placed. */
  async hasDelivered(stream: string, consumer: string): Promise<boolean> {
    const answer = await this.request(`CONSUMER.INFO.${stream}.${consumer}`).catch(
      unless(CONSUMER_NOT_FOUND_CODE),
    );
    return answer !== undefined && activity.parse(answer).delivered.last_active !== undefined;
  }

  /** Of all streams, or of one stream's consumers. */
  async names(stream?: string): Promise<string[]> {
    const names: string[] = [];
    for (;;) {
      const subject = stream === undefined ? "STREAM.NAMES" : `CONSUMER.NAMES.${stream}`;
      const { total, streams, consumers } = namesPage.parse(
        await this.request(subject, { offset: names.length }),
      );
      const page = streams ?? consumers ?? [];
      names.push(...page);
      if (page.length === 0 || names.length >= total) return [...new Set(names)];
    }
  }

  async import(stream: string, step: ImportStep): Promise<ImportStatus> {
    return importStatus.parse(await this.request(`STREAM.IMPORT.${stream}`, step));
  }
}

/** Tries again after what an election or a moment's overload would explain. */
export async function persistently<T>(attempt: () => Promise<T>): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await attempt();
    } catch (error) {
      const isPassing =
        error instanceof ApiError
          ? PASSING_CODES.includes(error.code)
          : error instanceof Error && error.cause instanceof TimeoutError;
      if (!isPassing || attempts === ATTEMPTS_MAX) throw error;
      await sleep(attempts * RETRY_MS);
    }
  }
}
