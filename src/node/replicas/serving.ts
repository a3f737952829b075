// What a group's leader does for the catalog: takes up its definition, is announced, and moves its replicas.
import { asCounts, NOTHING, type RpcMethod } from "../../mesh/rpc.js";
import { stepTowards } from "../../replica/membership-steps.js";
import { Watchers } from "../../support/watchers.js";
import type { CatalogHost } from "../catalog/catalog.js";
import type { CatalogLeader } from "../catalog/leader.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP, type GroupDefinition, withoutLeavers } from "../definition.js";
import type { GroupLeader } from "../kind.js";
import type { HostedGroup, Hosting } from "./hosting.js";

const STEP_MS = 50;
const REPORT_RETRY_MS = 500;

/** Tells the catalog that the nodes which were leaving in this version of a definition are out of the group. */
const SETTLE: RpcMethod<Pick<GroupDefinition, "id" | "version">, undefined> = {
  name: "catalog.settle",
  request: asCounts("id", "version"),
  answer: NOTHING,
  timeoutMs: 2000,
};

export interface Served<Spec = unknown, Leader = GroupLeader> {
  readonly leader: Leader;
  /** The leader has taken up at least this version. */
  readonly definition: GroupDefinition<Spec>;
}

export class Serving {
  readonly served = new Map<number, Served>();
  /** A group's entry in `served` has changed. One leader's entry is removed before the next leader's is made. */
  readonly changed = new Watchers<[before: Served | undefined, after: Served | undefined]>();
  readonly #core: NodeCore;
  readonly #catalog: CatalogHost;
  readonly #hosting: Hosting;
  readonly #preparing = new Set<GroupLeader>();
  readonly #moving = new Set<GroupLeader>();
  readonly #deferringClaim = new WeakSet<GroupLeader>();

  constructor(core: NodeCore, catalog: CatalogHost, catalogLeader: CatalogLeader, hosting: Hosting) {
    this.#core = core;
    this.#catalog = catalog;
    this.#hosting = hosting;
    hosting.changed.add((id) => this.#review(id));
    catalog.defined.add((before, after) => after === undefined && this.#review(before!.id));
    core.rpc.serve(SETTLE, async ({ id, version }) => {
      await catalogLeader.change((change) => {
        const definition = change.contents.definitions.get(id);
        if (definition?.version === version && definition.placement.leaving.length > 0)
          change.put(withoutLeavers(definition));
      });
      return undefined;
    });
  }

  /**
   * For a watcher that has just been told of a new leader, and needs more turns to make its subscriptions. No node
   * hears of that leader until the result is called.
   */
  deferClaim(id: number): () => void {
    const { leader } = this.served.get(id)!;
    this.#deferringClaim.add(leader);
    return () => {
      if (this.served.get(id)?.leader === leader) this.#core.claim(id, true);
    };
  }

  /** A kind's own code runs here, so a throw is its group's fault and not the node's. */
  #review(id: number): void {
    try {
      this.#follow(id);
    } catch (error) {
      const group = this.#hosting.groups.get(id)?.slot.current.group;
      if (group === undefined) throw error;
      group.quarantine(error);
    }
  }

  #follow(id: number): void {
    const core = this.#core;
    const hosted = this.#catalog.definitions.has(id) ? this.#hosting.groups.get(id) : undefined;
    const leader = hosted?.slot.current.leader;
    const former = this.served.get(id);
    if (former !== undefined && former.leader !== leader) {
      this.served.delete(id);
      core.claim(id, false);
      this.changed.notify(former, undefined);
    }
    if (hosted === undefined || leader === undefined || leader.stopped || this.#preparing.has(leader)) return;

    const { definition } = hosted;
    const preparing = core.kinds.of(definition).prepare(leader, definition);
    if (preparing !== undefined) {
      this.#preparing.add(leader);
      const prepared = preparing.then(() => {
        this.#preparing.delete(leader);
        this.#review(id);
      });
      const { group } = hosted.slot.current;
      return core.spawn(prepared.catch((error: unknown) => group.quarantine(error)));
    }
    const before = this.served.get(id);
    if (before?.definition !== definition) {
      const after = { leader, definition };
      this.served.set(id, after);
      this.changed.notify(before, after);
    }
    // The claim follows the subscriptions that watchers have made, so whoever hears of the leader can reach it.
    if (before === undefined && this.served.has(id) && !this.#deferringClaim.has(leader))
      core.claim(id, true);
    if (!this.#moving.has(leader)) core.spawn(this.#move(hosted, leader));
  }

  async #move(hosted: HostedGroup, leader: GroupLeader): Promise<void> {
    const core = this.#core;
    this.#moving.add(leader);
    // An earlier leader that knew a later definition has put its version in the log, and must not be undone.
    while (!leader.stopped && leader.version === hosted.definition.version) {
      const { id, version, placement } = hosted.definition;
      const goal = { voters: placement.replicas, learners: [] };
      const arrived = stepTowards(hosted.slot.current.group.consensus!, goal, core.self);
      if (arrived && placement.leaving.length === 0) break;
      if (arrived) await core.within(Infinity, core.rpc.callLeader(CATALOG_GROUP, SETTLE, { id, version }));
      if (!(await core.sleep(arrived ? REPORT_RETRY_MS : STEP_MS))) break;
    }
    this.#moving.delete(leader);
  }
}
