// What one account tells its links that it subscribes to. There is one table for all of them, since a table for each
// would make a hub's memory grow with the square of its leaves.
import type { Account } from "../../routing/account.js";
import { isOwnLeaf } from "../../routing/leaves.js";
import type { LeafEnd } from "../../routing/message.js";
import { type AccountPolicy, staysOnSite } from "./policy.js";

/** Each server subscribes to a subject of its own under this prefix, and knows of a loop if that comes back to it. */
export const LOOP_PREFIX = "$LDS.";
/** nats-server reads no more than nine digits. */
const WEIGHT_MAX = 999_999_999;
/** The name of an MQTT shared subscription is its queue, and may have blanks, which a control line cannot. */
const SHARE_PREFIX = "$share/";

/** A link, as one that is told of interest. */
export interface InterestListener {
  readonly end: LeafEnd;
  /** It is told nothing of what other links subscribe to. */
  readonly isIsolated: boolean;
  wants(filter: string, queue: string): boolean;
  tell(line: Buffer): void;
}

/** Who has the subscriptions: this node, the cluster's other nodes, or the other end of a link of any node. */
type Holder = "node" | "peers" | LeafEnd;

/** The weights of one filter and queue, by who has them. */
class Weights {
  node = 0;
  peers = 0;
  /** Of the leaves that are linked to this node. */
  ownLeaves = 0;
  /** Of those, of other nodes' leaves, and of hubs. */
  links = 0;
  byCluster: Map<string, number> | undefined = undefined;

  /** Loops have to be found whatever links are otherwise told. */
  readonly #findsLoops: boolean;

  constructor(
    readonly filter: string,
    readonly queue: string,
  ) {
    this.#findsLoops = filter.startsWith(LOOP_PREFIX);
  }

  get isEmpty(): boolean {
    return this.node + this.peers + this.links === 0;
  }

  add(holder: Holder, change: number): void {
    if (typeof holder === "string") return void (this[holder] += change);
    this.links += change;
    if (isOwnLeaf(holder)) this.ownLeaves += change;
    const weight = (this.byCluster?.get(holder.cluster) ?? 0) + change;
    if (weight === 0) this.byCluster?.delete(holder.cluster);
    else (this.byCluster ??= new Map()).set(holder.cluster, weight);
  }

  /** A hub hears of this node alone, since each of the others has a link of its own. Nobody hears of itself. */
  seenBy({ end, isIsolated }: InterestListener): number {
    const own = this.node + (end.isHub ? 0 : this.peers);
    if (!this.#findsLoops && isIsolated) return own;
    if (!this.#findsLoops && end.isHub) return own + this.ownLeaves;
    return own + this.links - (this.byCluster?.get(end.cluster) ?? 0);
  }
}

export interface InterestOptions {
  readonly account: Account;
  readonly loopSubject: string;
  readonly policy: AccountPolicy;
  /** The filters and queues that no subscription stands for. It is asked again after each reload. */
  readonly implied: () => (readonly [filter: string, queue: string])[];
}

export class AccountInterest {
  readonly #options: InterestOptions;
  readonly #listeners = new Set<InterestListener>();
  readonly #weights = new Map<string, Weights>();
  readonly #stops: (() => void)[];
  #implied: (readonly [filter: string, queue: string])[] = [];

  constructor(options: InterestOptions) {
    const { account, loopSubject } = options;
    this.#options = options;
    this.#change(loopSubject, "", "node", +1);
    this.#reviewImplied();
    this.#stops = [
      account.router.observe(({ subject, queue, endpoint, shared }, change) => {
        if (endpoint !== undefined || shared === true) this.#change(subject, queue, "node", change);
      }),
      account.router.observeRemote(({ subject, queue, leaf }, change) =>
        this.#change(subject, queue, leaf ?? "peers", change),
      ),
      account.watchSettings(() => this.#reviewImplied()),
    ];
  }

  /** Tells it all that there is, and then each change. */
  add(listener: InterestListener): void {
    this.#listeners.add(listener);
    for (const weights of this.#weights.values()) {
      const weight = weights.seenBy(listener);
      if (weight > 0 && listener.wants(weights.filter, weights.queue))
        listener.tell(interestLine(weights, weight));
    }
  }

  remove(listener: InterestListener): void {
    this.#listeners.delete(listener);
  }

  close(): void {
    for (const stop of this.#stops) stop();
  }

  /** The new ones come first, so that no link is told of a gap in one that stays. */
  #reviewImplied(): void {
    const before = this.#implied;
    this.#implied = this.#options.implied();
    for (const [filter, queue] of this.#implied) this.#change(filter, queue, "node", +1);
    for (const [filter, queue] of before) this.#change(filter, queue, "node", -1);
  }

  #change(filter: string, queue: string, holder: Holder, change: number): void {
    if (change === 0 || staysOnSite(filter, this.#options.policy)) return;
    const key = queue === "" ? filter : `${filter} ${queue}`;
    let weights = this.#weights.get(key);
    if (weights === undefined) this.#weights.set(key, (weights = new Weights(filter, queue)));
    const isKnownToAll = queue === "" && weights.node > 0 && (holder !== "node" || weights.node + change > 0);
    const listeners = isKnownToAll ? [] : [...this.#listeners];
    const before = listeners.map((listener) => weights.seenBy(listener));
    weights.add(holder, change);
    if (weights.isEmpty) this.#weights.delete(key);

    let line: Buffer | undefined;
    let lineWeight = -1;
    for (const [at, listener] of listeners.entries()) {
      const weight = weights.seenBy(listener);
      const isNews = queue === "" ? (weight === 0) !== (before[at] === 0) : weight !== before[at];
      if (!isNews || !listener.wants(filter, queue)) continue;
      if (line === undefined || weight !== lineWeight) line = interestLine(weights, (lineWeight = weight));
      listener.tell(line);
    }
  }
}

function interestLine({ filter, queue }: Weights, weight: number): Buffer {
  const group =
    queue === "" ? "" : ` ${queueOnWire(queue)}${weight > 0 ? ` ${Math.min(weight, WEIGHT_MAX)}` : ""}`;
  return Buffer.from(`${weight > 0 ? "LS+" : "LS-"} ${filter}${group}\r\n`);
}

export function queueOnWire(queue: string): string {
  return queue.startsWith(SHARE_PREFIX)
    ? queue.replaceAll(/[% \t\r\n]/g, (each) => encodeURIComponent(each))
    : queue;
}

export function queueFromWire(name: string): string {
  return name.startsWith(SHARE_PREFIX)
    ? name.replaceAll(/%(?:25|20|09|0D|0A)/g, (each) => decodeURIComponent(each))
    : name;
}
