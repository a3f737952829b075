// Gives the target's stream the source's consumers, each placed so that nothing unacknowledged is skipped.
import type { ImportStep } from "../../streams/features/migration/api.js";
import { KEY_PREFIX } from "../../streams/machine/config.js";
import { describeError } from "../../support/errors.js";
import { ApiError, CONSUMER_NOT_FOUND_CODE, unless } from "../client/connection.js";
import type { Api, ConsumerInfo } from "./api.js";

const AT_ONCE = 16;

export interface ConsumerReport {
  readonly name: string;
  /** The target's consumer is done with every message through this one. */
  readonly stream_seq: number;
  readonly num_pending: number;
  /** Where it claimed to be at the source, if that was past the end of its stream. */
  readonly was_ahead_at?: number;
  /** About how many acknowledged messages it will deliver again. */
  readonly repeats?: number;
}

type Start = Omit<Extract<ImportStep, { step: "consumer" }>, "step" | "name">;

/** One stream at the target. */
export interface ConsumerTarget {
  readonly target: Api;
  readonly stream: string;
  readonly replicas: number;
  readonly isWorkQueue: boolean;
  readonly lastSequence: number;
}

/** Those with a position worth keeping. Clients make their ordered consumers anew, and mirrors their own. */
export async function readConsumers(api: Api, stream: string): Promise<ConsumerInfo[]> {
  const infos = await inBatches(await api.names(stream), (name) => api.consumerInfo(stream, name));
  return infos
    .filter((info) => info !== undefined)
    .filter(({ config }) => !config.direct && !config.sourcing && !isDisposable(config));
}

function isDisposable(config: ConsumerInfo["config"]): boolean {
  const isOrdered = config.max_deliver === 1 && config.num_replicas === 1;
  return !config.durable_name && config.ack_policy === "none" && (config.mem_storage === true || isOrdered);
}

export async function migrateConsumers(
  to: ConsumerTarget,
  consumers: readonly ConsumerInfo[],
): Promise<ConsumerReport[]> {
  const existing = new Map((await readConsumers(to.target, to.stream)).map((info) => [info.name, info]));
  const wanted = new Set(consumers.map(({ name }) => name));
  // First, since on a work queue they may stand in the way of the new ones.
  await inBatches(
    [...existing.keys()].filter((name) => !wanted.has(name)),
    (name) => remove(to, name),
  );
  return inBatches(consumers, (consumer) =>
    migrate(to, consumer, existing.get(consumer.name)).catch((cause: unknown) => {
      throw new Error(`consumer ${consumer.name}: ${describeError(cause)}`, { cause });
    }),
  );
}

/** A start that was asked to lie in the future is not ahead: nothing before it is wanted. */
function isAhead({ config, delivered, ack_floor }: ConsumerInfo, lastSequence: number): boolean {
  const isWaiting = config.deliver_policy === "by_start_sequence" && delivered.consumer_seq === 0;
  return Math.max(delivered.stream_seq, ack_floor.stream_seq) > lastSequence && !isWaiting;
}

/**
 * A server tells how many messages above the ack floor are unacknowledged, but not which. Nor does a count of none
 * prove anything: at any purge, 2.9 forgets what awaits an ack.
 */
function startOf(consumer: ConsumerInfo, { lastSequence, isWorkQueue }: ConsumerTarget): Start {
  const { config, delivered, ack_floor, num_ack_pending } = consumer;
  // Its stream has gone back and may have used sequences again, so any message may be one that it has never seen.
  if (isAhead(consumer, lastSequence)) return { stream_seq: 0, consumer_seq: 0 };
  const isSettled = config.ack_policy === "none" || (delivered.consumer_seq === 0 && num_ack_pending === 0);
  const floor = isSettled ? delivered : ack_floor;
  // Whatever a work queue still has is unacknowledged, however far its consumer has gone.
  if (isWorkQueue) return { ...floor, unacknowledged: lastSequence };
  // The floor may lie below where the consumer began, which is no further back than it has made deliveries.
  const beganLate = !["all", "last_per_subject"].includes(config.deliver_policy);
  if (isSettled || !beganLate || (floor.consumer_seq > 0 && num_ack_pending > 0)) return floor;
  const unacknowledged = Math.max(delivered.consumer_seq, num_ack_pending);
  return { ...floor, stream_seq: delivered.stream_seq, unacknowledged, ack_floor: floor.stream_seq };
}

async function migrate(
  to: ConsumerTarget,
  consumer: ConsumerInfo,
  existing: ConsumerInfo | undefined,
): Promise<ConsumerReport> {
  const { target, stream, lastSequence } = to;
  const { name, delivered } = consumer;
  await configure(to, consumer, existing);
  const start = startOf(consumer, to);
  await target.import(stream, { step: "consumer", name, ...start });

  const placed = await target.consumerInfo(stream, name);
  if (placed === undefined) throw new Error("it is gone from the target");
  // Delivery to a client that is connected already would move it on, but not its ack floor.
  const through = placed.num_ack_pending > 0 ? placed.ack_floor.stream_seq : placed.delivered.stream_seq;
  if (through > start.stream_seq)
    throw new Error(`it is at ${through}, past ${start.stream_seq}; a client is using it at the target`);
  const report = { name, stream_seq: through, num_pending: placed.num_pending };
  if (isAhead(consumer, lastSequence)) return { ...report, was_ahead_at: delivered.stream_seq };
  const repeats = placed.num_pending - consumer.num_pending - consumer.num_ack_pending;
  return repeats > 0 && through < delivered.stream_seq && !to.isWorkQueue ? { ...report, repeats } : report;
}

/** Holdfast's own settings that have been added at the target stay. */
async function configure(
  to: ConsumerTarget,
  { name, config }: ConsumerInfo,
  existing: ConsumerInfo | undefined,
): Promise<void> {
  const { target, stream, replicas } = to;
  const added = Object.entries(existing?.config.metadata ?? {}).filter(([key]) => key.startsWith(KEY_PREFIX));
  const metadata = { ...config.metadata, ...Object.fromEntries(added) };
  const num_replicas = config.num_replicas === replicas ? replicas : 0;
  const put = (): Promise<unknown> =>
    target.request(`CONSUMER.CREATE.${stream}.${name}`, {
      stream_name: stream,
      config: { ...config, name, num_replicas, metadata },
    });
  await put().catch(async (error: unknown) => {
    if (existing === undefined || !(error instanceof ApiError)) throw error;
    // It has been made anew at the source, with settings that no update can change.
    await remove(to, name);
    await put();
  });
  const { pause_until } = config;
  if (existing && pause_until !== existing.config.pause_until)
    await target.request(`CONSUMER.PAUSE.${stream}.${name}`, { pause_until });
}

function remove({ target, stream }: ConsumerTarget, name: string): Promise<unknown> {
  return target.request(`CONSUMER.DELETE.${stream}.${name}`).catch(unless(CONSUMER_NOT_FOUND_CODE));
}

async function inBatches<Item, Result>(
  items: readonly Item[],
  handle: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let at = 0; at < items.length; at += AT_ONCE)
    results.push(...(await Promise.all(items.slice(at, at + AT_ONCE).map(handle))));
  return results;
}
