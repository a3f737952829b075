// Series for each stream and consumer. The worst get their own, and the totals count them all.
import { sum } from "../format.js";
import type { ConsumerFigures } from "../observation.js";
import type { Pacing } from "../json-stream.js";
import type { SurveyedConsumer, SurveyedStream } from "../survey.js";
import { type Exposition, labelled, type Labels, type Sample } from "./exposition.js";

export const STREAMS_SHOWN_MAX = 1000;
export const CONSUMERS_SHOWN_MAX = 1000;

export function addStreamMetrics(out: Exposition, streams: readonly SurveyedStream[]): void {
  const shown = streams.slice(0, STREAMS_SHOWN_MAX);
  const labelsOf = ({ stream }: SurveyedStream): Labels => ({ account: stream.account, stream: stream.name });
  const each = (valueOf: (stream: SurveyedStream) => number | undefined): Sample[] =>
    samples(shown, labelsOf, valueOf);
  const eachFollower = (valueOf: (follower: SurveyedStream["followers"][number]) => number): Sample[] =>
    shown.flatMap((stream) =>
      samples(stream.followers, ({ name }) => ({ ...labelsOf(stream), replica: name }), valueOf),
    );
  const leaderless = sum(streams, ({ state }) => Number(state === undefined));

  out.gauge("streams_led", "Streams that this server leads.", streams.length - leaderless);
  out.gauge(
    "streams_leaderless",
    "Streams in the cluster that have no leader, as this server sees it.",
    leaderless,
  );
  out.gauge("streams_omitted", "Streams that have no series of their own.", streams.length - shown.length);
  out.gauge(
    "replicas_behind",
    "Replicas of the streams that this server leads that are down, being repaired or far behind.",
    sum(streams, ({ followers }) => sum(followers, ({ current }) => Number(!current))),
  );
  out.gauge(
    "lost_sequences",
    "Sequences of the streams that this server leads that were given up to damage with no other copy.",
    sum(streams, ({ lost }) => lost),
  );
  out.gauge(
    "stream_leaderless",
    "1 for each stream that has no leader.",
    each(({ state }) => (state ? undefined : 1)),
  );
  out.gauge(
    "stream_messages",
    "Messages in the stream.",
    each(({ state }) => state?.messages),
  );
  out.gauge(
    "stream_bytes",
    "Bytes in the stream.",
    each(({ state }) => state?.bytes),
  );
  out.gauge(
    "stream_last_sequence",
    "The stream's last sequence, which rises with each message stored.",
    each(({ state }) => state?.lastSequence),
  );
  out.gauge(
    "stream_lost_sequences",
    "For each stream that has lost any.",
    each(({ lost }) => lost || undefined),
  );
  out.gauge(
    "replica_lag_entries",
    "Log entries that the replica has yet to store.",
    eachFollower(({ lag }) => lag),
  );
  out.gauge(
    "replica_current",
    "1 if the replica is up, whole and close behind.",
    eachFollower(({ current }) => Number(current)),
  );
}

export async function addConsumerMetrics(
  out: Exposition,
  consumers: readonly SurveyedConsumer[],
  pacing: Pacing,
): Promise<void> {
  const shown = consumers.slice(0, CONSUMERS_SHOWN_MAX);
  const labelsOf = ({ stream, consumer }: SurveyedConsumer): Labels => ({
    account: stream.account,
    stream: stream.name,
    consumer: consumer.name,
  });
  const withStatus = (one: SurveyedConsumer): Labels => ({ ...labelsOf(one), status: one.consumer.status });
  const figure = async (
    name: string,
    help: string,
    field: keyof ConsumerFigures,
    omitsZero = false,
  ): Promise<void> => {
    if (pacing.due) await pacing.rest();
    const valueOf = ({ consumer }: SurveyedConsumer): number | undefined => consumer.figures?.[field];
    const own = samples(shown, labelsOf, valueOf).filter(([, value]) => value > 0 || !omitsZero);
    out.gauge(`consumer_${name}`, `${help}.`, own);
    out.gauge(
      `consumers_${name}`,
      `${help}, over all of this server's consumers.`,
      sum(consumers, (one) => valueOf(one) ?? 0),
    );
  };
  const byStatus: Record<string, number> = {};
  for (const { consumer } of consumers) byStatus[consumer.status] = (byStatus[consumer.status] ?? 0) + 1;

  out.gauge(
    "consumers",
    "How many of the consumers that this server leads, or that have no leader, have each status.",
    labelled("status", byStatus),
  );
  out.gauge(
    "consumers_stuck",
    "How many of them are stuck.",
    sum(consumers, ({ consumer }) => Number(consumer.stuck)),
  );
  out.gauge(
    "consumers_omitted",
    "How many of them have no series of their own.",
    consumers.length - shown.length,
  );
  if (pacing.due) await pacing.rest();
  out.gauge(
    "consumer_status",
    "1 for the consumer's present status.",
    samples(shown, withStatus, () => 1),
  );
  out.gauge(
    "consumer_stuck",
    "1 for each consumer that has had work waiting, and made no progress, for 30 seconds.",
    samples(shown, labelsOf, ({ consumer }) => (consumer.stuck ? 1 : undefined)),
  );
  await figure("pending_messages", "Messages not yet delivered", "pending");
  await figure("unacknowledged_messages", "Messages delivered and not yet acknowledged", "ackPending");
  await figure("waiting_dead_letters", "Dead letters not yet stored in another stream", "deadLetters", true);
}

function samples<Item>(
  items: readonly Item[],
  labelsOf: (item: Item) => Labels,
  valueOf: (item: Item) => number | undefined,
): Sample[] {
  return items.flatMap((item): Sample[] => {
    const value = valueOf(item);
    return value === undefined ? [] : [[labelsOf(item), value]];
  });
}
