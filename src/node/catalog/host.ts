import { GroupStore } from "../../replica/group-store.js";
import { wholeLog } from "../../replica/recovered-log.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP } from "../directory.js";
import type { NodeRecords } from "../node-records.js";
import { Slot } from "../../replica/slot.js";
import { Catalog } from "./catalog.js";
import type { Definitions } from "./definitions.js";

export interface CatalogEvents {
  /** A whole state was loaded, from this node's store or from another's checkpoint. */
  onLoaded(catalog: Catalog): void;
  onFounded(): void;
  onProgress(catalog: Catalog): void;
}

/** This node's replica of the catalog, and the definitions that follow it. */
export class CatalogHost {
  #slot: Slot<Catalog> | undefined;
  #onLeading = (): void => {};

  constructor(
    private readonly core: NodeCore,
    private readonly records: NodeRecords,
    private readonly definitions: Definitions,
    private readonly events: CatalogEvents,
  ) {}

  /** Undefined until the cluster has formed, or this node has joined it. */
  get current(): Catalog | undefined {
    return this.#slot?.current;
  }

  /** Does nothing if the store has no catalog yet. */
  async load(recovery: JournalRecovery, alone: true | undefined): Promise<void> {
    if (!new GroupStore(this.core.store, CATALOG_GROUP, false).exists) return;
    const catalog = this.#add();
    await catalog.recover(recovery, this.core.self, alone);
    await catalog.group.checkpoint();
    this.#show();
  }

  /** With no founders, this node is joining a catalog that exists. */
  async found(founders: readonly string[]): Promise<void> {
    if (this.#slot !== undefined) return;
    const { group } = this.#add();
    await Promise.all([
      founders.length > 0 && this.records.save("joinedAfterId", 0),
      group.store.create(founders),
    ]);
    await group.recover(wholeLog([]), false);
    group.start();
    this.events.onFounded();
  }

  /** For one caller, who asks before the replica starts. */
  whenLeading(): Promise<void> {
    return new Promise((resolve) => (this.#onLeading = resolve));
  }

  #add(): Catalog {
    const { core } = this;
    const make = (): Catalog => {
      const catalog: Catalog = new Catalog(
        core.groupSetup(CATALOG_GROUP, false),
        (id) => this.definitions.set(id, catalog.contents.definitions.get(id)),
        () => {
          if (catalog.group.leading) this.#onLeading();
          this.events.onProgress(catalog);
        },
      );
      return catalog;
    };
    this.#slot = new Slot(core, make);
    this.#slot.onReplaced = () => this.#show();
    core.slots.set(CATALOG_GROUP, this.#slot);
    return this.#slot.current;
  }

  #show(): void {
    const catalog = this.#slot!.current;
    this.definitions.setAll(catalog.contents.definitions);
    this.events.onLoaded(catalog);
  }
}
