import {
  type Lane,
  type Mesh,
  type MeshWatcher,
  type Peer,
  type Profile,
  type RouteSurvey,
  type Topic,
  TOPICS,
} from "../../mesh/mesh.js";

const CORE_TOPICS = new Set<Topic>(TOPICS.filter(({ lane }) => lane === "core").map(({ name }) => name));

/** A mesh on whose core lane nothing overtakes the interest and messages that are still being gathered. */
export class OrderedMesh implements Mesh {
  readonly self: string;
  readonly #mesh: Mesh;
  readonly #flush: (peerName: string) => void;

  constructor(mesh: Mesh, flush: (peerName: string) => void) {
    this.self = mesh.self;
    this.#mesh = mesh;
    this.#flush = flush;
  }

  get clusterName(): string {
    return this.#mesh.clusterName;
  }

  get expectedSize(): number | undefined {
    return this.#mesh.expectedSize;
  }

  get survey(): RouteSurvey {
    return this.#mesh.survey;
  }

  get profile(): Profile {
    return this.#mesh.profile;
  }

  get peers(): ReadonlyMap<string, Peer> {
    return this.#mesh.peers;
  }

  rediscover(): void {
    this.#mesh.rediscover();
  }

  announce(change: Partial<Profile>): void {
    this.#mesh.announce(change);
  }

  watch(watcher: MeshWatcher): () => void {
    return this.#mesh.watch(watcher);
  }

  send(to: string, topic: Topic, parts: readonly Buffer[]): void {
    if (CORE_TOPICS.has(topic)) this.#flush(to);
    this.#mesh.send(to, topic, parts);
  }

  receive(topic: Topic, handler: (from: Peer, bytes: Buffer) => void): void {
    this.#mesh.receive(topic, handler);
  }

  call(
    to: string,
    method: string,
    request: Buffer,
    lane: Lane,
    timeoutMs: number,
  ): Promise<Buffer | undefined> {
    if (lane === "core") this.#flush(to);
    return this.#mesh.call(to, method, request, lane, timeoutMs);
  }

  serve(method: string, handler: (from: Peer, request: Buffer) => Promise<Buffer>): void {
    this.#mesh.serve(method, (from, request) => handler(from, request).finally(() => this.#flush(from.name)));
  }
}
