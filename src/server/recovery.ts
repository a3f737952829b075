import { ClusterNode, type NodeOptions } from "../node/node.js";
import { describeRecovery } from "../node/offline/recovery-plan.js";
import { isOfKind } from "../node/kind.js";
import { SESSIONS_KIND } from "../protocols/mqtt/sessions/kind.js";
import { STREAM_KIND } from "../streams/kind.js";
import { listenOnMesh, type MeshSetup } from "./mesh-setup.js";
import { storeFailure } from "./store-failure.js";

/** What a stopped member knows of its cluster, as of its last checkpoints. */
export interface RecoveryPlan {
  readonly members: string[];
  /** Each account's MQTT sessions are listed too. */
  readonly streams: {
    readonly account: string;
    readonly name: string;
    readonly replicas: string[];
    readonly heldHere: boolean;
    readonly lastSequence: number;
    /** It was waiting to be repaired, or the journal is damaged. */
    readonly damaged: boolean;
  }[];
}

/** What a stopped server's store holds of its cluster. It changes nothing. */
export async function planRecovery(
  { platform, logger, options: { storeDir } }: MeshSetup,
  serverName: string,
): Promise<RecoveryPlan> {
  try {
    const kinds = [STREAM_KIND, SESSIONS_KIND];
    const { members, groups } = await describeRecovery({ platform, logger, storeDir, serverName, kinds });
    const streams = groups.flatMap(({ definition, heldHere, mark: lastSequence, damaged }) => {
      const figures = { replicas: [...definition.placement.replicas], heldHere, lastSequence, damaged };
      if (isOfKind(STREAM_KIND, definition))
        return { account: definition.spec.account, name: definition.spec.config.name, ...figures };
      return isOfKind(SESSIONS_KIND, definition)
        ? { account: definition.spec.account, name: "MQTT sessions", ...figures }
        : [];
    });
    return { members, streams };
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
      kinds: [STREAM_KIND, SESSIONS_KIND],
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
