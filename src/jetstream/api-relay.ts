// A node with JetStream off passes its clients' API requests to a node that has it. Publishes, pulls and acks
// need no help, since a stream's leader subscribes to those for the whole cluster.
import type { Mesh, Peer } from "../cluster/links/mesh.js";
import type { Account, Accounts } from "../routing/account.js";
import type { Endpoint, Message, Subscription } from "../routing/message.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";

const API_SUBJECTS = "$JS.API.>";
const PULL_PREFIX = "$JS.API.CONSUMER.MSG.NEXT.";

export class ApiRelay {
  readonly #mesh: Mesh;
  readonly #undo: (() => void)[] = [];
  #turn = 0;

  constructor(accounts: Accounts, mesh: Mesh) {
    this.#mesh = mesh;
    this.#undo.push(accounts.watch((account) => this.#serve(account)));
  }

  close(): void {
    for (const undo of this.#undo.splice(0)) undo();
  }

  #serve({ name, router }: Account): void {
    const subscription: Subscription = {
      subject: API_SUBJECTS,
      queue: "",
      endpoint: undefined,
      deliver: (message) => this.#pass(name, message),
    };
    router.subscribe(subscription);
    this.#undo.push(() => router.unsubscribe(subscription));
  }

  #pass(account: string, { subject, reply, bytes, start, end, headerBytes, origin }: Message): boolean {
    if (origin === undefined || subject.startsWith(PULL_PREFIX)) return false;
    const peer = this.#choosePeer();
    if (peer === undefined) return false;
    const frame = new ByteWriter().text(account).text(subject).text(reply);
    frame.count(headerBytes).bytes(bytes, start, end);
    // The user comes last, where a node of format 1 does not look.
    this.#mesh.send(peer.name, "requests", [frame.text(origin.user ?? "").view()]);
    if (peer.congested("core")) peer.whenDrained("core", origin.holdReads());
    return true;
  }

  /** They take turns, so that a retry gets past a node that is cut off from the others. */
  #choosePeer(): Peer | undefined {
    const all = [...this.#mesh.peers.values()].filter(({ profile }) => profile.jetstream);
    const fit = all.filter(({ profile }) => profile.ready && !profile.leaving && !profile.stalled);
    const candidates = fit.length > 0 ? fit : all;
    return candidates[this.#turn++ % candidates.length];
  }
}

/** The other end, on a node with JetStream. */
export function receiveRelayed(mesh: Mesh, accept: (account: string, request: Message) => void): void {
  mesh.receive("requests", (from, frame) => {
    const reader = new ByteReader(frame);
    const [account, subject, reply] = [reader.text(), reader.text(), reader.text()];
    const headerBytes = reader.count();
    const bytes = reader.bytes();
    accept(account, {
      subject,
      reply,
      bytes,
      start: 0,
      end: bytes.length,
      headerBytes,
      origin: clientOn(from, reader.done ? "" : reader.text()),
    });
  });
}

/** One for each request: an endpoint's requests run in order, and one client must not hold up a node's others. */
function clientOn(peer: Peer, user: string): Endpoint {
  return {
    user: user || undefined,
    get congested() {
      return peer.congested("core");
    },
    whenDrained: (callback) => peer.whenDrained("core", callback),
    holdReads: () => peer.holdCore(),
  };
}
