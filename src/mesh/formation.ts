/**
 * How a new cluster comes to be: single-decree Paxos on a charter, among the JetStream nodes that have no cluster.
 * Any two majorities of the expected size share a node, so at most one charter is ever chosen. Nodes may expect
 * different sizes, so each takes part only with a majority of those that its own routes name. Where a seed tells no
 * size, every node that is there must agree, the seed among them. The outcome spreads as the `clusterId` of profiles,
 * which is also how a later node learns what to join.
 */
import { z } from "zod";
import type { Timer } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import { Serial } from "../support/serial.js";
import type { Mesh } from "./mesh.js";
import { fromJson, toJson } from "./wire.js";

/** Which cluster a store belongs to. It is settled once, and kept in the superblock. */
export interface ClusterIdentity {
  readonly id: string;
  /** The catalog's first voters. Empty on a node that joined a cluster which had already formed. */
  readonly founders: readonly string[];
}

const METHOD = "formation";
const CLUSTER_ID_BYTES = 12;
/** The mesh does not say when its expected size changes, so it is looked at this often until there is a cluster. */
const REVIEW_MS = 100;
/** How long a bare majority waits for the rest. */
const PATIENCE_MS = 3000;
/** Nodes propose in the order of their names, this far apart, so that they seldom compete. */
const TURN_MS = 1000;
const RETRY_MS_MAX = 500;
/** Doubles with each failed attempt, so that a slow disk delays a cluster and does not prevent it. */
const ANSWER_MS_MIN = 1500;
const ANSWER_MS_MAX = 12_000;
const REDISCOVER_MS = 250;
const REMINDER_MS = 30_000;

export interface FormationOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly mesh: Mesh;
  /** What `save` was last given, or undefined. */
  readonly saved: unknown;
  /** Resolves once the state, which is JSON, is durable. Calls never overlap. */
  readonly save: (state: FormationState) => Promise<void>;
}

export interface Formation {
  /** Undefined if it is stopped first. Rejects if a save fails. */
  readonly identity: Promise<ClusterIdentity | undefined>;
  stop(): void;
}

export function savedIdentity(saved: unknown): ClusterIdentity | undefined {
  return readState(saved).identity;
}

/** The saved state of a node that is a new cluster all by itself. */
export function soleFounderState(self: string, random: Platform["random"]): FormationState {
  return { identity: { id: random.bytes(CLUSTER_ID_BYTES).toString("hex"), founders: [self] } };
}

export function formCluster(options: FormationOptions): Formation {
  const state = readState(options.saved);
  if (state.identity === undefined) return new Founding(options, state);
  options.mesh.announce({ clusterId: state.identity.id });
  return { identity: Promise.resolve(state.identity), stop: () => {} };
}

const majorityOf = (count: number): number => Math.floor(count / 2) + 1;

class Founding implements Formation {
  readonly identity: Promise<ClusterIdentity | undefined>;
  #resolve: (identity: ClusterIdentity | undefined) => void = () => {};
  #reject: (error: unknown) => void = () => {};
  readonly #mesh: Mesh;
  readonly #platform: Platform;
  readonly #logger: Logger;
  readonly #record: Acceptor;
  readonly #unwatch: () => void;
  readonly #awaitingReview: (() => void)[] = [];
  #timer: Timer;
  #phase: "waiting" | "proposing" | "joining" | "done" = "waiting";
  #roundSeen = 0;
  #answerMs = ANSWER_MS_MIN;
  #majoritySinceMs: number | undefined;
  /** When this node could have proposed, had it been first in turn. */
  #dueSinceMs: number | undefined;
  #notBeforeMs = 0;
  #rediscoverAtMs = 0;
  #said = { line: "", atMs: 0 };

  constructor({ platform, logger, mesh, save }: FormationOptions, state: FormationState) {
    this.#mesh = mesh;
    this.#platform = platform;
    this.#logger = logger;
    this.#record = new Acceptor({ name: mesh.self, storeId: mesh.profile.storeId }, state, save);
    this.identity = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    mesh.serve(METHOD, async (_from, bytes) => toJson(await this.#answer(fromJson(requestSchema, bytes))));
    const onPeerUp = (): void => {
      this.#rediscoverAtMs = 0;
      this.#rediscover();
      this.#review();
    };
    this.#unwatch = mesh.watch({ onPeerUp, onProfile: () => this.#review() });
    this.#timer = platform.clock.after(0, () => this.#tick());
  }

  stop(): void {
    this.#finish();
    this.#resolve(undefined);
  }

  get #settled(): boolean {
    return this.#phase === "joining" || this.#phase === "done";
  }

  #tick(): void {
    this.#timer = this.#platform.clock.after(REVIEW_MS, () => this.#tick());
    for (const resume of this.#awaitingReview.splice(0)) resume();
    this.#rediscover();
    this.#review();
  }

  /** A node that has dialled in counts only once a route has led to it, and a balancer may hide more nodes. */
  #rediscover(): void {
    const { nodes, basis } = this.#mesh.survey;
    const nowMs = this.#platform.clock.monotonicMs();
    const hasUnrouted = this.#present().some(({ name }) => !nodes.includes(name));
    if (nowMs < this.#rediscoverAtMs || !(basis === "guess" || (basis === "routes" && hasUnrouted))) return;
    this.#rediscoverAtMs = nowMs + REDISCOVER_MS;
    this.#mesh.rediscover();
  }

  #review(): void {
    if (this.#settled) return;
    const member = [...this.#mesh.peers.values()].find(({ profile }) => profile.clusterId !== "");
    if (member !== undefined) return void this.#join(member.profile.clusterId).catch(this.#fail);
    if (this.#phase === "proposing") return;

    const present = this.#present();
    // More nodes than expected can only mean that the cluster is larger.
    const size = Math.max(this.#mesh.expectedSize, present.length);
    const nowMs = this.#platform.clock.monotonicMs();
    const objection = this.#objection();
    this.#majoritySinceMs = objection === undefined ? (this.#majoritySinceMs ?? nowMs) : undefined;
    this.#dueSinceMs = objection === undefined ? this.#dueSinceMs : undefined;
    if (objection !== undefined) return this.#say(objection);
    const patient = nowMs < this.#majoritySinceMs! + PATIENCE_MS;
    this.#dueSinceMs = present.length === size || !patient ? (this.#dueSinceMs ?? nowMs) : undefined;
    if (this.#dueSinceMs === undefined)
      return this.#say(`Waiting up to ${PATIENCE_MS / 1000} s for the rest: ${whoIsHere(present, size)}`);

    const turn = present.findIndex(({ name }) => name === this.#mesh.self);
    if (nowMs < Math.max(this.#dueSinceMs + turn * TURN_MS, this.#notBeforeMs)) return;
    const quorum = this.#mesh.survey.basis === "guess" ? present.length : majorityOf(size);
    void this.#attempt(present, patient ? size : quorum, quorum).catch(this.#fail);
  }

  /** Why this node takes no part in forming a cluster with those that are here: the rest could be forming another. */
  #objection(): string | undefined {
    const { expectedSize: size, survey } = this.#mesh;
    const present = this.#present();
    const counted =
      survey.basis === "routes" ? present.filter(({ name }) => survey.nodes.includes(name)) : present;
    if (counted.length < majorityOf(size))
      return `Waiting to join or form a cluster: ${whoIsHere(counted, size)}, and forming one takes ${majorityOf(size)}`;
    const isAway = (name: string): boolean => name !== this.#mesh.self && !this.#mesh.peers.has(name);
    const seed = survey.basis === "guess" ? survey.nodes.find(isAway) : undefined;
    return (
      seed && `Waiting to join or form a cluster: ${seed}, to which this node's route leads, is not here`
    );
  }

  /** This node and the JetStream nodes that it sees, in order of name. */
  #present(): Charter["founders"] {
    return [{ name: this.#mesh.self, profile: this.#mesh.profile }, ...this.#mesh.peers.values()]
      .filter(({ name, profile }) => profile.jetstream || name === this.#mesh.self)
      .map(({ name, profile }) => ({ name, storeId: profile.storeId }))
      .sort((one, other) => (one.name < other.name ? -1 : 1));
  }

  async #attempt(present: Charter["founders"], promisesNeeded: number, quorum: number): Promise<void> {
    this.#phase = "proposing";
    const id = await this.#propose(present, promisesNeeded, quorum);
    if (this.#settled) return;
    if (id !== undefined) return this.#join(id);
    this.#phase = "waiting";
    this.#answerMs = Math.min(this.#answerMs * 2, ANSWER_MS_MAX);
    this.#holdOff(RETRY_MS_MAX * this.#platform.random.fraction());
  }

  /** Gives the cluster's id if its charter is chosen. */
  async #propose(
    present: Charter["founders"],
    promisesNeeded: number,
    quorum: number,
  ): Promise<string | undefined> {
    this.#roundSeen = Math.max(this.#roundSeen, this.#record.promisedRound) + 1;
    const ballot: Ballot = { round: this.#roundSeen, proposer: this.#mesh.self };
    const promises = await this.#askAll(present, { ballot });
    if (promises.length < promisesNeeded || this.#settled) return undefined;

    const id = this.#platform.random.bytes(CLUSTER_ID_BYTES).toString("hex");
    const charter = latestAccepted(promises) ?? { id, founders: present };
    const acceptors = await this.#askAll(present, { ballot, charter });
    if (acceptors.length < quorum || this.#settled) return undefined;

    // A founder that has not accepted joins as a newcomer, and with too many of those the catalog could never elect.
    const missing = charter.founders.filter(
      ({ name }) => !acceptors.some((reply) => reply.name === name && isFounder(charter, reply)),
    );
    if (charter.founders.length - missing.length >= majorityOf(charter.founders.length)) return charter.id;
    this.#say(`Waiting to finish forming the cluster: it was begun with the store of ${namesOf(missing)}`);
    return undefined;
  }

  /** Gives the replies that grant the request. It waits for every node, which is each founder's chance to accept. */
  async #askAll(nodes: Charter["founders"], request: Request): Promise<Reply[]> {
    const replies = await Promise.all(nodes.map(({ name }) => this.#ask(name, request)));
    for (const reply of replies) this.#roundSeen = Math.max(this.#roundSeen, reply?.promised?.round ?? 0);
    return replies.flatMap((reply) => (reply?.granted === true ? [reply] : []));
  }

  async #ask(name: string, request: Request): Promise<Reply | undefined> {
    if (name === this.#mesh.self) return this.#record.consider(request);
    const bytes = await this.#mesh.call(name, METHOD, toJson(request), "raft", this.#answerMs);
    try {
      return bytes === undefined ? undefined : fromJson(replySchema, bytes);
    } catch {
      return undefined;
    }
  }

  async #answer(request: Request): Promise<Reply> {
    // The proposer may have dialled in a moment before this node's own route reaches it.
    const objects = (): boolean => request.charter === undefined && this.#objection() !== undefined;
    if (objects() && !this.#settled) await this.#nextReview();
    // A node that is being added knows of a larger cluster than a wiped one does, and must not make up its majority.
    if (objects()) return this.#record.decline();
    const reply = await this.#record.consider(request).catch((error: unknown) => {
      this.#fail(error);
      throw error;
    });
    // The proposer is left to finish.
    if (reply.granted) this.#holdOff(this.#answerMs + TURN_MS * this.#platform.random.fraction());
    return reply;
  }

  #nextReview(): Promise<void> {
    return new Promise((resolve) => this.#awaitingReview.push(resolve));
  }

  #holdOff(delayMs: number): void {
    this.#notBeforeMs = Math.max(this.#notBeforeMs, this.#platform.clock.monotonicMs() + delayMs);
  }

  async #join(id: string): Promise<void> {
    this.#phase = "joining";
    const identity = await this.#record.join(id);
    if (identity === undefined || !this.#finish()) return;
    const { founders } = identity;
    this.#logger.info(
      founders.length > 0 ? `Formed the cluster ${id} of ${founders.join(", ")}` : `Joined the cluster ${id}`,
    );
    this.#mesh.announce({ clusterId: id });
    this.#resolve(identity);
  }

  readonly #fail = (error: unknown): void => {
    this.#finish();
    this.#reject(error);
  };

  /** False if it had finished already. */
  #finish(): boolean {
    if (this.#phase === "done") return false;
    this.#phase = "done";
    this.#timer.cancel();
    this.#unwatch();
    for (const resume of this.#awaitingReview.splice(0)) resume();
    this.#record.close();
    return true;
  }

  #say(line: string): void {
    const nowMs = this.#platform.clock.monotonicMs();
    if (line === this.#said.line && nowMs < this.#said.atMs + REMINDER_MS) return;
    this.#said = { line, atMs: nowMs };
    this.#logger.info(line);
  }
}

/** It may have been chosen, so no other may be proposed. */
function latestAccepted(promises: readonly Reply[]): Charter | undefined {
  let latest: Reply["accepted"];
  for (const { accepted } of promises)
    if (accepted !== undefined && isLater(accepted.ballot, latest?.ballot)) latest = accepted;
  return latest?.charter;
}

function whoIsHere(nodes: Charter["founders"], size: number): string {
  return `${nodes.length} of ${size} JetStream nodes are here (${namesOf(nodes)})`;
}

function namesOf(nodes: Charter["founders"]): string {
  return nodes.map(({ name }) => name).join(", ");
}

/** Ordered by round, and then by proposer. */
const ballotSchema = z.object({ round: z.int(), proposer: z.string() });
type Ballot = z.infer<typeof ballotSchema>;

/** A cluster that may come to be. A founder is a store and not only a name, which a wiped node keeps. */
const charterSchema = z.object({
  id: z.string().min(1),
  founders: z.array(z.object({ name: z.string(), storeId: z.string() })),
});
type Charter = z.infer<typeof charterSchema>;

/** Without a charter it asks for a promise, and with one for acceptance. */
const requestSchema = z.object({ ballot: ballotSchema, charter: charterSchema.optional() });
type Request = z.infer<typeof requestSchema>;

const acceptorSchema = z.object({
  promised: ballotSchema.optional(),
  accepted: z.object({ ballot: ballotSchema, charter: charterSchema }).optional(),
});

const replySchema = acceptorSchema.extend({
  granted: z.boolean(),
  name: z.string(),
  storeId: z.string(),
});
type Reply = z.infer<typeof replySchema>;

const stateSchema = acceptorSchema.extend({
  identity: z.object({ id: z.string().min(1), founders: z.array(z.string()).readonly() }).optional(),
});
export type FormationState = z.infer<typeof stateSchema>;

function readState(saved: unknown): FormationState {
  const state = stateSchema.safeParse(saved ?? {});
  if (!state.success)
    throw new Error("The store's record of its cluster cannot be read", { cause: state.error });
  return state.data;
}

function isLater(ballot: Ballot, other: Ballot | undefined): boolean {
  if (other === undefined) return true;
  return ballot.round === other.round ? ballot.proposer > other.proposer : ballot.round > other.round;
}

function isFounder({ founders }: Charter, node: { name: string; storeId: string }): boolean {
  return founders.some(({ name, storeId }) => name === node.name && storeId === node.storeId);
}

/** What this store has promised, accepted and joined: Paxos's acceptor. Nothing is told before it is durable. */
class Acceptor {
  readonly #self: { readonly name: string; readonly storeId: string };
  #state: FormationState;
  readonly #save: (state: FormationState) => Promise<void>;
  readonly #serial = new Serial();
  #closed = false;

  constructor(
    self: { readonly name: string; readonly storeId: string },
    state: FormationState,
    save: (state: FormationState) => Promise<void>,
  ) {
    this.#self = self;
    this.#state = state;
    this.#save = save;
  }

  get promisedRound(): number {
    return this.#state.promised?.round ?? 0;
  }

  consider({ ballot, charter }: Request): Promise<Reply> {
    return this.#serial.run(async () => {
      const { promised, accepted, identity } = this.#state;
      // A ballot is promised only once, so a proposer that forgot using it cannot use it again.
      const inTime =
        charter === undefined
          ? isLater(ballot, promised)
          : promised === undefined || !isLater(promised, ballot);
      const granted = inTime && identity === undefined && !this.#closed;
      if (granted)
        await this.#write({
          promised: ballot,
          accepted: charter === undefined ? accepted : { ballot, charter },
        });
      return { ...this.#self, granted, promised: this.#state.promised, accepted };
    });
  }

  decline(): Reply {
    const { promised, accepted } = this.#state;
    return { ...this.#self, granted: false, promised, accepted };
  }

  /** Gives undefined if it was closed first. */
  join(id: string): Promise<ClusterIdentity | undefined> {
    return this.#serial.run(async () => {
      if (this.#closed) return undefined;
      const charter = this.#state.accepted?.charter;
      const founded = charter?.id === id && isFounder(charter, this.#self);
      const identity = { id, founders: founded ? charter.founders.map(({ name }) => name) : [] };
      await this.#write({ identity });
      return identity;
    });
  }

  /** Nothing more is saved. */
  close(): void {
    this.#closed = true;
  }

  async #write(state: FormationState): Promise<void> {
    await this.#save(state);
    this.#state = state;
  }
}
