// One pass over the streams and consumers that a server answers for, with the worst of each first.
import type { StreamState } from "../streams/machine/state.js";
import { sum } from "./format.js";
import type { ConsumerObservation, Observation, StreamObservation } from "./observation.js";
import { Pacing } from "./json-stream.js";

/** Statuses that are well, or are what the user asked for. */
const UNTROUBLED = new Set(["flowing", "caught_up", "paused", "replaying"]);

export interface SurveyedStream {
  readonly stream: StreamObservation;
  /** Undefined while it has no leader. */
  readonly state: StreamState | undefined;
  readonly followers: ReturnType<StreamObservation["followers"]>;
  /** How many sequences damage has cost it. */
  readonly lost: number;
}

export interface SurveyedConsumer {
  readonly stream: StreamObservation;
  readonly consumer: ConsumerObservation;
}

export interface Survey {
  /** Those that this server leads, and those that have no leader. */
  readonly streams: readonly SurveyedStream[];
  readonly consumers: readonly SurveyedConsumer[];
}

export async function survey({ store, clock }: Observation, account?: string): Promise<Survey> {
  const pacing = new Pacing(clock);
  const streams: SurveyedStream[] = [];
  const consumers: SurveyedConsumer[] = [];
  for (const stream of store?.streams(account) ?? []) {
    if (stream.role !== "leader" && stream.leader !== undefined) continue;
    streams.push(surveyStream(stream));
    await pacing.each(stream.consumers(), (consumer) => consumers.push({ stream, consumer }));
    if (pacing.due) await pacing.rest();
  }
  // Sorting is one step, so it gets a turn of its own.
  await pacing.rest();
  return {
    streams: worstFirst(streams, streamTrouble, ({ state }) => state?.bytes ?? 0),
    consumers: worstFirst(consumers, consumerTrouble, ({ consumer }) => consumer.figures?.pending ?? 0),
  };
}

export function surveyStream(stream: StreamObservation): SurveyedStream {
  const state = stream.led?.state();
  const lost = sum(state?.lost?.ranges ?? [], ([first, last]) => last - first + 1);
  return { stream, state, followers: stream.followers(), lost };
}

export function streamTrouble({ stream, state, lost, followers }: SurveyedStream): number {
  if (state === undefined) return 3;
  const { replicas, config } = stream.definition;
  return lost > 0
    ? 2
    : Number(replicas.length < config.num_replicas || followers.some(({ current }) => !current));
}

export function consumerTrouble({ consumer }: SurveyedConsumer): number {
  return consumer.stuck ? 2 : Number(!UNTROUBLED.has(consumer.status));
}

function worstFirst<Item>(
  items: Item[],
  troubleOf: (item: Item) => number,
  sizeOf: (item: Item) => number,
): Item[] {
  return items
    .map((item) => ({ item, trouble: troubleOf(item), size: sizeOf(item) }))
    .sort((a, b) => b.trouble - a.trouble || b.size - a.size)
    .map(({ item }) => item);
}
