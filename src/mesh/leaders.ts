import { ByteReader, ByteWriter } from "../support/bytes.js";
import { Watchers } from "../support/watchers.js";
import type { Mesh } from "./mesh.js";

/** A term of 0 withdraws a claim. */
type Claim = readonly [group: number, term: number];

/** Which node serves each group. Every node hears, since a client may ask any of them for any stream. */
export class Leaders {
  /** How many claims this node has made. */
  won = 0;
  /** `of(group)` may have changed. */
  readonly changed = new Watchers<[group: number]>();
  readonly #mesh: Mesh;
  readonly #claims = new Map<number, { readonly node: string; readonly term: number }>();
  readonly #own = new Map<number, number>();

  constructor(mesh: Mesh) {
    this.#mesh = mesh;
    mesh.receive("leaders", (from, bytes) => {
      for (const reader = new ByteReader(bytes); !reader.done;)
        this.#note(from.name, [reader.count(), reader.count()]);
    });
    mesh.watch({
      onPeerUp: ({ name }) => this.#send(name, this.#own),
      onPeerDown: ({ name }) => {
        for (const [group, { node }] of this.#claims) if (node === name) this.#note(name, [group, 0]);
      },
    });
  }

  of(group: number): string | undefined {
    return this.#claims.get(group)?.node ?? (this.#own.has(group) ? this.#mesh.self : undefined);
  }

  /** This node serves the group in this term; or, with 0, no longer does. */
  claim(group: number, term: number): void {
    if (term === (this.#own.get(group) ?? 0)) return;
    if (term > 0) this.won++;
    if (term === 0) this.#own.delete(group);
    else this.#own.set(group, term);
    for (const name of this.#mesh.peers.keys()) this.#send(name, [[group, term]]);
    this.#note(this.#mesh.self, [group, term]);
  }

  #send(to: string, claims: Iterable<Claim>): void {
    const writer = new ByteWriter(16);
    for (const [group, term] of claims) writer.count(group).count(term);
    if (writer.length > 0) this.#mesh.send(to, "leaders", [writer.view()]);
  }

  #note(node: string, [group, term]: Claim): void {
    const held = this.#claims.get(group);
    if (term === 0 && held?.node === node) this.#claims.delete(group);
    else if (term > (held?.term ?? 0)) this.#claims.set(group, { node, term });
    else if (node !== this.#mesh.self) return;
    this.changed.notify(group);
  }
}
