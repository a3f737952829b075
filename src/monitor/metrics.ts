import { Gauge, Registry } from "prom-client";
import type { ConsumerObservation, Observation } from "./observation.js";
import type { Reply } from "./reply.js";

/** Rendering holds the event loop. Past this many, consumers that are held up come first and the rest are only counted. */
const CONSUMER_SERIES_MAX = 20_000;

/** The body of /metrics. A registry lasts for one request, so no series outlives its consumer or its status. */
export async function metrics({ store }: Observation): Promise<Reply> {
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
  return { status: 200, body: await registry.metrics(), contentType: registry.contentType };
}

function shown(consumers: readonly ConsumerObservation[]): readonly ConsumerObservation[] {
  if (consumers.length <= CONSUMER_SERIES_MAX) return consumers;
  const isWell = ({ status }: ConsumerObservation): number =>
    Number(status === "flowing" || status === "caught_up");
  return consumers.toSorted((a, b) => isWell(a) - isWell(b)).slice(0, CONSUMER_SERIES_MAX);
}
