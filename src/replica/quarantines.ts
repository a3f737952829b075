import type { Mesh } from "../mesh/mesh.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";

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
  readonly #watchers = new Set<(group: number, node: string) => void>();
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
        for (const [group, causes] of this.#causes) if (causes.has(self)) this.#tell(name, group);
      },
      onPeerDown: ({ name }) => {
        for (const group of this.#causes.keys()) this.#note(group, name, undefined);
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

  watch(callback: (group: number, node: string) => void): () => void {
    this.#watchers.add(callback);
    return () => void this.#watchers.delete(callback);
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
    for (const watcher of this.#watchers) watcher(group, node);
    return true;
  }
}
