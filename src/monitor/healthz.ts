import type { Observation } from "./observation.js";
import { failure, type Reply } from "./reply.js";

/** Each asks only whether the process is up, so that losing its peers does not get a server restarted or hidden. */
const SHALLOW_PROBES = ["js-enabled-only", "js-enabled", "js-server-only"];
const TRUE = /^(?:1|t|true)$/i;
const FALSE = /^(?:0|f|false|)$/i;

/** Whether this server can serve. */
export function healthz(observation: Observation, query: URLSearchParams): Reply {
  const values = SHALLOW_PROBES.map((name) => query.get(name) ?? "");
  const bad = values.findIndex((value) => !TRUE.test(value) && !FALSE.test(value));
  if (bad >= 0) return failure(400, "error", `${SHALLOW_PROBES[bad]} must be true or false`);

  // For every kind of probe, and with this status, as nats-server does.
  if (observation.lameDuck) return failure(500, "error", "the server is in lame duck mode");
  const reason = values.some((value) => TRUE.test(value)) ? undefined : observation.store?.unhealthy();
  return reason === undefined ? { status: 200, body: { status: "ok" } } : failure(503, "unavailable", reason);
}
