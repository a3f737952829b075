// What one node asks of another about sessions, apart from a gateway's requests. An earlier release serves none of
// it, which counts as no answer.
import { FLAG, type RpcMethod, asJson } from "../../../mesh/rpc.js";
import type { ClusterNode } from "../../../node/node.js";
import type { Evict } from "./machine/commands.js";

/** A barrier holds up a device, so it does not wait for a node that has stopped answering. */
const BARRIER_MS_MAX = 1000;
const CALL_MS_MAX = 3000;

function method<Request>(name: string, timeoutMs: number): RpcMethod<Request, boolean> {
  return { name: `sessions.${name}`, request: asJson(), answer: FLAG, timeoutMs, timesOutLocally: true };
}

export const SessionCall = {
  ping: method<object>("ping", BARRIER_MS_MAX),
  /** Answered once the leader has sent what it has applied to every gateway, and with `toStreams` to the streams. */
  flush: method<{ group: number; toStreams: boolean }>("flush", BARRIER_MS_MAX),
  /** Whether the node's gateway with this token is gone, and its connections with it. */
  hasEnded: method<{ group: number; token: number }>("hasEnded", CALL_MS_MAX),
  /** Answered once the leader judges publishes by this version of the stream. */
  takeUp: method<{ group: number; id: number; version: number }>("takeUp", CALL_MS_MAX),
  evict: method<{ group: number; command: Evict }>("evict", CALL_MS_MAX),
} as const;

/** A call follows all that was routed or sent to its node before it. */
export function pingPeers({ rpc, cluster }: ClusterNode): Promise<unknown> {
  return Promise.all(
    Array.from(cluster?.mesh.peers.keys() ?? [], async (name) => rpc.call(name, SessionCall.ping, {})),
  );
}

/** One gateway's barriers, as `OrderContext.barrier` describes them. Those who wait while one is under way share the next. */
export class Barriers {
  readonly #node: ClusterNode;
  readonly #group: () => number | undefined;
  readonly #waiters: (() => void)[] = [];
  #toStreams = false;
  #isUnderWay = false;

  constructor(node: ClusterNode, group: () => number | undefined) {
    this.#node = node;
    this.#group = group;
  }

  pass(toStreams: boolean): Promise<void> {
    const passed = new Promise<void>((resolve) => this.#waiters.push(resolve));
    this.#toStreams ||= toStreams;
    if (!this.#isUnderWay) void this.#passAll();
    return passed;
  }

  async #passAll(): Promise<void> {
    this.#isUnderWay = true;
    while (this.#waiters.length > 0) {
      const waiters = this.#waiters.splice(0);
      const request = { group: this.#group() ?? 0, toStreams: this.#toStreams };
      this.#toStreams = false;
      await Promise.all([
        pingPeers(this.#node),
        this.#node.rpc.callLeader(this.#group, SessionCall.flush, request),
      ]);
      for (const resolve of waiters) resolve();
    }
    this.#isUnderWay = false;
  }
}
