import { ClusterNode, type NodeOptions } from "../node/node.js";
import { describeRecovery, type RecoveryPlan } from "../node/offline/recovery-plan.js";
import { makeSessionsReplica } from "../protocols/mqtt/sessions/replica.js";
import { listenOnMesh, type MeshSetup } from "./mesh-setup.js";
import { storeFailure } from "./store-failure.js";

export type { RecoveryPlan };

/** What a stopped server's store holds of its cluster. It changes nothing. */
export async function planRecovery(
  { platform, logger, options: { storeDir } }: MeshSetup,
  serverName: string,
): Promise<RecoveryPlan> {
  try {
    return await describeRecovery({ platform, logger, storeDir, serverName });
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
      makeSessionsReplica,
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
