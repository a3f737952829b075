import { stepTowards } from "../../replica/membership-steps.js";
import type { Membership } from "../../raft/raft.js";
import { FORMAT_VERSION } from "../../store/frames.js";
import type { NodeCore } from "../core.js";
import type { Member } from "../definition.js";
import type { Mesh } from "../../mesh/mesh.js";
import type { Catalog } from "./catalog.js";
import type { Registrar } from "./registrar.js";

const STEP_MS = 50;

/** The catalog leader's standing duties: admits the nodes that come, lets go of removed ones, and mends placements. */
export class Steward {
  #due = false;
  #working = false;
  #saidOfFormat = "";

  constructor(
    private readonly core: NodeCore,
    private readonly mesh: Mesh,
    private readonly registrar: Registrar,
    private readonly catalog: () => Catalog | undefined,
  ) {}

  /** To be called when the catalog's leader, the peers or the members may have changed. */
  wake(): void {
    this.#due = true;
    if (!this.#working && this.catalog()?.group.leading === true) this.core.spawn(this.#work());
  }

  async #work(): Promise<void> {
    const { core } = this;
    this.#working = true;
    // Begun apart from whatever called, which may be the group in the middle of a step.
    await Promise.resolve();
    for (let catalog = this.catalog(); catalog?.group.leading === true; catalog = this.catalog()) {
      if (this.#due) {
        this.#due = false;
        const news = this.#news(catalog);
        if (news.length > 0) await this.registrar.putMembers(news);
        await this.#raiseFormat(catalog);
        await this.registrar.mend();
        await this.registrar.replaceVolatile();
      } else if (stepTowards(catalog.group.consensus!, this.#membership(catalog), core.self)) break;
      else if (!(await core.sleep(STEP_MS))) break;
    }
    this.#working = false;
  }

  /** A member that is down for good holds the format back, and nothing but the log would show it. */
  async #raiseFormat({ group, contents }: Catalog): Promise<void> {
    const behind = await this.registrar.raiseFormat(group.consensus?.raft.membership.voters ?? []);
    if (!Array.isArray(behind)) return;
    const line =
      behind.length === 0
        ? `The cluster now writes store format ${FORMAT_VERSION}`
        : `The cluster stays at store format ${contents.format} until these members are upgraded or removed: ${behind.join(", ")}`;
    if (line !== this.#saidOfFormat) this.core.store.context.logger.info((this.#saidOfFormat = line));
  }

  /** Nodes that are up, and that the catalog does not have as they are. */
  #news({ contents }: Catalog): Member[] {
    const peers = [...this.mesh.peers.values()].filter(({ name }) => this.core.peers.isUp(name));
    return [{ name: this.mesh.self, profile: this.mesh.profile }, ...peers].flatMap(
      ({ name, profile: { storeId, tags, format, bytesMax } }) => {
        const known = contents.members.get(name);
        const isKnown =
          known?.storeId === storeId &&
          (known.removed ||
            JSON.stringify([known.tags, known.format, known.bytesMax]) ===
              JSON.stringify([tags, format, bytesMax]));
        return isKnown ? [] : [{ name, storeId, tags, format, bytesMax, removed: false }];
      },
    );
  }

  /** A removed node is a learner whenever it is up: it has to hear that it is out, and that its streams have moved. */
  #membership({ contents, group }: Catalog): Membership {
    const { self, peers } = this.core;
    const { voters } = group.consensus!.raft.membership;
    const isUp = (node: string): boolean => node === self || peers.isUp(node);
    const isRemoved = (node: string): boolean => contents.members.get(node)?.removed === true;
    const nodes = [...new Set([...voters, ...contents.members.keys()])];
    return {
      voters: nodes.filter((node) => !isRemoved(node) && (voters.includes(node) || isUp(node))),
      learners: nodes.filter((node) => isRemoved(node) && isUp(node)),
    };
  }
}
