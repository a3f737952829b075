// What one node asks of another about sessions, apart from a gateway's requests. An earlier release serves none of
// it, which counts as no answer.
import type { Cluster } from "../../../node/peers/cluster.js";
import type { Clock } from "../../../platform/clock.js";
import type { StreamDefinition } from "../../../streams/definition.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import type { Carrier } from "./carrier.js";
import type { SessionsLeader } from "./leader.js";
import type { Evict } from "./machine/commands.js";
import { Waits } from "./waits.js";

const METHOD = "sessions.call";
/** A barrier holds up a device, so it does not wait for a node that has stopped answering. */
const BARRIER_MS_MAX = 1000;
const CALL_MS_MAX = 3000;

type Call = { readonly group: number } & (
  | { readonly kind: "ping" }
  | { readonly kind: "hasEnded"; readonly token: number }
  | { readonly kind: "flush"; readonly toStreams: boolean }
  | { readonly kind: "takeUp"; readonly id: number; readonly version: number }
  | { readonly kind: "evict"; readonly command: Evict }
);

export interface Led {
  readonly leader: SessionsLeader;
  readonly carrier: Carrier;
}

export interface SessionCallsSetup {
  readonly clock: Clock;
  readonly cluster: Cluster | undefined;
  readonly led: ReadonlyMap<number, Led>;
  /** Of this node's gateway to the group, if it has one. */
  readonly tokenOf: (group: number) => number | undefined;
}

/** Those who wait for a barrier while one is under way share the next. */
interface NextBarrier {
  toStreams: boolean;
  readonly waiters: (() => void)[];
}

export class SessionCalls {
  readonly #self: string;
  readonly #waits: Waits;
  readonly #barriers = new Map<number, NextBarrier>();

  constructor(private readonly setup: SessionCallsSetup) {
    this.#self = setup.cluster?.mesh.self ?? "";
    this.#waits = new Waits(setup.clock);
    setup.cluster?.mesh.serve(METHOD, async (_, request) => {
      const call = decodeJson<Call>(request);
      return Buffer.of(Number(await this.#call(this.#self, call)));
    });
  }

  close(): void {
    this.#waits.close();
  }

  leaderOf(group: number): string | undefined {
    const { cluster, led } = this.setup;
    if (cluster !== undefined) return cluster.leaderOf(group);
    return led.has(group) ? this.#self : undefined;
  }

  hasEnded(node: string, group: number, token: number): Promise<boolean> {
    return this.#call(node, { kind: "hasEnded", group, token });
  }

  takeUp(group: number, { id, version }: StreamDefinition): Promise<boolean> {
    return this.#call(this.leaderOf(group), { kind: "takeUp", group, id, version });
  }

  evict(group: number, command: Evict): Promise<boolean> {
    return this.#call(this.leaderOf(group), { kind: "evict", group, command });
  }

  /** As `OrderContext.barrier`. */
  barrier(group: number, toStreams: boolean): Promise<void> {
    const known = this.#barriers.get(group);
    const next = known ?? { toStreams, waiters: [] };
    next.toStreams ||= toStreams;
    const passed = new Promise<void>((resolve) => next.waiters.push(resolve));
    if (known === undefined) void this.#passBarriers(group, next);
    return passed;
  }

  async #passBarriers(group: number, next: NextBarrier): Promise<void> {
    this.#barriers.set(group, next);
    while (next.waiters.length > 0) {
      const { toStreams } = next;
      const waiters = next.waiters.splice(0);
      next.toStreams = false;
      await Promise.all([
        this.#pingAll(group),
        this.#call(this.leaderOf(group), { kind: "flush", group, toStreams }),
      ]);
      for (const resolve of waiters) resolve();
    }
    this.#barriers.delete(group);
  }

  /** A call follows all that was routed or sent to its node before it. */
  #pingAll(group: number): Promise<unknown> {
    const names = [...(this.setup.cluster?.mesh.peers.keys() ?? [])];
    return Promise.all(names.map((name) => this.#call(name, { kind: "ping", group })));
  }

  /** False if there is no answer in time. */
  async #call(node: string | undefined, call: Call): Promise<boolean> {
    const timeoutMs = call.kind === "ping" || call.kind === "flush" ? BARRIER_MS_MAX : CALL_MS_MAX;
    if (node === undefined) return false;
    if (node === this.#self) return (await this.#waits.within(timeoutMs, this.#serve(call))) === true;
    const answer = await this.setup.cluster?.mesh.call(node, METHOD, encodeJson(call), "core", timeoutMs);
    return answer?.[0] === 1;
  }

  async #serve(call: Call): Promise<boolean> {
    const { led, tokenOf } = this.setup;
    if (call.kind === "ping") return true;
    if (call.kind === "hasEnded") return tokenOf(call.group) !== call.token;
    const { leader, carrier } = led.get(call.group) ?? {};
    if (leader === undefined || carrier === undefined) return false;
    switch (call.kind) {
      case "evict":
        return new Promise((resolve) => leader.command(call.command, resolve));
      case "takeUp":
        await carrier.takeUp(call);
        return true;
      case "flush":
        await Promise.all([leader.whenSent(), call.toStreams && carrier.whenCarried()]);
        await this.#pingAll(call.group);
        return true;
    }
  }
}
