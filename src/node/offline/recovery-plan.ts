import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import { GroupStore, hasReplica } from "../../replica/group-store.js";
import { StoreRefusedError } from "../../store/errors.js";
import { Store } from "../../store/store.js";
import { memberNames, readCatalog } from "../catalog/catalog.js";
import { CATALOG_GROUP } from "../definition.js";
import { type GroupKind, Kinds } from "../kind.js";
import { NodeRecords } from "../node-records.js";

/** What a stopped member knows of its cluster, as of its last checkpoints. */
export interface RecoveryPlan {
  readonly members: string[];
  readonly groups: {
    readonly account: string;
    readonly name: string;
    readonly replicas: readonly string[];
    readonly heldHere: boolean;
    readonly mark: number;
    /** It was waiting to be repaired, or the journal is damaged. */
    readonly damaged: boolean;
  }[];
}

export interface StoppedMember {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly storeDir: string;
  readonly serverName: string;
  readonly kinds: readonly GroupKind[];
}

export async function describeRecovery(member: StoppedMember): Promise<RecoveryPlan> {
  const { platform, logger, storeDir, serverName } = member;
  const { store, recovery } = await Store.open({
    platform,
    logger,
    folder: storeDir,
    tuning: undefined,
    halt() {},
  });
  try {
    if (!hasReplica(store, CATALOG_GROUP)) {
      throw new StoreRefusedError(
        `${storeDir} has never been part of a cluster, so there is nothing in it to recover.`,
      );
    }
    await new NodeRecords(store).claim(serverName);
    const contents = readCatalog(await store.checkpoints.read(CATALOG_GROUP));
    return {
      members: memberNames(contents),
      groups: await Promise.all(
        [...contents.definitions.values()].map(async (definition) => {
          const { replicas, volatile } = definition.placement;
          const kind = new Kinds(member.kinds).of(definition);
          const own = new GroupStore(store, definition.id, false);
          return {
            ...kind.nameOf(definition.spec),
            replicas,
            heldHere: volatile ? replicas.includes(serverName) : hasReplica(store, own.id),
            mark: (await kind.marks?.saved(store.checkpoints, own.id)) ?? 0,
            damaged: own.repair !== undefined || recovery.damagedFiles.length > 0,
          };
        }),
      ),
    };
  } finally {
    await store.close();
  }
}
