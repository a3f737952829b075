import { Counter, Gauge, Registry } from "prom-client";
import { addMqttMetrics } from "./mqtt-metrics.js";
import type { ConsumerObservation, Observation } from "./observation.js";
import type { Reply } from "./reply.js";

/** Rendering holds the event loop. Past this many, consumers that are held up come first and the rest are only counted. */
const CONSUMER_SERIES_MAX = 20_000;

/** The body of /metrics. A registry lasts for one request, so no series outlives its consumer or its status. */
export async function metrics(observation: Observation): Promise<Reply> {
  const { store } = observation;
  const registry = new Registry();
  const consumers = store?.consumers() ?? [];
  const totals = new Gauge({
    name: "holdfast_consumers",
    help: "How many of the consumers that this server leads, or that have no leader, have each status.",
    labelNames: ["status"],
    registers: [registry],
  });
  const statuses = new Gauge({
    name: "holdfast_consumer_status",
    help: "1 for the present status of each consumer that this server leads, or that has no leader.",
    labelNames: ["account", "stream", "consumer", "status"],
    registers: [registry],
  });
  for (const { status } of consumers) totals.inc({ status });
  for (const labels of shown(consumers)) statuses.set(labels, 1);
  new Counter({
    name: "holdfast_leaderships_won_total",
    help: "How often this server has become the leader of a group in its cluster.",
    registers: [registry],
  }).inc(store?.leadershipsWon ?? 0);
  const mqtt = observation.mqtt();
  if (mqtt !== undefined) addMqttMetrics(registry, mqtt);
  return { status: 200, body: await registry.metrics(), contentType: registry.contentType };
}

function shown(consumers: readonly ConsumerObservation[]): readonly ConsumerObservation[] {
  if (consumers.length <= CONSUMER_SERIES_MAX) return consumers;
  const isWell = ({ status }: ConsumerObservation): number =>
    Number(status === "flowing" || status === "caught_up");
  return consumers.toSorted((a, b) => isWell(a) - isWell(b)).slice(0, CONSUMER_SERIES_MAX);
}
