import { GroupStore } from "../../replica/group-store.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import { StoreRefusedError } from "../../store/errors.js";
import { Store } from "../../store/store.js";
import { savedLastSequence } from "../../streams/machine/snapshot.js";
import { readCatalog } from "../catalog/catalog.js";
import { CATALOG_GROUP } from "../directory.js";
import { NodeRecords } from "../node-records.js";

/** What a stopped member knows of its cluster, as of its last checkpoints. */
export interface RecoveryPlan {
  readonly members: string[];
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

export interface StoppedMember {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly storeDir: string;
  readonly serverName: string;
}

export async function describeRecovery({
  platform,
  logger,
  storeDir,
  serverName,
}: StoppedMember): Promise<RecoveryPlan> {
  const { store, recovery } = await Store.open({
    platform,
    logger,
    folder: storeDir,
    tuning: undefined,
    halt: () => {},
  });
  try {
    if (!new GroupStore(store, CATALOG_GROUP, false).exists) {
      throw new StoreRefusedError(
        `${storeDir} has never been part of a cluster, so there is nothing in it to recover.`,
      );
    }
    await new NodeRecords(store).claim(serverName);
    const { members, definitions } = readCatalog(await store.checkpoints.read(CATALOG_GROUP));
    return {
      members: [...members.values()].filter(({ removed }) => !removed).map(({ name }) => name),
      streams: await Promise.all(
        [...definitions.values()].map(async ({ id, account, config, replicas, volatile }) => {
          const own = new GroupStore(store, id, false);
          return {
            account,
            name: config.name,
            replicas: [...replicas],
            heldHere: volatile ? replicas.includes(serverName) : own.exists,
            lastSequence: await savedLastSequence(store.checkpoints, id),
            damaged: own.repair !== undefined || recovery.damagedFiles.length > 0,
          };
        }),
      ),
    };
  } finally {
    await store.close();
  }
}
