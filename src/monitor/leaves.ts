import type { LeafLinkReport, LeafRemoteReport, LeafReports } from "../protocols/leaf/report.js";
import { Traffic } from "../routing/clients.js";

/** Of links since the start. "In" is from the other server. */
export class LeafTally extends Traffic {
  links = 0;
  pendingBytes = 0;
  droppedMessages = 0;
  slowLinks = 0;
  staleLinks = 0;

  include(other: LeafTally): void {
    this.add(other);
    this.links += other.links;
    this.pendingBytes += other.pendingBytes;
    this.droppedMessages += other.droppedMessages;
    this.slowLinks += other.slowLinks;
    this.staleLinks += other.staleLinks;
  }
}

/** A server's leaf links. It keeps the counts of those that have ended, so that no counter falls with a link. */
export class LeafObservation {
  static readonly #none = new LeafObservation(undefined);
  static readonly #known = new WeakMap<LeafReports, LeafObservation>();
  readonly #reports: LeafReports | undefined;
  /** A link is reported to have ended a turn after it is no longer listed, and it has to be counted meanwhile. */
  readonly #present: Set<LeafLinkReport>;
  /** By account. */
  readonly #past = new Map<string, LeafTally>();

  private constructor(reports: LeafReports | undefined) {
    this.#reports = reports;
    this.#present = new Set(this.links());
    this.watch((link, isUp) => {
      if (isUp) return void this.#present.add(link);
      this.#present.delete(link);
      const tally = addTraffic(this.#past, link);
      const { reason } = link.stats;
      if (reason?.startsWith("Slow Consumer") === true) tally.slowLinks++;
      if (reason === "Stale Connection") tally.staleLinks++;
    });
  }

  /** The same reports always give the same observation. */
  static of(reports: LeafReports | undefined): LeafObservation {
    if (reports === undefined) return this.#none;
    if (!this.#known.has(reports)) this.#known.set(reports, new LeafObservation(reports));
    return this.#known.get(reports)!;
  }

  /** Those that are up, of one account or of all. */
  links(account?: string): LeafLinkReport[] {
    return within(this.#reports?.links() ?? [], account);
  }

  remotes(account?: string): LeafRemoteReport[] {
    return within(this.#reports?.remotes() ?? [], account);
  }

  watch(watcher: (link: LeafLinkReport, isUp: boolean) => void): () => void {
    return this.#reports?.watch(watcher) ?? (() => {});
  }

  /** For each account that has had a link. */
  tallies(): Map<string, LeafTally> {
    const tallies = new Map<string, LeafTally>();
    for (const [account, past] of this.#past) tallies.set(account, Object.assign(new LeafTally(), past));
    for (const link of this.#present) {
      const tally = addTraffic(tallies, link);
      tally.links++;
      tally.pendingBytes += link.pendingBytes;
    }
    return tallies;
  }

  total(): LeafTally {
    const total = new LeafTally();
    for (const tally of this.tallies().values()) total.include(tally);
    return total;
  }
}

/** A remote has no name of its own. Its first URL serves, since every node of a cluster has the same one. */
export function remoteName({ urls }: LeafRemoteReport): string {
  return urls[0]!;
}

function within<Report extends { account: string }>(all: Report[], wanted: string | undefined): Report[] {
  return wanted === undefined ? all : all.filter(({ account }) => account === wanted);
}

function addTraffic(tallies: Map<string, LeafTally>, link: LeafLinkReport): LeafTally {
  let tally = tallies.get(link.account);
  if (tally === undefined) tallies.set(link.account, (tally = new LeafTally()));
  tally.add(link.stats);
  tally.droppedMessages += link.droppedMessages;
  return tally;
}
