// Takes errands to the node that leads a stream or the catalog, and runs those that other nodes bring.
import { CATALOG_GROUP } from "../../node/definition.js";
import type { Cluster } from "../../node/peers/cluster.js";
import type { Clock } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import { FileAccessError } from "../../store/errors.js";
import { andThen, type MaybePromise } from "../../support/maybe.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { Directory } from "../directory.js";
import { UNREADABLE } from "../machine/refusals.js";
import type { ApiContext } from "./endpoint.js";
import { type Errand, NOT_LEADER } from "./errand.js";
import { describeFailure, INTERNAL_ERROR, STREAM_NOT_FOUND } from "./errors.js";

/** Long enough for an election, and short enough that a client hears before its own timeout. */
export const LEADER_WAIT_MS = 2000;
/** A stream may be deleted or made anew while a request waits, and no change of leader tells of that. */
const LOOK_AGAIN_MS = 100;
const ANSWER_WAIT_MS = 10_000;
const METHOD = "jetstream.errand";

interface Order {
  readonly errand: string;
  readonly account: string;
  readonly input: unknown;
}

type Outcome<Output> = { readonly output: Output } | { readonly refusal: Pick<Refusal, keyof Refusal> };

export interface LeadersOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly directory: Directory;
  /** Every errand that another node may bring. */
  readonly errands: readonly Errand<unknown, unknown>[];
  readonly contextOf: (account: string) => ApiContext;
}

export class Leaders {
  readonly #options: LeadersOptions;
  readonly #cluster: Cluster | undefined;
  /** What ends each wait for a leader. */
  readonly #waits = new Set<() => void>();
  #closed = false;

  constructor(options: LeadersOptions) {
    this.#options = options;
    this.#cluster = options.directory.cluster;
    this.#cluster?.mesh.serve(METHOD, (_, request) => this.#serve(decodeJson<Order>(request)));
  }

  get leadsCatalog(): boolean {
    return !this.#cluster || this.#cluster.leaderOf(CATALOG_GROUP) === this.#cluster.mesh.self;
  }

  syncCatalog(): MaybePromise<boolean> {
    return this.#cluster?.syncCatalog(LEADER_WAIT_MS) ?? true;
  }

  close(): void {
    this.#closed = true;
    for (const end of this.#waits) end();
  }

  /** Runs the errand on the group's leader, waiting briefly if it has none. */
  ask<Input, Output>(
    context: ApiContext,
    group: number,
    errand: Errand<Input, Output>,
    input: Input,
  ): MaybePromise<Output | Refusal> {
    return this.#pursue(context, () => group, errand, input);
  }

  /** The same by name. Gives `STREAM_NOT_FOUND` only on the word of the catalog's leader. */
  askStream<Input, Output>(
    context: ApiContext,
    name: string,
    errand: Errand<Input, Output>,
    input: Input,
  ): MaybePromise<Output | Refusal> {
    const locate = (): number | undefined => context.directory.definitions(context.account).get(name)?.id;
    return andThen(locate() !== undefined || this.syncCatalog(), (known) =>
      known ? this.#pursue(context, locate, errand, input) : UNAVAILABLE,
    );
  }

  /** One attempt, on the node named. */
  askNode<Input, Output>(
    context: ApiContext,
    node: string,
    errand: Errand<Input, Output>,
    input: Input,
    timeoutMs = errand.isPaced ? Infinity : ANSWER_WAIT_MS,
  ): MaybePromise<Output | Refusal> {
    const cluster = this.#cluster;
    if (!cluster || node === cluster.mesh.self) return errand.run(context, input);
    return this.#call(cluster, node, { errand: errand.name, account: context.account, input }, timeoutMs);
  }

  /** Undefined while the group has none. */
  leaderOf(context: ApiContext, group: number): string | undefined {
    return this.#cluster ? this.#cluster.leaderOf(group) : context.serverName;
  }

  #pursue<Input, Output>(
    context: ApiContext,
    locate: () => number | undefined,
    errand: Errand<Input, Output>,
    input: Input,
  ): MaybePromise<Output | Refusal> {
    const { clock } = this.#options;
    const deadlineMs = clock.monotonicMs() + LEADER_WAIT_MS;
    const attempt = (): MaybePromise<Output | Refusal> => {
      const group = locate();
      if (group === undefined) return STREAM_NOT_FOUND;
      const leader = this.leaderOf(context, group);
      const asked = leader === undefined ? NOT_LEADER : this.askNode(context, leader, errand, input);
      return andThen<Output | Refusal, Output | Refusal>(asked, (outcome) => {
        if (outcome !== NOT_LEADER && !(errand.effect === "read" && outcome === UNAVAILABLE)) return outcome;
        if (this.#closed || clock.monotonicMs() >= deadlineMs) return UNAVAILABLE;
        return this.leaderOf(context, group) === leader ? this.#nextLeader(group).then(attempt) : attempt();
      });
    };
    return attempt();
  }

  #nextLeader(group: number): Promise<void> {
    return new Promise((resolve) => {
      const end = (): void => {
        timer.cancel();
        stopWatching?.();
        this.#waits.delete(end);
        resolve();
      };
      const timer = this.#options.clock.after(LOOK_AGAIN_MS, end);
      const stopWatching = this.#cluster?.watchLeaders((changed) => {
        if (changed === group) end();
      });
      this.#waits.add(end);
    });
  }

  async #call<Output>(
    { mesh }: Cluster,
    node: string,
    order: Order,
    timeoutMs: number,
  ): Promise<Output | Refusal> {
    await this.#behindRoutedTraffic();
    if (!mesh.peers.has(node)) return NOT_LEADER;
    const answer = await mesh.call(node, METHOD, encodeJson(order), "core", timeoutMs);
    if (!answer) return UNAVAILABLE;
    const outcome = decodeJson<Outcome<Output>>(answer);
    if ("output" in outcome) return outcome.output;
    const { status, code, description } = outcome.refusal;
    const known = [NOT_LEADER, UNAVAILABLE].find((refusal) => refusal.code === code);
    return known?.description === description ? known : new Refusal(status, code, description);
  }

  async #serve(order: Order): Promise<Buffer> {
    const output = await this.#run(order);
    await this.#behindRoutedTraffic();
    return encodeJson(output instanceof Refusal ? { refusal: output } : { output });
  }

  async #run({ errand: name, account, input }: Order): Promise<unknown> {
    const { errands, contextOf, logger } = this.#options;
    const errand = errands.find((each) => each.name === name);
    if (!errand || this.#closed) return NOT_LEADER;
    try {
      return await errand.run(contextOf(account), input);
    } catch (error) {
      if (error instanceof FileAccessError) return UNREADABLE;
      logger.error(`A request from another node failed: ${describeFailure(error)}`);
      return INTERNAL_ERROR;
    }
  }

  /**
   * Messages and interest leave in batches. A request must not overtake its client's publishes, nor an answer
   * the subscriptions of what it created.
   */
  #behindRoutedTraffic(): Promise<void> {
    return new Promise((resolve) => this.#options.clock.defer(resolve));
  }
}
