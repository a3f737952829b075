// Typed calls to a node, or to whichever node leads a group. A call is run by the node that is asked or not at all,
// and is never passed on, so it cannot loop. A call to this node is a plain call: nothing is encoded, and an answer
// that is ready is given at once. On a standalone server every call is of that sort.
import type { TaskScope } from "../platform/task-scope.js";
import { assert } from "../support/assert.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { andThen, type MaybePromise } from "../support/maybe.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";
import { Leaders } from "./leaders.js";
import type { Lane, Mesh } from "./mesh.js";
import { NO_BYTES } from "./wire.js";

/** A leader may come to serve a call, or a name may pass to another group, with no change of leader to tell of it. */
const RETRY_MS = 100;

export interface Codec<T> {
  encode(value: T): Buffer;
  decode(bytes: Buffer): T;
}

/** Its name and its codecs are part of the protocol between releases. */
export interface RpcMethod<Request, Answer> {
  readonly name: string;
  readonly request: Codec<Request>;
  /** An answer of undefined says that the node does not lead and has done nothing, so the call may be made again. */
  readonly answer: Codec<Answer>;
  /** How long another node's answer is awaited. With `Infinity`, for as long as the link lasts. */
  readonly timeoutMs: number;
  /** The time limit binds a call to this node too. */
  readonly timesOutLocally?: boolean;
  /** The default is `core`, where a call follows every message that was routed to its node before it. */
  readonly lane?: Lane;
  /** How long `callLeader` goes on trying. By default it tries once. */
  readonly leaderWaitMs?: number;
  /** It may be sent again though an earlier attempt may have been run. */
  readonly isRepeatable?: boolean;
  /** Whether `callLeader` takes this answer as it takes undefined, and tries again. */
  isDeclined?(answer: Answer): boolean;
}

export const NOTHING: Codec<undefined> = { encode: () => NO_BYTES, decode: () => undefined };
export const TEXT: Codec<string> = { encode: (text) => Buffer.from(text), decode: String };
export const FLAG: Codec<boolean> = {
  encode: (flag) => Buffer.of(Number(flag)),
  decode: ([byte]) => byte === 1,
};

export function asJson<T>(): Codec<T> {
  return { encode: encodeJson, decode: decodeJson };
}

/** Whole numbers, in the order of their names. */
export function asCounts<Name extends string>(...names: Name[]): Codec<Readonly<Record<Name, number>>> {
  return {
    encode: (value) => names.reduce((writer, name) => writer.count(value[name]), new ByteWriter(16)).view(),
    decode(bytes) {
      const reader = new ByteReader(bytes);
      return Object.fromEntries(names.map((name) => [name, reader.count()])) as Record<Name, number>;
    },
  };
}

/** Undefined travels as no bytes. */
export function orNothing<T>(codec: Codec<T>): Codec<T | undefined> {
  return {
    encode: (value) => (value === undefined ? NO_BYTES : codec.encode(value)),
    decode: (bytes) => (bytes.length === 0 ? undefined : codec.decode(bytes)),
  };
}

/** The call was sent, and may have been run. */
const UNANSWERED = Symbol("unanswered");

type Handler<Request, Answer> = (request: Request, from: string) => MaybePromise<Answer>;

export class Rpc {
  /** Undefined on a standalone server. */
  readonly leaders: Leaders | undefined;
  readonly #tasks: TaskScope;
  readonly #mesh: Mesh | undefined;
  readonly #handlers = new Map<string, Handler<never, unknown>>();

  constructor(
    readonly self: string,
    tasks: TaskScope,
    mesh: Mesh | undefined,
  ) {
    this.#tasks = tasks;
    this.#mesh = mesh;
    this.leaders = mesh && new Leaders(mesh);
  }

  /** Undefined while no node that is up serves the group. A standalone server leads every group. */
  leaderOf(group: number): string | undefined {
    return this.leaders === undefined ? this.self : this.leaders.of(group);
  }

  serve<Request, Answer>(
    method: RpcMethod<Request, Answer>,
    handler: Handler<Request, NoInfer<Answer>>,
  ): void {
    this.#handlers.set(method.name, handler);
    this.#mesh?.serve(method.name, async (from, bytes) =>
      method.answer.encode(await handler(method.request.decode(bytes), from.name)),
    );
  }

  /** One attempt. Undefined if the node is down, does not serve the method, or does not answer in time. */
  call<Request, Answer>(
    node: string,
    method: RpcMethod<Request, Answer>,
    request: NoInfer<Request>,
  ): MaybePromise<Answer | undefined> {
    return andThen(this.#attempt(node, method, request), (answer) =>
      answer === UNANSWERED ? undefined : answer,
    );
  }

  /**
   * Undefined if no leader has answered, though one may have run the call. A function is asked for the group before
   * each attempt, and ends the call by giving none.
   */
  callLeader<Request, Answer>(
    group: number | (() => number | undefined),
    method: RpcMethod<Request, Answer>,
    request: NoInfer<Request>,
  ): MaybePromise<Answer | undefined> {
    const tasks = this.#tasks;
    const endMs = tasks.clock.monotonicMs() + (method.leaderWaitMs ?? 0);
    const attempt = (): MaybePromise<Answer | undefined> => {
      const id = typeof group === "number" ? group : group();
      if (id === undefined) return undefined;
      const leader = this.leaderOf(id);
      return andThen(leader === undefined ? undefined : this.#attempt(leader, method, request), (answer) => {
        if (answer !== undefined && answer !== UNANSWERED && !method.isDeclined?.(answer)) return answer;
        const mayRepeat = answer !== UNANSWERED || method.isRepeatable === true;
        if (!mayRepeat || tasks.stopping || tasks.clock.monotonicMs() >= endMs) return undefined;
        const hasMoved = (): boolean => this.leaderOf(id) !== leader;
        const waiting = this.leaders
          ? tasks.until(this.leaders.changed, hasMoved, RETRY_MS)
          : tasks.sleep(RETRY_MS);
        return waiting.then(attempt);
      });
    };
    return attempt();
  }

  #attempt<Request, Answer>(
    node: string,
    method: RpcMethod<Request, Answer>,
    request: Request,
  ): MaybePromise<Answer | undefined | typeof UNANSWERED> {
    const { name, timeoutMs, lane = "core" } = method;
    if (node === this.self) {
      const handler = this.#handlers.get(name) as Handler<Request, Answer> | undefined;
      assert(handler !== undefined, "a node serves the methods that it calls");
      const answer = handler(request, node);
      if (!method.timesOutLocally || !(answer instanceof Promise)) return answer;
      const answered = answer.then((value) => ({ value }));
      return this.#tasks.within(timeoutMs, answered).then((done) => (done ? done.value : UNANSWERED));
    }
    if (this.#mesh?.peers.has(node) !== true) return undefined;
    return this.#mesh
      .call(node, name, method.request.encode(request), lane, timeoutMs)
      .then((bytes) => (bytes === undefined ? UNANSWERED : method.answer.decode(bytes)));
  }
}
