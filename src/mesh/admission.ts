/**
 * Which connection becomes a pair's link. Of the two nodes, the one whose name sorts first is the arbiter. The
 * other says that it is willing, and the arbiter accepts only if it has no link to it. One side decides, so
 * simultaneous dials cannot end with each keeping a different connection, and a link that works is never
 * given up for another.
 */
import { z } from "zod";
import type { Introduction, Stranger } from "./handshake.js";
import type { Link } from "./link.js";
import type { Profile } from "./mesh.js";
import { type Parley, Refusal } from "./parley.js";

const willingSchema = z.literal("willing");
/** The serial of the new link, or null if there is a link already. */
const verdictSchema = z.int().nullable();

export function clusterConflict(one: Profile, other: Profile): string | undefined {
  const written = Math.max(one.clusterFormat, other.clusterFormat);
  const outdated = [one, other].find(({ jetstream, format }) => jetstream && format < written);
  if (outdated !== undefined)
    return `the cluster writes store format ${written}, and one of the two nodes reads up to format ${outdated.format}; upgrade that node`;
  if (one.clusterId === "" || other.clusterId === "" || one.clusterId === other.clusterId) return undefined;
  return `the two stores belong to different clusters, ${one.clusterId} and ${other.clusterId}`;
}

export class Admission {
  private serial = 0;
  /** Links that took the place of an earlier run's without asking whether that one was still alive. */
  private readonly usurpers = new WeakSet<Stranger>();

  constructor(
    private readonly self: Introduction,
    private readonly links: ReadonlyMap<string, Link>,
  ) {}

  /** Calls `link` if the connection is to be the link, at a moment when there is no other. */
  async negotiate(parley: Parley, node: Stranger, link: (serial: number) => void): Promise<void> {
    this.check(node);
    const arbiter = this.self.settings.serverName < node.name;
    if (arbiter) await parley.read(willingSchema);
    await this.retireEarlierRun(node);
    if (arbiter) {
      this.check(node);
      const serial = parley.open && !this.links.has(node.name) ? ++this.serial : null;
      parley.send(serial);
      return serial === null ? parley.finish() : link(serial);
    }

    parley.send("willing");
    const serial = await parley.read(verdictSchema);
    this.check(node);
    if (serial === null || !parley.open) return parley.finish();
    const present = this.links.get(node.name);
    // A verdict that a partition held up can arrive after a later one.
    if (present !== undefined && (present.node.bootId !== node.bootId || present.serial > serial))
      return parley.finish();
    present?.suspend("it has made a new link");
    link(serial);
  }

  private check(node: Stranger): void {
    const { serverName, clusterName } = this.self.settings;
    if (node.clusterName !== clusterName)
      throw new Refusal(
        `the cluster name of ${node.name} is "${node.clusterName}", and that of ${serverName} is "${clusterName}"`,
      );
    if (node.name === serverName) throw nameTaken(node);
    const conflict = clusterConflict(this.self.profile, node.profile);
    if (conflict !== undefined) throw new Refusal(conflict);
  }

  /**
   * A new boot id under a linked name is a restart, or a second node. A store is open in one process at a time,
   * so the same store means a restart, unless it was copied: that shows when the replaced node comes back.
   */
  private async retireEarlierRun(node: Stranger): Promise<void> {
    const present = this.links.get(node.name);
    if (present === undefined || present.node.bootId === node.bootId) return;
    const sameStore = node.profile.storeId !== "" && node.profile.storeId === present.profile.storeId;
    if (sameStore && !this.usurpers.has(present.node)) {
      this.usurpers.add(node);
      present.end("it has restarted");
    } else if (await present.probe()) {
      throw nameTaken(node);
    }
  }
}

function nameTaken({ name }: Stranger): Refusal {
  return new Refusal(`two running nodes have the server_name "${name}"; each needs its own`);
}
