// Supplies a fetcher from an origin in another cluster. It opens a consumer there, follows its feed until that ends or
// the links change, and opens the next from the position that the taker then has in its log.
import type { Router } from "../../../../routing/router.js";
import { Refusal } from "../../../../support/refusal.js";
import { nanosecondsToMs } from "../../../../support/time.js";
import type { StreamLog } from "../../../leader/log.js";
import type { OriginConfig } from "../config.js";
import { type Demand, type FetchResponse, mirroringFailure } from "../wire.js";
import { INTERRUPTED, RemoteApi, Unreachable } from "./api.js";
import { type OpenedConsumer, probeFor, RemoteConsumer, type RemoteTaker } from "./consumer.js";
import { Feed, type FeedMemory } from "./feed.js";
import { type Basis, CREATION_UNKNOWN, ResumePoint } from "./resume-point.js";

const RETRY_MS_MIN = 20;
const RETRY_MS_MAX = 2000;
/** Each feed that is opened in vain has the origin send a window of messages, over a link that may be paid for. */
const REOPEN_MS_MAX = 30_000;
/** A message that the taker refuses may since have been deleted from the origin, so it is asked for again. */
const REFUSED_MS_MIN = 5000;
const REFUSED_MS_MAX = 600_000;
/** A feed is in doubt once it has been silent for so many of its heartbeats. */
const SILENT_HEARTBEATS = 2.5;
/** A refusal with this status or a higher one may pass by itself. */
const STATUS_TRANSIENT_MIN = 500;
const NOTHING_ARRIVES =
  "the origin answers, but nothing that its consumer sends arrives. The node that leads the origin may have no leaf link, " +
  "or the link's permissions may not carry the deliver subject";

export interface SupplierListener {
  /** There may be something to take. */
  wake(): void;
  /** Called once for each new reason why the origin is not being read. */
  onFailure(failure: Refusal): void;
}

interface SupplierSetup extends SupplierListener {
  readonly router: Router;
  readonly log: StreamLog;
  readonly memory: FeedMemory;
  readonly taker: RemoteTaker;
  readonly origin: OriginConfig;
  readonly onStop: () => void;
}

/** A feed, and what its messages have in common. */
interface Supply extends Required<Pick<FetchResponse, "originCreatedMs" | "givesUp" | "withholdsAcks">> {
  readonly feed: Feed;
  readonly consumer: OpenedConsumer;
}

export class RemoteSupplier {
  failure: Refusal | undefined;
  /** False once the origin is known to keep no consumer for this taker. */
  mayBeDurable = true;
  /** The origin has made this taker's consumer, or has refused to. */
  isAnswered = false;
  readonly #setup: SupplierSetup;
  readonly #api: RemoteApi;
  readonly #consumer: RemoteConsumer;
  #supply: Supply | undefined;
  /** Set while the fetcher waits, so that its position is the last word. */
  #demand: Demand | undefined;
  /** The messages that the fetcher was last given, and its position's turn before them. */
  #given: { readonly count: number; readonly turn: number } | undefined;
  #refusedSinceMs: number | undefined;
  #refusedMsMax = REFUSED_MS_MIN;
  /** No feed is opened before this, since the taker would refuse what it brings. */
  #reopenAtMs = 0;
  #basis: Basis | undefined;
  /** How many feeds in a row have ended with nothing to show. */
  #vainCount = 0;
  /** Why they do. Opening one more does not end it. */
  #obstacle: Refusal | undefined;
  #retryMs = RETRY_MS_MIN;

  constructor(setup: SupplierSetup) {
    const { router, log, taker, origin } = (this.#setup = setup);
    this.#api = new RemoteApi({
      router,
      clock: log.clock,
      random: log.random,
      prefix: origin.external?.api ?? "",
      isMirror: taker.isMirror,
      probe: probeFor(taker, origin),
      onUnanswered: (failure) => this.#report(failure),
    });
    this.#consumer = new RemoteConsumer(this.#api, log.random, taker, origin);
    this.#run().catch((error: unknown) => log.group.quarantine(error));
  }

  get heardAtMs(): number | undefined {
    return this.#supply?.feed.heardAtMs;
  }

  /** How many messages are still to be copied, if the taker's position has this turn. */
  lagAt(turn: number): number {
    const feed = this.#supply?.feed;
    return feed === undefined
      ? 0
      : feed.pendingCount + feed.messageCount - (turn - (this.#given?.turn ?? turn));
  }

  /** Whether all that the origin has is here, and some of it has yet to be stored. */
  isAboutToCatchUp(turn: number): boolean {
    return this.#supply?.feed.pendingCount === 0 && this.lagAt(turn) > 0;
  }

  /** The demand's position acknowledges what was given before. Undefined if there is nothing to say until `wake`. */
  take(demand: Demand): FetchResponse | undefined {
    const turn = demand.position?.turn ?? 0;
    const supply = this.#supply;
    if (supply !== undefined) this.#settle(supply.feed, turn);
    const messages = supply?.feed.peek(demand.messagesMax) ?? [];
    if (messages.length > 0) this.#given = { count: messages.length, turn };
    this.#demand = messages.length > 0 ? undefined : demand;
    if (supply === undefined || supply.feed.end !== undefined) this.#api.notify();
    if (supply === undefined) return undefined;
    const { feed, originCreatedMs, givesUp, withholdsAcks } = supply;
    const isCaughtUp = feed.end === undefined && feed.pendingCount === 0;
    if (messages.length === 0 && (demand.waits || !isCaughtUp)) return undefined;
    const backlog = { count: this.lagAt(turn) - messages.length, through: 0 };
    return { originCreatedMs, givesUp, withholdsAcks, backlog, messages };
  }

  stop(): void {
    this.#api.close();
    this.#supply?.feed.discard();
    this.#setup.onStop();
  }

  #settle(feed: Feed, turn: number): void {
    const { count, turn: turnBefore } = this.#given ?? { count: 0, turn };
    const storedCount = turn - turnBefore;
    this.#given = undefined;
    feed.settle(storedCount, storedCount < count);
    if (storedCount > 0) this.#refusedMsMax = REFUSED_MS_MIN;
    if (storedCount === 0 && count > 0) this.#onRefused(feed);
    else this.#refusedSinceMs = undefined;
    if (feed.end === undefined) this.#review(feed);
  }

  /** Refused messages are kept for a while, to be offered again, unless the node's other feeds need the memory. */
  #onRefused(feed: Feed): void {
    const nowMs = this.#setup.log.clock.monotonicMs();
    this.#refusedSinceMs ??= nowMs;
    if (nowMs - this.#refusedSinceMs <= this.#refusedMsMax) {
      if (!feed.crowdsOthers) return;
      this.#reopenAtMs = nowMs + Math.min(this.#refusedMsMax, REOPEN_MS_MAX);
    }
    this.#refusedMsMax = Math.min(2 * this.#refusedMsMax, REFUSED_MS_MAX);
    feed.discard();
  }

  async #run(): Promise<void> {
    const api = this.#api;
    while (!api.isClosed) {
      // A reload may have added an import that leads to the origin, which the fetcher then reads by itself.
      if (this.#demand !== undefined) this.#setup.wake();
      if (!api.begin()) {
        this.#report(this.#unreachable());
        await api.pause();
        this.#retryMs = RETRY_MS_MIN;
        continue;
      }
      // The last feed's messages are stored first.
      await api.until(() => this.#demand !== undefined && !this.#supply?.feed.messageCount);
      await api.pause(this.#reopenAtMs - this.#setup.log.clock.monotonicMs());
      if (api.isInterrupted || this.#demand === undefined) continue;
      const supply = await this.#open(this.#demand);
      if (supply === undefined || supply === INTERRUPTED) continue;
      if (supply instanceof Refusal) {
        this.#report(supply);
        await this.#backOff(RETRY_MS_MAX);
      } else await this.#follow(supply);
    }
  }

  /** Undefined if it is to be tried again at once. */
  async #open(demand: Demand): Promise<Supply | Refusal | undefined> {
    const { router, log, memory, origin } = this.#setup;
    const info = await this.#consumer.describeOrigin();
    if (info instanceof Refusal) return info;
    const point = new ResumePoint(demand, info, this.#basis);
    this.mayBeDurable ||= info?.retention !== "limits";
    const consumer = await this.#consumer.open(info, point);
    this.isAnswered ||= !(consumer instanceof Refusal) || consumer.status < STATUS_TRANSIENT_MIN;
    if (consumer instanceof Refusal) return consumer;
    // The consumer's answer does not say which stream of that name it belongs to.
    const infoAfter = info && demand.position && (await this.#consumer.describeOrigin());
    if (infoAfter instanceof Refusal) return infoAfter;
    if (this.#api.isInterrupted || (infoAfter && infoAfter.created !== info?.created)) return undefined;

    const isDurable = consumer.ackPolicy !== "none";
    this.mayBeDurable = isDurable;
    if (consumer.pendingCount === 0 && !point.endCheck()) this.#basis = "time";
    else this.#basis = !isDurable && point.overshoots(consumer.passed) ? "sequence" : undefined;
    if (this.#basis !== undefined) return undefined;

    const givesUp = isDurable && info?.retention !== "limits";
    const withholdsAcks = givesUp && demand.taker.isVolatile === true && info?.isVolatile !== true;
    const originCreatedMs = info === undefined ? CREATION_UNKNOWN : nanosecondsToMs(info.created);
    this.#supply?.feed.discard();
    const feed: Feed = new Feed({
      router,
      log,
      memory,
      originName: origin.name,
      consumer,
      point,
      mirroredThrough: demand.taker.mirroredThrough,
      withholdsAcks,
      onChange: () => this.#onFeedChanged(),
    });
    this.#supply = { feed, consumer, originCreatedMs, givesUp, withholdsAcks };
    this.#onFeedChanged();
    return this.#supply;
  }

  #onFeedChanged(): void {
    const feed = this.#supply?.feed;
    if (feed?.end !== undefined) this.#api.notify();
    else if (feed !== undefined) this.#review(feed);
    // A fetcher that has been refused is waiting to try again, and more messages are no reason to try sooner.
    if (this.#demand !== undefined) this.#setup.wake();
  }

  #review({ isProven, blockedPrefix }: Feed): void {
    if (isProven) this.#obstacle = undefined;
    if (blockedPrefix === undefined) this.failure = this.#obstacle;
    else
      this.#report(this.#fail(`the origin waits for answers on ${blockedPrefix}.>, which do not reach it`));
  }

  async #follow({ feed, consumer }: Supply): Promise<void> {
    const api = this.#api;
    const { clock } = this.#setup.log;
    const hasEnded = (): boolean => feed.end !== undefined;
    while (!hasEnded() && !api.isInterrupted) {
      const { heardAtMs } = feed;
      const isHeard = (): boolean => hasEnded() || feed.heardAtMs !== heardAtMs;
      await api.until(hasEnded, heardAtMs + SILENT_HEARTBEATS * consumer.heartbeatMs - clock.monotonicMs());
      // On a slow link the next message may still be on its way, and a new consumer's would only queue behind it.
      if (!isHeard()) await api.flush(isHeard);
      if (isHeard()) continue;
      if (!feed.isProven && !api.isInterrupted) this.#obstacle = this.#fail(NOTHING_ARRIVES);
      feed.finish("lost");
    }
    feed.finish("lost");
    if (feed.isProven || api.isInterrupted) {
      this.#vainCount = 0;
      this.#retryMs = RETRY_MS_MIN;
    }
    if (feed.end === "diverged") {
      this.#basis = "time";
      return;
    }
    if (feed.end instanceof Refusal) this.#obstacle = feed.end;
    else if (feed.end === "missed" && !feed.isProven && ++this.#vainCount > 1)
      this.#obstacle = this.#dropped();
    if (this.#obstacle !== undefined) this.#report(this.#obstacle);
    await this.#backOff(this.#obstacle === undefined ? RETRY_MS_MAX : REOPEN_MS_MAX);
  }

  async #backOff(waitMsMax: number): Promise<void> {
    const waitMs = Math.min(this.#retryMs, waitMsMax);
    this.#retryMs = 2 * waitMs;
    await this.#api.pause(waitMs);
  }

  #report(failure: Refusal): void {
    if (failure.description !== this.failure?.description) this.#setup.onFailure(failure);
    this.failure = failure;
  }

  #unreachable(): Refusal {
    const { name, external } = this.#setup.origin;
    return new Unreachable(
      this.#setup.taker.isMirror,
      `no service import or leaf link leads to ${name} under ${external?.api}: its link is down, or the prefix is wrong`,
    );
  }

  #dropped(): Refusal {
    const sequence = this.#demand?.position?.sequence;
    const which = sequence === undefined ? "first message" : `next message after sequence ${sequence}`;
    return this.#fail(
      `the origin's ${which} is sent but does not arrive. A link drops a message that is larger than the ` +
        "max_payload of a nats-server on the way: raise that, or delete the message from the origin",
    );
  }

  #fail(cause: string): Refusal {
    return mirroringFailure(this.#setup.taker.isMirror, cause);
  }
}
