// What the commands for a stopped server do to its store: `check` and `recover`.
import { isOfKind } from "../node/kind.js";
import { ClusterNode, type NodeOptions } from "../node/node.js";
import { type Inspected, type InspectionSetup, inspectStore } from "../node/offline/inspection.js";
import { describeRecovery, type RecoveryPlan } from "../node/offline/recovery-plan.js";
import type { HostedGroup } from "../node/replicas/hosting.js";
import { STREAM_KIND } from "../streams/kind.js";
import { StreamReplica } from "../streams/replica.js";
import { listenOnMesh, type MeshSetup } from "./mesh-setup.js";
import { storeFailure } from "./store-failure.js";
import { KINDS } from "./stored-services.js";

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
    kinds: KINDS,
    summarize,
  });
  return { ...report, streams: groups };
}

function summarize({ definition, slot: { current } }: HostedGroup): StreamSummary[] {
  if (!isOfKind(STREAM_KIND, definition) || !(current instanceof StreamReplica)) return [];
  const { account, config } = definition.spec;
  const { sound, quarantineCause } = current.group;
  if (!sound || quarantineCause !== undefined) return [{ account, name: config.name, state: undefined }];
  const { messages, lastSequence } = current.summary();
  const consumers = current.consumerNames.length;
  return [{ account, name: config.name, state: { messages, lastSequence, consumers } }];
}

/** What a stopped server's store holds of its cluster. The platform's disk must keep writes from the store. */
export async function planRecovery(
  { platform, logger, options: { storeDir } }: MeshSetup,
  serverName: string,
): Promise<RecoveryPlan> {
  try {
    return await describeRecovery({ platform, logger, storeDir, serverName, kinds: KINDS });
  } catch (error) {
    throw storeFailure(storeDir, error);
  }
}

/** Makes a stopped server the only member of a new cluster, with the streams that it holds. */
export async function recoverAsSoleMember(
  setup: MeshSetup,
  serverName: string,
  tuning?: NodeOptions["tuning"],
): Promise<void> {
  const { platform, logger } = setup;
  const { storeDir, memoryBytesMax, fileBytesMax } = setup.options;
  // The node needs a mesh, but no other server may reach it half way through.
  const options = { ...setup.options, clusterHost: "127.0.0.1" };
  const mesh = await listenOnMesh({ platform, logger, options }, serverName, 0);
  let failure: Error | undefined;
  try {
    const node = await ClusterNode.open({
      platform,
      logger,
      storeDir,
      memoryBytesMax,
      fileBytesMax,
      mesh,
      tuning,
      recoverAsSoleMember: true,
      kinds: KINDS,
      onFailure: (error) => (failure = error),
    });
    await node.close();
    if (failure !== undefined) throw failure;
  } catch (error) {
    throw storeFailure(storeDir, error);
  } finally {
    await mesh.close();
  }
}
