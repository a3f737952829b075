import type { Observation, StoreObservation } from "../observation.js";
import type { Query } from "../query.js";

/** Each asks only whether the process is up, so that losing its peers does not get a server restarted or hidden. */
const SHALLOW_PROBES = ["js-enabled-only", "js-enabled", "js-server-only"];

interface Fault {
  readonly code: 400 | 404 | 500 | 503;
  readonly type: "CONNECTION" | "BAD_REQUEST" | "JETSTREAM" | "ACCOUNT" | "STREAM" | "CONSUMER";
  readonly error: string;
}

interface Subject {
  readonly account: string | undefined;
  readonly stream: string | undefined;
  readonly consumer: string | undefined;
}

export interface HealthView {
  readonly status: string;
  /** Absent when all is well. */
  readonly status_code?: number;
  readonly error?: string;
  readonly errors?: readonly object[];
}

/** Whether this server can serve: at all, or one account, stream or consumer. */
export function healthz(observation: Observation, query: Query): HealthView {
  const subject = {
    account: query.text("account"),
    stream: query.text("stream"),
    consumer: query.text("consumer"),
  };
  const showsDetails = query.flag("details");
  const fault = faultOf(observation, query, subject);
  if (fault === undefined) return { status: "ok" };
  const { code, type, error } = fault;
  if (showsDetails) return { status: "error", status_code: code, errors: [{ type, ...subject, error }] };
  return { status: code === 503 || code === 404 ? "unavailable" : "error", status_code: code, error };
}

function faultOf(observation: Observation, query: Query, subject: Subject): Fault | undefined {
  const { store } = observation;
  const isShallow = SHALLOW_PROBES.map((name) => query.flag(name)).includes(true);
  const isCatalogOnly = query.flag("js-meta-only");
  if (subject.account === undefined && (subject.stream ?? subject.consumer) !== undefined)
    return {
      code: 400,
      type: "BAD_REQUEST",
      error: '"account" must not be empty when checking stream health',
    };
  if (subject.stream === undefined && subject.consumer !== undefined)
    return {
      code: 400,
      type: "BAD_REQUEST",
      error: '"stream" must not be empty when checking consumer health',
    };
  // For every kind of probe, and with this status, as nats-server does.
  if (observation.lameDuck)
    return { code: 500, type: "CONNECTION", error: "the server is in lame duck mode" };
  if (isShallow || store === undefined) return undefined;

  const catalog = store.catalog();
  const catalogTrouble = catalog && catalog.leader === undefined ? "the catalog has no leader" : undefined;
  const isNarrow = isCatalogOnly || subject.stream !== undefined;
  const error = isNarrow ? catalogTrouble : store.unhealthy();
  if (error !== undefined) return { code: 503, type: "JETSTREAM", error };
  return isCatalogOnly ? undefined : faultOfSubject(observation, store, subject);
}

function faultOfSubject(
  observation: Observation,
  store: StoreObservation,
  { account, stream: name, consumer }: Subject,
): Fault | undefined {
  if (account === undefined) return undefined;
  if (!observation.accounts().includes(account))
    return { code: 404, type: "ACCOUNT", error: `JetStream account "${account}" not found` };
  if (name === undefined) return undefined;
  const stream = store.streams(account).find((held) => held.name === name && held.role !== "elsewhere");
  if (stream === undefined)
    return {
      code: 404,
      type: "STREAM",
      error: `JetStream stream "${name}" not found on account "${account}"`,
    };
  const title = `stream '${account} > ${name}'`;
  if (stream.quarantineCause !== undefined)
    return { code: 503, type: "STREAM", error: `${title} is quarantined here: ${stream.quarantineCause}` };
  if (stream.leader === undefined) return { code: 503, type: "STREAM", error: `${title} has no leader` };
  if (consumer === undefined || stream.consumerNames().includes(consumer)) return undefined;
  const error = `JetStream consumer "${consumer}" not found for stream "${name}" on account "${account}"`;
  return { code: 404, type: "CONSUMER", error };
}
