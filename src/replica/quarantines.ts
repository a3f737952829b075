import type { Mesh } from "../mesh/mesh.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { Watchers } from "../support/watchers.js";

/** A node of an earlier format would end the link at a topic that it does not know. */
const FORMAT_MIN = 2;
const NONE: ReadonlyMap<string, string> = new Map();

/**
 * Which replicas a fault has stopped, on this node and on those that are up, and why. Liveness is otherwise the node's,
 * so the other replicas have to be told. Every node hears, since a client may ask any of them for any stream.
 */
export class Quarantines {
  /** By group, each node's cause. */
  readonly #causes = new Map<number, Map<string, string>>();
  readonly #watchers = new Watchers<[group: number, node: string]>();
  readonly #self: string;
  readonly #mesh: Mesh | undefined;

  constructor(self: string, mesh: Mesh | undefined) {
    this.#self = self;
    this.#mesh = mesh;
    mesh?.receive("quarantines", ({ name }, bytes) => {
      const reader = new ByteReader(bytes);
      this.#note(reader.count(), name, reader.done ? undefined : reader.text());
    });
    mesh?.watch({
      onPeerUp: ({ name }) => {
        for (const [group, causes] of this.#causes) {
          if (causes.has(self)) this.#tell(name, group);
          this.#watchers.notify(group, name);
        }
      },
      onPeerDown: ({ name }) => {
        for (const group of this.#causes.keys())
          if (!this.#note(group, name, undefined)) this.#watchers.notify(group, name);
      },
    });
  }

  /** Those that have a quarantined replica. */
  groups(): Iterable<number> {
    return this.#causes.keys();
  }

  /** The cause on each node where the group's replica is quarantined. */
  of(group: number): ReadonlyMap<string, string> {
    return this.#causes.get(group) ?? NONE;
  }

  /** The cause of a quarantine, if one leaves too few of these replicas to make a majority. */
  outage(group: number, replicas: readonly string[]): string | undefined {
    const causes = this.#causes.get(group);
    if (causes === undefined) return undefined;
    const isUp = (node: string): boolean => node === this.#self || this.#mesh?.peers.has(node) === true;
    const able = replicas.filter((node) => isUp(node) && !causes.has(node));
    if (2 * able.length > replicas.length) return undefined;
    return replicas.map((node) => causes.get(node)).find((cause) => cause !== undefined);
  }

  /** Calls back when a node's replica is quarantined or no longer is, and when any node comes or goes while one is. */
  watch(callback: (group: number, node: string) => void): () => void {
    return this.#watchers.add(callback);
  }

  /** This node's replica is quarantined; or, with no cause, is gone. */
  setOwn(group: number, cause: string | undefined): void {
    if (!this.#note(group, this.#self, cause)) return;
    for (const name of this.#mesh?.peers.keys() ?? []) this.#tell(name, group);
  }

  #tell(node: string, group: number): void {
    const mesh = this.#mesh!;
    if (mesh.peers.get(node)!.profile.format < FORMAT_MIN) return;
    const writer = new ByteWriter(64).count(group);
    const cause = this.of(group).get(this.#self);
    mesh.send(node, "quarantines", [(cause === undefined ? writer : writer.text(cause)).view()]);
  }

  /** False if it is no news. */
  #note(group: number, node: string, cause: string | undefined): boolean {
    if (this.of(group).get(node) === cause) return false;
    const causes = new Map(this.of(group));
    if (cause === undefined) causes.delete(node);
    else causes.set(node, cause);
    if (causes.size === 0) this.#causes.delete(group);
    else this.#causes.set(group, causes);
    this.#watchers.notify(group, node);
    return true;
  }
}
