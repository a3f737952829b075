import { isOfKind } from "../node/kind.js";
import { type Inspected, type InspectionSetup, inspectStore } from "../node/offline/inspection.js";
import type { HostedGroup } from "../node/replicas/hosting.js";
import { SESSIONS_KIND } from "../protocols/mqtt/sessions/kind.js";
import { STREAM_KIND } from "../streams/kind.js";
import { StreamReplica } from "../streams/replica.js";

export type { Finding, Verdict } from "../node/offline/inspection.js";

interface StreamSummary {
  readonly account: string;
  readonly name: string;
  /** A replica that waits for repair, or is quarantined, has no figures. */
  readonly state:
    { readonly messages: number; readonly lastSequence: number; readonly consumers: number } | undefined;
}

export type StoreReport = Omit<Inspected<never>, "groups"> & { readonly streams: readonly StreamSummary[] };

/** The platform's disk must keep writes from the store. */
export async function checkStore(
  setup: Omit<InspectionSetup<never>, "kinds" | "summarize">,
): Promise<StoreReport> {
  const { groups, ...report } = await inspectStore({
    ...setup,
    kinds: [STREAM_KIND, SESSIONS_KIND],
    summarize,
  });
  return { ...report, streams: groups };
}

function summarize({ definition, slot: { current } }: HostedGroup): StreamSummary[] {
  if (!isOfKind(STREAM_KIND, definition) || !(current instanceof StreamReplica)) return [];
  const { account, config } = definition.spec;
  const { sound, quarantineCause } = current.group;
  if (!sound || quarantineCause !== undefined) return [{ account, name: config.name, state: undefined }];
  const { messages, lastSequence } = current.state();
  const consumers = current.consumerNames.length;
  return [{ account, name: config.name, state: { messages, lastSequence, consumers } }];
}
