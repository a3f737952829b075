// The streams of every account: which exist, which of them this node serves, and the changes of the catalog that
// make, alter and delete them.
//
// A mirror, or a stream that is held for a migration, has another stream's sequences, which its age does not bound.
// So the catalog is given a floor under them before the stream gives out its own, and before a mirror's origin goes.
import { asCounts, orNothing, type RpcMethod } from "../mesh/rpc.js";
import type { Groups } from "../node/catalog/client.js";
import type { CatalogChange } from "../node/catalog/leader.js";
import { CATALOG_GROUP, type GroupDefinition } from "../node/definition.js";
import type { ClusterNode } from "../node/node.js";
import type { Cluster } from "../node/peers/cluster.js";
import type { Served } from "../node/replicas/serving.js";
import type { Accounts } from "../routing/account.js";
import { Refusal, UNAVAILABLE } from "../support/refusal.js";
import { Watchers } from "../support/watchers.js";
import {
  sequenceBound,
  type StreamDefinition,
  type StreamSpec,
  toStreamDefinition,
  withFloor,
} from "./definition.js";
import { accountOfOrigin } from "./features/mirrors/external.js";
import { hasOwnSequences, mirrorCeilingOf, STREAM_KIND } from "./kind.js";
import type { StopCause, Stream, StreamLeader } from "./leader/stream.js";
import type { StreamConfig } from "./machine/config.js";
import { offline, STREAM_NOT_FOUND } from "./machine/refusals.js";
import type { StreamReplica } from "./replica.js";
import { SubjectTrie } from "../subject/trie.js";
import type { MaybePromise } from "../support/maybe.js";

/** Long enough for an election, and short enough that a client hears before its own timeout. */
export const LEADER_WAIT_MS = 2000;
/** Long enough for an election, and short enough that a client's request outlasts two such waits. */
const END_WAIT_MS = 1500;
const NONE = new Map<string, never>();

const SUBJECTS_TAKEN = new Refusal(400, 10065, "subjects overlap with an existing stream");

/** What a stream's leader says of its sequences. */
interface StreamEnd {
  readonly lastSequence: number;
  /** A mirror that a crash or damage has cut short may have held sequences through this one. */
  readonly ceiling: number;
}

const STREAM_END: RpcMethod<{ readonly id: number }, StreamEnd | undefined> = {
  name: "stream.end",
  request: asCounts("id"),
  answer: orNothing(asCounts("lastSequence", "ceiling")),
  timeoutMs: END_WAIT_MS,
  leaderWaitMs: END_WAIT_MS,
  isRepeatable: true,
};

export interface DirectoryListener {
  /** `definitions` has changed: a stream was created (no `before`), changed, or deleted (no `after`). */
  onDefinition(before: StreamDefinition | undefined, after: StreamDefinition | undefined): void;
  /** This node now leads a staged stream. */
  onStreamStaged(stream: Stream): void;
  /** This node now serves the stream. */
  onStreamStarted(stream: Stream): void;
  /** It no longer serves it, or leads it as a staged one. The stream's listener hears nothing more. */
  onStreamStopped(stream: Stream, cause: StopCause): void;
}

/** Runs once every earlier change is in `definitions`, so what it checks still holds when its answer takes effect. */
type Decide = () => StreamConfig | Refusal;

export class Directory {
  /** Undefined on a standalone server, which leads the catalog and every stream. */
  readonly cluster: Cluster | undefined;
  /** By id, the streams that this node leads while they are being restored. */
  readonly staged = new Map<number, Stream>();
  readonly claims = new StreamClaims();
  readonly #accounts: Accounts;
  readonly #groups: Groups<StreamSpec, StreamReplica>;
  readonly #definitions = new ByName<StreamDefinition>();
  readonly #served = new ByName<StreamLeader>();
  readonly #serving = new Watchers();
  readonly #listeners = new Set<DirectoryListener>();

  constructor(
    readonly node: ClusterNode,
    accounts: Accounts,
  ) {
    this.cluster = node.cluster;
    this.#accounts = accounts;
    this.#groups = node.catalog.groups(STREAM_KIND);
    this.#groups.watch({
      onDefinition: (before, after) => this.#onDefinition(before, after),
      onServing: (before, after) => (after ? this.#onServing(after) : this.#onStopped(before!.leader)),
    });
    node.rpc.serve(STREAM_END, async ({ id }) => {
      const stream = this.#served.byId.get(id);
      const replica = this.replicaOf(id);
      if (stream === undefined || replica === undefined || !(await stream.barrier())) return undefined;
      return { lastSequence: stream.state().lastSequence, ceiling: mirrorCeilingOf(replica) };
    });
  }

  /** As `CatalogClient.format`. */
  get format(): number {
    return this.node.catalog.format;
  }

  /** Brings `definitions` up to every change committed so far. False if no leader confirms that in time. */
  sync(): MaybePromise<boolean> {
    return this.cluster?.syncCatalog(LEADER_WAIT_MS) ?? true;
  }

  /** Tells of each change, and not of what exists already, until the returned function is called. */
  watch(listener: DirectoryListener): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  /** By name, as far as this node's copy of the catalog has got. Staged streams are left out. */
  definitions(account: string): ReadonlyMap<string, StreamDefinition> {
    return this.#definitions.of(account);
  }

  definitionOf(id: number): StreamDefinition | undefined {
    return this.#definitions.byId.get(id);
  }

  /** As `CatalogClient.isDeleted`. */
  isDeleted(group: number): boolean {
    return this.node.catalog.isDeleted(group);
  }

  /** By name, those that this node serves. A stream is a new object each time that it comes to lead. */
  streams(account: string): ReadonlyMap<string, Stream> {
    return this.#served.of(account);
  }

  /** What to answer for a stream that quarantines have left without a majority; undefined for any other. */
  outageOf({ id, replicas }: StreamDefinition): Refusal | undefined {
    const cause = this.node.quarantines.outage(id, replicas);
    return cause === undefined || this.cluster?.leaderOf(id) !== undefined ? undefined : offline(cause);
  }

  /** This node's copy of a stream, whoever leads it. */
  replicaOf(id: number): StreamReplica | undefined {
    return this.#groups.replicaOf(id);
  }

  /** As `Serving.deferClaim`. */
  deferClaim({ id }: Stream): () => void {
    return this.#groups.deferClaim(id);
  }

  /** Gives the stream once this node serves it with at least this version; undefined if it does not in time. */
  async whenServed(
    { id, version }: Pick<StreamDefinition, "id" | "version">,
    timeoutMs: number,
  ): Promise<Stream | undefined> {
    const isServed = (): boolean => (this.#served.byId.get(id)?.version ?? 0) >= version;
    return (await this.node.tasks.until(this.#serving, isServed, timeoutMs))
      ? this.#served.byId.get(id)
      : undefined;
  }

  /** On the catalog's leader, as are the changes below. Creates the stream of that name, or reconfigures it. */
  async putStream(account: string, decide: Decide): Promise<StreamDefinition | Refusal> {
    let known: { readonly id: number; readonly floor: number } | undefined;
    // Leaders are asked between two attempts, so that no other change of the catalog waits for their answers.
    for (;;) {
      let unasked: StreamDefinition | undefined;
      const outcome = await this.#define((change) => {
        const config = decide();
        if (config instanceof Refusal) return config;
        const old = this.definitions(account).get(config.name);
        if (known !== undefined && old?.id !== known.id) return UNAVAILABLE;
        if (old === undefined) return change.create(STREAM_KIND, { account, config });
        const needsFloor = this.format >= 2 && !hasOwnSequences(old.config) && hasOwnSequences(config);
        if (needsFloor && known === undefined) {
          unasked = old;
          return UNAVAILABLE;
        }
        const current = this.#groups.definitionOf(old.id)!;
        const spec = withConfig(current.spec, config);
        return change.update(
          current,
          known ? withFloor(spec, { sequence: known.floor, atMs: change.nowMs }) : spec,
        );
      });
      if (unasked === undefined) return outcome;
      const floor = await this.#floorFor(unasked);
      if (floor === undefined) return UNAVAILABLE;
      known = { id: unasked.id, floor };
    }
  }

  /** False if it was already gone. */
  async deleteStream(id: number): Promise<boolean | Refusal> {
    const origin = this.definitionOf(id);
    const mirrors = [...this.#definitions.byId.values()].filter(
      (other) =>
        origin && other.config.mirror?.name === origin.config.name && this.#originOf(other)?.id === id,
    );
    // Its mirrors may lack some of its sequences, and it cannot be asked for them afterwards.
    const sequence =
      origin && mirrors.length > 0 && this.format >= 2 ? await this.#reachOf(origin) : undefined;
    const outcome = await this.node.catalog.change((change) => {
      if (sequence !== undefined && this.definitionOf(id) !== undefined) {
        for (const mirror of mirrors.flatMap((each) => this.#groups.definitionOf(each.id) ?? []))
          change.put({ ...mirror, spec: withFloor(mirror.spec, { sequence, atMs: change.nowMs }) });
      }
      return change.delete(id);
    });
    if (outcome === true) await this.node.storage.reclaim(CATALOG_GROUP);
    return outcome;
  }

  /** Creates a stream to be filled from an archive, which `definitions` leaves out until it is revealed. */
  stage(account: string, decide: Decide): Promise<StreamDefinition | Refusal> {
    return this.#define((change) => {
      const config = decide();
      return config instanceof Refusal
        ? config
        : change.create(STREAM_KIND, { account, config, staged: true });
    });
  }

  /** Makes a staged stream an ordinary one, unless `check` refuses or it has been discarded. */
  reveal(
    id: number,
    restoredThrough: number,
    check: (config: StreamConfig) => StreamConfig | Refusal,
  ): Promise<StreamDefinition | Refusal> {
    return this.#define((change) => {
      const old = this.#groups.definitionOf(id);
      if (!old?.spec.staged) return old ?? STREAM_NOT_FOUND;
      const checked = check(old.spec.config);
      if (checked instanceof Refusal) return checked;
      const spec = { ...old.spec, staged: undefined, restoredThrough };
      return change.put({ ...old, version: old.version + 1, spec });
    });
  }

  /** Deletes a stream, unless it has been revealed. */
  discard(id: number): Promise<true | Refusal> {
    return this.node.catalog.change<true>((change) => {
      if (this.definitionOf(id)?.staged) change.delete(id);
      return true;
    });
  }

  async #define(
    decide: (change: CatalogChange) => GroupDefinition<StreamSpec> | Refusal,
  ): Promise<StreamDefinition | Refusal> {
    const outcome = await this.node.catalog.change(decide);
    return outcome instanceof Refusal ? outcome : toStreamDefinition(outcome);
  }

  #onDefinition(old?: GroupDefinition<StreamSpec>, next?: GroupDefinition<StreamSpec>): void {
    const [before, after] = [old && toStreamDefinition(old), next && toStreamDefinition(next)];
    if (after === undefined) this.#definitions.delete(before!.id);
    else this.#definitions.set(after, !after.staged);
    if ((after ?? before)!.staged) return;
    if (before && !before.staged) this.claims.remove(before);
    if (after) this.claims.add(after);
    for (const listener of this.#listeners) listener.onDefinition(before?.staged ? undefined : before, after);
  }

  #onServing({ leader, definition: { id, spec } }: Served<StreamSpec, StreamLeader>): void {
    if (spec.staged) {
      if (this.staged.has(id)) return;
      this.staged.set(id, leader);
      for (const listener of this.#listeners) listener.onStreamStaged(leader);
      return;
    }
    this.staged.delete(id);
    if (!this.#served.byId.has(id)) {
      this.#served.set(leader, true);
      for (const listener of this.#listeners) listener.onStreamStarted(leader);
    }
    this.#serving.notify();
  }

  #onStopped(leader: StreamLeader): void {
    const { id } = leader;
    const isDeleted = this.#groups.definitionOf(id) === undefined;
    const ownCause = isDeleted ? "deleted" : this.node.tasks.stopping ? "shutdown" : "deposed";
    const cause = this.staged.delete(id) ? "deposed" : ownCause;
    this.#served.delete(id);
    // The news of the deletion itself comes next, and listeners must not find the stream meanwhile.
    if (isDeleted) this.#definitions.delete(id);
    for (const listener of this.#listeners) listener.onStreamStopped(leader, cause);
  }

  /** A mirror's origin may be in another account. */
  #originOf(stream: StreamDefinition): StreamDefinition | undefined {
    const { mirror } = stream.config;
    if (mirror === undefined) return undefined;
    const account = accountOfOrigin(this.#accounts, stream, mirror);
    return typeof account === "string" ? this.definitions(account).get(mirror.name) : undefined;
  }

  /** Undefined if the stream has no leader. */
  async #floorFor(definition: StreamDefinition): Promise<number | undefined> {
    const origin = this.#originOf(definition);
    const [end, originReach] = await Promise.all([this.#endOf(definition), origin && this.#reachOf(origin)]);
    if (end === undefined) return undefined;
    // An origin in memory may have begun again, and then says nothing of what the mirror once had.
    const isOriginKnown = origin === undefined ? definition.floor !== undefined : !origin.volatile;
    return Math.max(end.lastSequence, originReach ?? 0, isOriginKnown ? 0 : end.ceiling);
  }

  /** An origin's last sequence; or, if it has no leader to ask, one that neither it nor its own origins can have passed. */
  async #reachOf(origin: StreamDefinition): Promise<number> {
    const end = await this.#endOf(origin);
    if (end !== undefined) return end.lastSequence;
    const chain = new Set([origin]);
    for (const mirror of chain) chain.add(this.#originOf(mirror) ?? origin);
    return Math.max(...Array.from(chain, (each) => sequenceBound(each, this.node.tasks.clock.nowMs())));
  }

  #endOf({ id }: StreamDefinition): Promise<StreamEnd | undefined> {
    return this.node.tasks.within(END_WAIT_MS, this.node.rpc.callLeader(id, STREAM_END, { id }));
  }
}

function withConfig(spec: StreamSpec, config: StreamConfig): StreamSpec {
  const firstSequence = spec.config.first_seq ?? 0;
  // A lowered `first_seq` no longer says where the stream's sequences began.
  const losesStart = firstSequence > (config.first_seq ?? 0) && spec.restoredThrough === undefined;
  return { ...spec, config, ...(losesStart && { restoredThrough: firstSequence - 1 }) };
}

/** Streams by id, and by account and name. */
class ByName<T extends Pick<StreamDefinition, "id" | "account" | "config">> {
  readonly byId = new Map<number, T>();
  readonly #byAccount = new Map<string, Map<string, T>>();

  of(account: string): ReadonlyMap<string, T> {
    return this.#byAccount.get(account) ?? NONE;
  }

  set(stream: T, hasName: boolean): void {
    this.byId.set(stream.id, stream);
    if (!hasName) return;
    const named = this.#byAccount.get(stream.account) ?? new Map<string, T>();
    this.#byAccount.set(stream.account, named.set(stream.config.name, stream));
  }

  delete(id: number): void {
    const stream = this.byId.get(id);
    const named = stream && this.#byAccount.get(stream.account);
    if (stream && named?.get(stream.config.name) === stream) named.delete(stream.config.name);
    this.byId.delete(id);
  }
}

/** The subjects that an account's streams hold against one another, indexed so that checking one visits no other. */
class StreamClaims {
  /** The names of the streams, by subject. */
  readonly #subjectsByAccount = new Map<string, SubjectTrie<string>>();

  add({ account, config }: StreamDefinition): void {
    for (const subject of config.subjects) this.#subjects(account).insert(subject, config.name);
  }

  remove({ account, config }: StreamDefinition): void {
    for (const subject of config.subjects) this.#subjects(account).remove(subject, config.name);
  }

  /** The names of the streams that capture some subject which the valid filter matches. */
  capturing(account: string, filter: string): Set<string> {
    return new Set(this.#subjects(account).overlapping(filter));
  }

  /** Gives the configuration if it clashes with no other stream's. Call it from the directory's `decide`. */
  admit(account: string, config: StreamConfig): StreamConfig | Refusal {
    const subjects = this.#subjects(account);
    const isTaken = (subject: string): boolean =>
      subjects.overlapping(subject).some((by) => by !== config.name);
    return config.subjects.some(isTaken) ? SUBJECTS_TAKEN : config;
  }

  #subjects(account: string): SubjectTrie<string> {
    let subjects = this.#subjectsByAccount.get(account);
    if (!subjects) this.#subjectsByAccount.set(account, (subjects = new SubjectTrie()));
    return subjects;
  }
}
