import { StoreRefusedError } from "../store/errors.js";
import { NODE } from "../store/superblock.js";
import type { Store } from "../store/store.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";

/** The one member of every group on a server that has no cluster. Its `server_name` may change at any start. */
export const STANDALONE = "";

const NOTE_PREFIX = "note/";

/** How far a store had been synced, in one run of its node. */
export interface StoreMark {
  /** The store's id at first, and a new one each time that the store is found to be an old copy. */
  readonly lineage: string;
  readonly run: string;
  /** The number of the journal's next batch, and of the superblock's last save. */
  readonly batch: number;
  readonly saves: number;
}

export interface StoreHistory {
  readonly lineage: string;
  /** Where the store stood at the start of each of its latest runs. */
  readonly runs: readonly Omit<StoreMark, "lineage">[];
}

/** The last that this node has heard of another's store. */
export interface Sighting extends StoreMark {
  readonly node: string;
  /** That node has since taken part with another lineage. */
  readonly isReplaced?: true;
}

interface OwnRecords {
  owner: { readonly name: string; readonly storeId: string };
  /** How far forming or joining a cluster has got. */
  formation: unknown;
  /**
   * The catalog's last group id when this store first caught up with it. The node may have been in those
   * groups with an earlier store, and forgotten its votes there.
   */
  joinedAfterId: number;
  history: StoreHistory;
  sightings: Sighting[];
  /** The groups whose replicas come from an old copy of the store, and are not whole yet. */
  rolledBack: number[];
}

/** Small records that belong to the node, and to no group. */
export class RecordSet<Records> {
  constructor(protected readonly store: Store) {}

  get<Key extends keyof Records & string>(key: Key): Records[Key] | undefined {
    const bytes = this.store.superblock.records(NODE).get(key);
    return bytes === undefined ? undefined : decodeJson<Records[Key]>(bytes);
  }

  save<Key extends keyof Records & string>(key: Key, value: Records[Key]): Promise<void> {
    return this.store.superblock.save([{ owner: NODE, key, value: encodeJson(value) }]);
  }

  remove(key: keyof Records & string): Promise<void> {
    return this.store.superblock.save([{ owner: NODE, key, value: undefined }]);
  }
}

export class NodeRecords extends RecordSet<OwnRecords> {
  /** Votes are cast under a name, so a store is only ever used under the one that it began with. */
  async claim(name: string): Promise<void> {
    const { platform, layout } = this.store.context;
    const owner = this.get("owner")?.name;
    if (owner === undefined)
      return this.save("owner", { name, storeId: platform.random.bytes(12).toString("hex") });
    if (owner === name) return;
    const advice =
      owner === STANDALONE
        ? "belongs to a standalone server, which cannot join a cluster. Remove the cluster settings"
        : name === STANDALONE
          ? `belongs to the cluster member '${owner}'. Give it its cluster settings again`
          : `belongs to the cluster member '${owner}', not '${name}'. Set server_name back`;
    throw new StoreRefusedError(`${layout.root} ${advice}, or give this server an empty store directory.`);
  }
}

/** Small records of this node's own that are worth keeping through a restart, and that it can do without. */
export interface Notes {
  all(): Buffer[];
  /** Without a value, removes the note. A full disk takes no new one. It never rejects. */
  save(key: string, value: Buffer | undefined): Promise<void>;
}

export function notesOf({ superblock, context }: Store): Notes {
  return {
    all: () =>
      [...superblock.records(NODE)].flatMap(([key, value]) => (key.startsWith(NOTE_PREFIX) ? [value] : [])),
    async save(key, value) {
      if (value !== undefined && !context.space.admit(value.length)) return;
      await superblock.save([{ owner: NODE, key: NOTE_PREFIX + key, value }]).catch(context.halt);
    },
  };
}
