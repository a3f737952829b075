// Takes messages from a group's outbox to the streams that capture their subjects, on whichever node.
//
// A stream stores each position of a source once, so sending again is safe as long as it goes to the same stream.
// But subjects can pass to another stream between two attempts. So a sender that wants exactly once records the
// address that `locate` gives in its own log before it sends, and keeps to that address, through restarts too,
// until a receipt says `moved`. By then the old stream has told how far it got, and will never store more.
//
// All of that fails if a sender loses its newest history and uses a position again. So before a leader first sends
// to a stream, it asks how far the stream has got. An answer above the sender's own last position is an error and
// never a repeat, and the outbox carries on as a new incarnation, of which the stream has nothing.
import { createHash } from "node:crypto";
import type { StreamDefinition } from "./definition.js";
import type { Directory } from "./directory.js";
import type { Clock } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import { subjectMatches } from "../subject/syntax.js";
import type { Content } from "../support/headers.js";
import { type Refusal, UNAVAILABLE } from "../support/refusal.js";
import { encodeJson } from "../support/stored-json.js";
import type { StreamClaims } from "./api/stream-claims.js";
import {
  type Address,
  decodeReceipt,
  decodeRun,
  encodeRun,
  type Receipt,
  type Roster,
  type Run,
} from "./courier-wire.js";
import { rewritten } from "./features/transforms/config.js";
import type { StreamLog } from "./leader/log.js";
import type { Stream } from "./leader/stream.js";
import { OUTDATED, type Parcel, type ReceiveCommand } from "./machine/outbox.js";
import type { Source } from "./machine/state.js";

export type { Address, Receipt, Roster };

export const RUN_PARCELS_MAX = 1024;
/** A run ends with the parcel that takes it to this. */
export const RUN_BYTES = 1024 * 1024;
/** A sender may number its own incarnations up to this. Those that follow an error are above it. */
export const INCARNATION_MAX = 2 ** 48;

const METHOD = "jetstream.carry";
const LEADER_WAIT_MS = 2000;
const ANSWER_WAIT_MS = 10_000;
/** A source that is gone is remembered this long after its last message, since a repeat may be on its way. */
const LINGER_MS = 10 * 60_000;
const UNKNOWN: Receipt = { outcome: "unknown", through: 0 };

/** What one leader knows of a sender's outboxes. */
export interface SenderHistory {
  /** As it begins a line of the log. */
  readonly name: string;
  /** The sender's last position before this leader sent anything. */
  readonly lastPosition: number;
  /** By stream and part, the incarnation to send as. The courier fills it. */
  readonly sources: Map<string, Source>;
  stillLeads(): boolean | Promise<boolean>;
}

export interface Consignment {
  readonly account: string;
  readonly source: Source;
  readonly history: SenderHistory;
  /** In order, from the oldest that the sender still wants stored. There is at least one. */
  readonly parcels: readonly Parcel[];
  /** Where the first parcel goes. The default is whichever stream captures it now. */
  readonly address?: Address;
  /** Lets the stream forget the group's other outboxes. It is read when the source is new to the stream. */
  readonly roster?: Roster;
}

export interface CourierOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly directory: Directory;
  readonly claims: StreamClaims;
}

export class Courier {
  /**
   * To be awaited before a client is told that a stream has been made or changed. A sender that acknowledges
   * messages for streams sets it, so that it judges the client's next publish by what the client has been told.
   */
  announce: (definition: StreamDefinition) => Promise<void> = () => Promise.resolve();
  readonly #options: CourierOptions;
  readonly #watchers = new Set<(group: number) => void>();
  readonly #stopWatching: (() => void) | undefined;

  constructor(options: CourierOptions) {
    const { cluster } = options.directory;
    this.#options = options;
    this.#stopWatching = cluster?.watchLeaders((group) => this.onChanged(group));
    cluster?.mesh.serve(METHOD, async (_, request) => encodeJson(await this.#receive(decodeRun(request))));
  }

  close(): void {
    this.#stopWatching?.();
    this.#watchers.clear();
  }

  /** Calls back when a stream's definition or leader may have changed, until the returned function is called. */
  watch(callback: (group: number) => void): () => void {
    this.#watchers.add(callback);
    return () => this.#watchers.delete(callback);
  }

  /** Watchers hear of it later, since the catalog or a group is in the middle of a step. */
  onChanged(group: number): void {
    if (this.#watchers.size === 0) return;
    this.#options.clock.defer(() => {
      for (const watcher of this.#watchers) watcher(group);
    });
  }

  /** The stream that captures the subject, as far as this node's copy of the catalog has got. */
  locate(account: string, subject: string): Address | undefined {
    const { claims, directory } = this.#options;
    for (const name of claims.capturing(account, subject)) {
      const definition = directory.definitions(account).get(name);
      if (definition && captures(definition, subject))
        return { id: definition.id, name, version: definition.version };
    }
    return undefined;
  }

  /**
   * Sends one run: the first parcel, and those straight after it that go to the same stream. A source has one
   * call under way at a time. What the outcome says of the first parcel above `through`:
   *
   * - `stored`: it was not in this run, so call again.
   * - `no_stream`: no stream captures it.
   * - `refused`: the stream would not take it now.
   * - `unknown`: it may be stored. Send it to the same address again.
   * - `moved`: the stream has changed or gone, and does not have it. Locate it again.
   */
  async carry(consignment: Consignment): Promise<Receipt> {
    const { account, parcels, roster } = consignment;
    const address = consignment.address ?? this.locate(account, parcels[0]!.subject);
    if (address === undefined) return { outcome: "no_stream", through: 0 };
    if (!(await this.#catchUpWith(account, address))) return UNKNOWN;
    const definition = this.#definitionOf(account, address);
    if (definition === undefined) return { outcome: "moved", through: 0 };
    const source = await this.#incarnationFor(address, consignment);
    if (source === undefined) return UNKNOWN;

    const receipt = await this.#send({ source, address, roster, parcels: leadingRun(definition, parcels) });
    if (receipt.outcome !== "moved") return receipt;
    // Or else the sender would be given the same address again.
    await this.#catchUpWith(account, { ...address, version: address.version + 1 });
    const isBehind = this.#definitionOf(account, address)?.version === address.version;
    return isBehind ? { ...receipt, outcome: "unknown" } : receipt;
  }

  /** An incarnation is named after the position at which the last one stopped, so every leader finds the same. */
  async #incarnationFor(
    address: Address,
    { source: first, history }: Consignment,
  ): Promise<Source | undefined> {
    const key = `${address.id}/${first.part}`;
    const known = history.sources.get(key);
    if (known !== undefined) return known;
    let source = first;
    let through = await this.#askHowFar(source, address);
    while (through !== undefined && through > 0) {
      const next = successorOf(source, through);
      const nextThrough = await this.#askHowFar(next, address);
      if (nextThrough === 0 && through <= history.lastPosition) break;
      if (nextThrough === 0) {
        // A later leader's messages would look the same.
        if (!(await history.stillLeads())) return undefined;
        this.#options.logger.error(
          `${history.name} have lost their newest history: stream '${address.name}' has had position ${through} ` +
            `from them, and their last is ${history.lastPosition}. What waits is sent as new, so some may be stored twice`,
        );
      }
      [source, through] = [next, nextThrough];
    }
    if (through === undefined) return undefined;
    history.sources.set(key, source);
    return source;
  }

  async #askHowFar(source: Source, address: Address): Promise<number | undefined> {
    const { outcome, through } = await this.#send({ source, address, roster: undefined, parcels: [] });
    return outcome === "unknown" ? undefined : through;
  }

  #definitionOf(account: string, { id, name }: Address): StreamDefinition | undefined {
    const definition = this.#options.directory.definitions(account).get(name);
    return definition?.id === id ? definition : undefined;
  }

  /** Whether this node's catalog is as new as the address, which an earlier leader of the sender may have found. */
  async #catchUpWith(account: string, address: Address): Promise<boolean> {
    const { directory } = this.#options;
    const version = this.#definitionOf(account, address)?.version ?? 0;
    if (version >= address.version || directory.isDeleted(address.id)) return true;
    return directory.cluster?.syncCatalog(LEADER_WAIT_MS) ?? true;
  }

  async #send(run: Run): Promise<Receipt> {
    const { cluster } = this.#options.directory;
    const leader = cluster?.leaderOf(run.address.id);
    if (!cluster || leader === cluster.mesh.self) return this.#receive(run);
    if (leader === undefined) return UNKNOWN;
    const answer = await cluster.mesh.call(leader, METHOD, encodeRun(run), "core", ANSWER_WAIT_MS);
    return answer ? decodeReceipt(answer) : UNKNOWN;
  }

  async #receive(run: Run): Promise<Receipt> {
    const stream = await this.#options.directory.whenServed(run.address, LEADER_WAIT_MS);
    if (stream === undefined) return UNKNOWN;
    if (stream.log.state.sources.through(run.source) === 0) this.#forgetDeparted(stream, run);
    const { through, refusal } = await storeFromOutbox(
      stream.log,
      run.source,
      run.address.version,
      run.parcels,
    );
    const stored = { through, ...(stream.log.isVolatile && { isVolatile: true }) };
    if (refusal === undefined) return { outcome: "stored", ...stored };
    if (refusal === UNAVAILABLE) return { outcome: "unknown", ...stored };
    return refusal === OUTDATED
      ? { outcome: "moved", ...stored }
      : { outcome: "refused", ...stored, refusal };
  }

  /** Only a new source makes the stream's table grow, so that is when it is weeded. */
  #forgetDeparted(stream: Stream, { source, roster }: Run): void {
    const { clock, directory } = this.#options;
    const living = new Set(roster?.living);
    const isGone = ({ group, part }: Source): boolean =>
      directory.isDeleted(group) ||
      (group === source.group && part <= (roster?.last ?? -1) && !living.has(part));
    const beforeMs = clock.nowMs() - LINGER_MS;
    const departed = [...stream.log.state.sources.all()].filter(
      (mark) => mark.storedMs < beforeMs && isGone(mark),
    );
    if (departed.length > 0)
      stream.log.send({
        kind: "forgetSources",
        sources: departed.map(({ group, part }) => ({ group, part })),
      });
  }
}

function successorOf({ group, part }: Source, through: number): Source {
  const digest = createHash("sha256").update(`${part}/${through}`).digest();
  return { group, part: INCARNATION_MAX + 1 + digest.readUIntLE(0, 6) };
}

function captures({ config }: StreamDefinition, subject: string): boolean {
  return config.subjects.some((filter) => subjectMatches(filter, subject));
}

function leadingRun(definition: StreamDefinition, parcels: readonly Parcel[]): Parcel[] {
  const run: Parcel[] = [];
  let bytes = 0;
  for (const parcel of parcels) {
    if (run.length === RUN_PARCELS_MAX || bytes >= RUN_BYTES) break;
    if (parcel.subject !== parcels[0]!.subject && !captures(definition, parcel.subject)) break;
    run.push(parcel);
    bytes += parcel.subject.length + parcel.end - parcel.start;
  }
  return run;
}

/**
 * Stores, in order, the messages that the stream does not have yet, and stops at the first that it refuses. Gives the
 * highest position of the source that is stored, now or earlier.
 */
export async function storeFromOutbox(
  log: StreamLog,
  source: Source,
  version: number,
  messages: readonly Parcel[],
): Promise<{ through: number; refusal: Refusal | undefined }> {
  const { sources, config } = log.state;
  const known = sources.through(source);
  const fresh = messages.filter(({ position }) => position > known);
  const commands = fresh.map((message, at): ReceiveCommand<Content> => ({
    kind: "receive",
    source,
    version,
    after: fresh[at - 1]?.position ?? 0,
    position: message.position,
    isPromised: message.isPromised === true,
    message: rewritten(config.subject_transform, message, log.random),
  }));
  // An old version is answered without the log, so that a full disk cannot keep a sender from moving on.
  const refusal = version < log.state.version ? OUTDATED : await log.sendEach(commands);
  const through = sources.through(source);
  // The sender gives up what the answer covers, so a stream that acks before the sync waits for it here.
  return (await log.synced()) ? { through, refusal } : { through: 0, refusal: UNAVAILABLE };
}
