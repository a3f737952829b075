import type { Authenticator } from "../../../auth/authenticator.js";
import type { Timer } from "../../../platform/clock.js";
import { TaskScope } from "../../../platform/task-scope.js";
import type { Account, Accounts } from "../../../routing/account.js";
import { Admission } from "../../../streams/leader/admission.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { Queue } from "../../../support/queue.js";
import { SessionCall, pingPeers } from "./calls.js";
import { type CaptureSetup, StreamCapture } from "./capture.js";
import { type Channel, Downlink } from "./downlink.js";
import { decodePublication, toNats } from "./envelope.js";
import type { Eviction } from "./eviction.js";
import { writeNotice } from "./frames.js";
import {
  type Greeting,
  type Publish,
  type Request,
  type Run,
  encodeRequest,
  readRequests,
} from "./machine/commands.js";
import { clearsRetained } from "./machine/publishing.js";
import type { GatewayRow, Session } from "./machine/rows.js";
import type { SessionEffect } from "./machine/state.js";
import type { SessionsLeader } from "./replica.js";
import { mayLeaveWill } from "./rights.js";
import { SILENCE_MS_DEFAULT } from "./sessions.js";

/** After this long out of touch, a node's devices get no more of their shares' messages, and it is asked if it restarted. */
const SILENCE_NOTICED_MS = 4000;
const SILENCE_TICK_MS = 1000;
/** How often a run may be held before it is admitted or refused as things stand. */
const HOLDS_MAX = 8;

export interface ServedSetup extends CaptureSetup {
  readonly accounts: Accounts;
  readonly authenticator: Authenticator;
  readonly eviction: Eviction;
}

/** Serves an account's sessions to the gateways while this node leads them. All that it holds is rebuilt from the state. */
export class ServedSessions {
  readonly capture: StreamCapture;
  readonly #setup: ServedSetup;
  readonly #account: Account;
  readonly #tasks: TaskScope;
  readonly #admission: Admission;
  readonly #downlinks = new Map<string, Downlink>();
  /** The newest greeting of each node, until it is applied or the link that it came by ends. */
  readonly #greeted = new Map<string, Channel>();
  readonly #absences = new Map<string, Timer>();
  readonly #runs = new Queue<{ readonly node: string; readonly run: Run; holds: number }>();
  #unappliedRuns = 0;
  #isHolding = false;

  constructor(
    setup: ServedSetup,
    readonly leader: SessionsLeader,
  ) {
    this.#setup = setup;
    const { store, checkpointer, usage } = leader.setup;
    const tasks = (this.#tasks = new TaskScope(leader.group.clock, this.#fail));
    this.#account = setup.accounts.get(leader.account);
    this.#admission = new Admission(store.store, checkpointer, usage, true);
    tasks.stopped.add(leader.applied.add((effects) => this.#onApplied(effects)));
    tasks.stopped.add(leader.stopping.add(() => this.stop()));
    tasks.stopped.add(setup.authenticator.watch(leader.group.guarded(() => this.#withdrawRevokedWills())));
    if (setup.directory.format >= 2) leader.beginIncarnation();
    this.capture = new StreamCapture(setup, leader, this.#account, tasks);
    for (const node of leader.state.gateways.keys()) this.unlink(node);
    this.#withdrawRevokedWills();
  }

  stop(): void {
    if (!this.#tasks.stopping) this.#tasks.stop();
    for (const downlink of this.#downlinks.values()) downlink.close();
  }

  /** Resolves once every node has been sent all that has been applied. It may never, if a link ends. */
  async flush(toStreams: boolean): Promise<void> {
    const sent = [...this.#downlinks.values()].flatMap((downlink) => downlink.whenSent() ?? []);
    await Promise.all([...sent, toStreams && this.capture.whenStored()]);
    await pingPeers(this.#setup.directory.node);
  }

  /** It goes through the log, so that a leader that has been deposed unawares answers nothing. */
  greet(node: string, greeting: Greeting, channel: Channel): void {
    this.#greeted.set(node, channel);
    this.leader.command({ kind: "greet", node, greeting }, (applied) => {
      if (!applied || this.#tasks.stopping || this.#greeted.get(node) !== channel) return;
      const gateway = this.leader.state.gateways.get(node);
      if (gateway?.token === greeting.token) return this.#link(gateway, channel);
      const writer = new ByteWriter(1);
      writeNotice(writer, { kind: "dismissed" });
      channel.send(writer.view());
    });
  }

  /** The link to the node has ended. */
  unlink(node: string): void {
    this.#greeted.delete(node);
    this.#downlinks.get(node)?.close();
    this.#downlinks.delete(node);
    const gateway = this.leader.state.gateways.get(node);
    if (!this.#tasks.stopping && !this.#absences.has(node)) this.#countSilence(node, gateway?.silentMs ?? 0);
  }

  /** A gateway has only so much unanswered, so holding its runs back holds its devices back. */
  submit(node: string, run: Run): void {
    this.#runs.push({ node, run, holds: 0 });
    if (this.#isHolding) return;
    if (!this.#admission.waitsForCheckpoint) return this.#admitRuns();
    this.#isHolding = true;
    this.leader.setup.checkpointer.afterRound(() => this.#admitRuns());
  }

  readonly #fail = (error: unknown): void => this.leader.group.quarantine(error);

  #onApplied(effects: readonly SessionEffect[]): void {
    for (const effect of effects) this.#perform(effect);
    for (const downlink of this.#downlinks.values()) downlink.flush();
  }

  #perform(effect: SessionEffect): void {
    switch (effect.kind) {
      case "answer":
        return this.#downlinkTo(effect.gateway)?.addAnswer(effect.request, effect.answer);
      case "flight":
        return this.#downlinkTo(effect.presence.gateway)?.addFlight(effect);
      case "backlog":
        return this.#downlinkTo(effect.presence.gateway)?.addBacklog(effect.session, effect.presence);
      case "takenOver":
      case "damaged":
      case "evicted":
        return this.#downlinkTo(effect.presence.gateway)?.addClose(effect.kind, effect.presence.connection);
      case "eviction":
        return this.#setup.limitLog.noteEviction(this.leader.account, effect);
      case "limit":
        return this.#setup.limitLog.note(effect.limit, this.leader.account, effect.clientId);
      case "outbox":
        return this.capture.wake(effect.outbox);
      case "will": {
        const message = toNats(effect.will.message, undefined);
        if (message !== undefined) this.#account.router.publishLogged(message);
      }
    }
  }

  #downlinkTo(gateway: GatewayRow): Downlink | undefined {
    const downlink = this.#downlinks.get(gateway.node);
    return downlink?.gateway === gateway ? downlink : undefined;
  }

  #link(gateway: GatewayRow, channel: Channel): void {
    const { node } = gateway;
    this.#absences.get(node)?.cancel();
    this.#absences.delete(node);
    this.#downlinks.get(node)?.close();
    const downlink = new Downlink(gateway, this.leader.state, this.leader.payloads, channel, this.#fail);
    this.#downlinks.set(node, downlink);
    downlink.flush();
  }

  /** It counts ticks and reads no clock, so that a pause of this node's own is not held against another. */
  #countSilence(node: string, sinceMs: number): void {
    const tick = (): void => {
      const gateway = this.leader.state.gateways.get(node);
      if (gateway === undefined) return void this.#absences.delete(node);
      const silentMs = sinceMs + SILENCE_TICK_MS;
      this.#countSilence(node, silentMs);
      if (silentMs >= SILENCE_NOTICED_MS && !this.#greeted.has(node)) this.#onSilence(gateway, silentMs);
    };
    this.#absences.set(node, this.#tasks.after(SILENCE_TICK_MS, tick));
  }

  /** A node that is paused or cut off looks the same as one that is dead, so only keep-alives or its own word decide. */
  #onSilence(gateway: GatewayRow, silentMs: number): void {
    const { node, token, connections } = gateway;
    const dismiss = (): void => this.leader.command({ kind: "dismiss", node, token });
    const knowsKeepAlives = this.leader.hasIncarnation && connections.size > 0;
    if (!knowsKeepAlives && silentMs >= SILENCE_MS_DEFAULT) return dismiss();
    const isOverdue = ({ presence }: Session): boolean => presence!.silenceMsMax <= silentMs;
    if (knowsKeepAlives && (gateway.silentMs === 0 || [...connections.values()].some(isOverdue)))
      this.leader.command({ kind: "silence", node, token, silentMs });
    const hasEnded = this.#setup.directory.node.rpc.call(node, SessionCall.hasEnded, {
      group: this.leader.group.id,
      token,
    });
    this.#tasks.spawn(Promise.resolve(hasEnded).then((answer) => answer === true && dismiss()));
  }

  #admitRuns(): void {
    this.#isHolding = false;
    try {
      while (this.#runs.length > 0 && !this.#tasks.stopping) {
        const next = this.#runs.peek()!;
        const ready = next.holds++ < HOLDS_MAX ? this.#whenReady(next.run) : undefined;
        if (ready !== undefined) {
          this.#isHolding = true;
          return this.#tasks.spawn(ready.then(() => this.#admitRuns()));
        }
        this.#runs.shift();
        this.#admit(next.node, next.run);
      }
    } catch (error) {
      this.#fail(error);
    }
  }

  /** What a run has to wait for, such as space being freed for it. */
  #whenReady(run: Run): Promise<unknown> | undefined {
    const { leader, capture } = this;
    const { length } = run.requests;
    if (!this.#setup.eviction.isShort(leader, length) || !hasMessages(run)) return capture.whenReady(false);
    // Runs count in full until they are applied, though no session may want their messages.
    const applied = this.#unappliedRuns > 0 ? leader.group.drained() : undefined;
    return applied ?? capture.whenReady(true) ?? this.#setup.eviction.freeSpaceFor(leader, length);
  }

  #admit(node: string, run: Run): void {
    const { length } = run.requests;
    const isShort =
      this.leader.group.consensus?.lacksSpace === true || !this.#setup.eviction.canStore(this.leader, length);
    // It is asked either way, since that is how the store comes to notice and report a full disk.
    const refusal = this.#admission.refuse(isShort ? 0 : length, this.leader.group.pendingBytes);
    const diskIsFull = isShort || refusal !== undefined;
    const requests = diskIsFull ? withoutMessages(run.requests) : run.requests;
    this.leader.logMemoryLimit();
    this.#unappliedRuns++;
    this.leader.command(
      { kind: "run", node, run: { ...run, requests }, diskIsFull },
      () => this.#unappliedRuns--,
    );
  }

  /** A connected device's will is judged by its own server. One that waits out its delay has only the leader. */
  #withdrawRevokedWills(): void {
    for (const { clientId, will, presence } of this.leader.state.sessions.values()) {
      if (will === undefined || presence !== undefined) continue;
      const author = this.#setup.authenticator.deviceUser(will.user);
      const { key, properties } = decodePublication(will.message);
      if (
        author?.account !== this.#account.name ||
        !mayLeaveWill(this.#account, author.permissions, key, properties)
      )
        this.leader.command({ kind: "withdrawWill", clientId, user: will.user });
    }
  }
}

function hasMessages({ requests }: Run): boolean {
  let found = false;
  readRequests(new ByteReader(requests), (_, request) => (found ||= needsSpace(request)));
  return found;
}

function needsSpace(request: Request): request is Publish {
  return request.kind === "publish" && !clearsRetained(request.record);
}

/** Acknowledgements, and whatever else may free space, still get into the log of a full disk. */
function withoutMessages(requests: Buffer): Buffer {
  const writer = new ByteWriter();
  readRequests(new ByteReader(requests), (connection, request) => {
    const kept: Request = needsSpace(request)
      ? { kind: "unstored", packetId: request.packetId, qos: request.record.qos }
      : request;
    writer.raw(encodeRequest(connection, kept));
  });
  return writer.view();
}
