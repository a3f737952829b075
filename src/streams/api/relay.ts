// A node with JetStream off passes its clients' API requests to a node that has it. Publishes, pulls and acks
// need no help, since a stream's leader subscribes to those for the whole cluster.
import { CATALOG_GROUP } from "../../node/definition.js";
import type { Mesh, Peer } from "../../mesh/mesh.js";
import { Leaders } from "../../mesh/leaders.js";
import type { Accounts } from "../../routing/account.js";
import { type Endpoint, innerEndpoint, type Message } from "../../routing/message.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { listenHere } from "../delivery/context.js";
import { PULL_PREFIX } from "../delivery/pull-request.js";

/** Of one peer. Past this, the client that has gone longest without a request is forgotten. */
const CLIENTS_MAX = 16_384;

export class ApiRelay {
  readonly #mesh: Mesh;
  readonly #undo: (() => void)[] = [];
  readonly #leaders: Leaders;
  readonly #clientNumbers = new WeakMap<Endpoint, number>();
  #clientCount = 0;
  #turn = 0;

  constructor(accounts: Accounts, mesh: Mesh) {
    this.#mesh = mesh;
    this.#leaders = new Leaders(mesh);
    const stopAdopting = accounts.watch(({ name, router }) => {
      this.#undo.push(listenHere(router, "$JS.API.>", (message) => this.#pass(name, message)));
    });
    this.#undo.push(stopAdopting);
  }

  close(): void {
    for (const undo of this.#undo.splice(0)) undo();
  }

  #pass(account: string, { subject, reply, bytes, start, end, headerBytes, origin }: Message): boolean {
    if (origin === undefined || subject.startsWith(PULL_PREFIX)) return false;
    const peer = this.#choosePeer();
    if (peer === undefined) return false;
    const frame = new ByteWriter().text(account).text(subject).text(reply);
    frame.count(headerBytes).bytes(bytes, start, end);
    // The user and the client come last, where a node of format 1 does not look.
    frame.text(origin.user ?? "").count(this.#numberOf(origin));
    this.#mesh.send(peer.name, "requests", [frame.view()]);
    if (peer.congested("core")) peer.whenDrained("core", origin.holdReads());
    return true;
  }

  #numberOf(client: Endpoint): number {
    if (!this.#clientNumbers.has(client)) this.#clientNumbers.set(client, ++this.#clientCount);
    return this.#clientNumbers.get(client)!;
  }

  /**
   * Requests keep their order by going to one node, and the catalog's leader is one that reaches a majority. While
   * none is known the nodes take turns, so that a retry gets past one that is cut off from the others.
   */
  #choosePeer(): Peer | undefined {
    const leader = this.#mesh.peers.get(this.#leaders.of(CATALOG_GROUP) ?? "");
    if (leader !== undefined) return leader;
    const all = [...this.#mesh.peers.values()].filter(({ profile }) => profile.jetstream);
    const fit = all.filter(({ profile }) => profile.ready && !profile.leaving && !profile.stalled);
    const candidates = fit.length > 0 ? fit : all;
    return candidates[this.#turn++ % candidates.length];
  }
}

/** The other end, on a node with JetStream. */
export function receiveRelayed(mesh: Mesh, accept: (account: string, request: Message) => void): void {
  /** By number, from the one that asked longest ago. */
  const clientsOn = new WeakMap<Peer, Map<number, Endpoint>>();

  function clientOf(peer: Peer, user: string, number: number): Endpoint {
    const clients = clientsOn.get(peer) ?? new Map<number, Endpoint>();
    const known = clients.get(number);
    const client = known && (known.user ?? "") === user ? known : relayedClient(user);
    clients.delete(number);
    if (clients.size >= CLIENTS_MAX) clients.delete(clients.keys().next().value!);
    clientsOn.set(peer, clients.set(number, client));
    return client;
  }

  mesh.receive("requests", (from, frame) => {
    const reader = new ByteReader(frame);
    const [account, subject, reply] = [reader.text(), reader.text(), reader.text()];
    const headerBytes = reader.count();
    const bytes = reader.bytes();
    const origin = reader.done ? relayedClient("") : clientOf(from, reader.text(), reader.count());
    accept(account, { subject, reply, bytes, start: 0, end: bytes.length, headerBytes, origin });
  });
}

/**
 * An endpoint's requests run in order. It cannot be held, since that would hold up the other clients of its node, so
 * the server's limit on all requests bounds it.
 */
function relayedClient(user: string): Endpoint {
  return { ...innerEndpoint(), user: user || undefined };
}
