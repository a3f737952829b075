import { reservationOf, type StreamDefinition } from "../definition.js";
import { NO_JETSTREAM_LIMITS } from "../../config/account-options.js";
import { limitsView } from "./account-limits.js";
import type { Answer, ApiContext } from "./endpoint.js";
import { type Errand, withCurrentCatalog } from "./errand.js";
import { gather } from "./gather.js";
import { andThen } from "../../support/maybe.js";
import { API_LEVEL } from "../../support/reference.js";

interface Usage {
  file: number;
  memory: number;
  consumers: number;
}

/** Bytes count once for each replica. A stream that has no leader adds none, and no consumers. */
export function accountInfo(context: ApiContext): Answer {
  return withCurrentCatalog(context, () => {
    const definitions = [...context.directory.definitions(context.account).values()];
    return andThen(gather(context, definitions, TOTAL_USAGE), (usages) =>
      infoView(context, definitions, usages),
    );
  });
}

export const TOTAL_USAGE: Errand<readonly string[], Usage> = {
  name: "totalUsage",
  effect: "read",
  run(context, names) {
    const streams = context.directory.streams(context.account);
    const usage = { file: 0, memory: 0, consumers: 0 };
    for (const stream of names.flatMap((name) => streams.get(name) ?? [])) {
      usage[stream.config.storage] += stream.state().bytes * stream.config.num_replicas;
      usage.consumers += stream.consumers.size;
    }
    return usage;
  },
};

function infoView(
  context: ApiContext,
  definitions: readonly StreamDefinition[],
  usages: readonly Usage[],
): object {
  const total = (field: keyof Usage): number => usages.reduce((sum, usage) => sum + usage[field], 0);
  const reserved = { file: 0, memory: 0 };
  for (const { config } of definitions)
    reserved[config.storage] += reservationOf(config) * config.num_replicas;
  return {
    memory: total("memory"),
    storage: total("file"),
    reserved_memory: reserved.memory,
    reserved_storage: reserved.file,
    streams: definitions.length,
    consumers: total("consumers"),
    limits: limitsView(context.limits() ?? NO_JETSTREAM_LIMITS),
    domain: context.domain,
    api: { level: API_LEVEL, ...context.statistics },
  };
}
