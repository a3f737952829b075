import { stepTowards } from "../group/membership-steps.js";
import type { Catalog } from "./catalog.js";
import type { NodeCore } from "./core.js";
import { type Member, hostsOf } from "./definition.js";
import type { Mesh } from "./links/mesh.js";
import type { Registrar } from "./registrar.js";

const STEP_MS = 50;

/** The catalog leader's standing duties: admits the nodes that come, lets go of removed ones, and mends placements. */
export class Steward {
  #due = false;
  #working = false;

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
        await this.registrar.mend();
      } else if (stepTowards(catalog.group.consensus!, this.#voters(catalog), core.self, core.peers)) break;
      else if (!(await core.sleep(STEP_MS))) break;
    }
    this.#working = false;
  }

  /** Nodes that are up, and that the catalog does not have as they are. */
  #news({ contents }: Catalog): Member[] {
    const peers = [...this.mesh.peers.values()].filter(({ name }) => this.core.peers.isUp(name));
    return [{ name: this.mesh.self, profile: this.mesh.profile }, ...peers].flatMap(
      ({ name, profile: { storeId, tags } }) => {
        const known = contents.members.get(name);
        const isKnown =
          known?.storeId === storeId &&
          (known.removed || JSON.stringify(known.tags) === JSON.stringify(tags));
        return isKnown ? [] : [{ name, storeId, tags, removed: false }];
      },
    );
  }

  /** A removed node that is up stays until it has handed its streams on, since it has to hear of them going. */
  #voters({ contents, group }: Catalog): string[] {
    const { self, peers } = this.core;
    const { voters } = group.consensus!.raft.membership;
    const isUp = (node: string): boolean => node === self || peers.isUp(node);
    const holdsStreams = (node: string): boolean =>
      [...contents.definitions.values()].some((definition) => hostsOf(definition).includes(node));
    return [...new Set([...voters, ...contents.members.keys()])].filter((node) =>
      contents.members.get(node)?.removed === true
        ? voters.includes(node) && isUp(node) && holdsStreams(node)
        : voters.includes(node) || isUp(node),
    );
  }
}
