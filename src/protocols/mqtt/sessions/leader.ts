import type { GroupLeader, ReplicaSetup } from "../../../node/kind.js";
import { type Budget, Shortage } from "../../../platform/budget.js";
import { SteadyClock } from "../../../platform/clock-watch.js";
import type { Clock, Timer } from "../../../platform/clock.js";
import { Alarm } from "../../../replica/alarm.js";
import type { Group } from "../../../replica/group.js";
import { INCARNATION_MAX } from "../../../replica/outbox.js";
import type { StoreContext } from "../../../store/context.js";
import type { MessageStore } from "../../../store/segments/message-store.js";
import { Admission } from "../../../streams/leader/admission.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { Queue } from "../../../support/queue.js";
import { CLOCK_STEP_MS } from "../../../support/time.js";
import { type Channel, Downlink } from "./downlink.js";
import { writeNotice } from "./frames.js";
import { type Command, type Greeting, type Run, writeCommand } from "./machine/commands.js";
import { clearsRetained } from "./machine/publishing.js";
import { encodeRequest, type Posting, type Publish, readRequests, type Request } from "./machine/requests.js";
import type { GatewayRow, Outbox, Session } from "./machine/rows.js";
import type { EvictionEffect, SessionEffect, SessionState } from "./machine/state.js";
import { type LimitName, SILENCE_MS_DEFAULT } from "./sessions.js";

/** After this long out of touch, a node's devices get no more of their shares' messages, and it is asked if it restarted. */
const SILENCE_NOTICED_MS = 4000;
const SILENCE_TICK_MS = 1000;
/** How often a run may be held for its host before it is admitted or refused as things stand. */
const HOLDS_MAX = 8;
/** Deadlines that come one after another are taken this long's worth at a time. */
const TICK_GRAIN_MS = 20;
/** The limit on memory is logged again when it has moved by one part in this many. */
const MEMORY_LIMIT_STEPS = 64;
/** However much streams hold, MQTT may have one part in this many of the memory for state. */
const MQTT_MEMORY_PARTS = 4;

/** Told whether its command was applied. */
export type Waiter = ((applied: boolean) => void) | undefined;

/** What a leader needs of the server around it. */
export interface SessionsHost {
  onWill(will: Posting): void;
  onOutbox(outbox: Outbox): void;
  onLimit(limit: LimitName, clientId: string): void;
  onEviction(eviction: EvictionEffect): void;
  /** What a run has to wait for, such as room being made for it. It never rejects. */
  whenReady(run: Run): Promise<unknown> | undefined;
  /** Whether the limits and reserves that `Admission` does not know leave room for this many bytes. */
  hasRoom(bytes: number): boolean;
  /** Whether the node says that this token's gateway is gone, and its connections with it. */
  hasEnded(node: string, token: number): Promise<boolean>;
}

/** Serves an account's sessions to the gateways, for one term. All that it holds is rebuilt from the state. */
export class SessionsLeader implements GroupLeader {
  readonly id: number;
  stopped = false;

  #host: SessionsHost | undefined;
  readonly #clock: Clock;
  readonly #steadyClock: SteadyClock;
  /** How far the wall clock was ahead of the sessions' time as this leader began, and as it has last logged. */
  readonly #firstOffsetMs: number;
  #loggedOffsetMs: number;
  readonly #alarm: Alarm;
  readonly #admission: Admission;
  readonly #downlinks = new Map<string, Downlink>();
  /** The newest greeting of each node, until it is applied or the link that it came by ends. */
  readonly #greeted = new Map<string, Channel>();
  readonly #absences = new Map<string, Timer>();
  readonly #runs = new Queue<{ readonly node: string; readonly run: Run; holds: number }>();
  #loggedMemoryBytesMax = 0;
  #unappliedRuns = 0;
  #isHolding = false;
  #hasIncarnation = false;

  constructor(
    private readonly setup: ReplicaSetup,
    readonly account: string,
    private readonly group: Group<Waiter>,
    readonly state: SessionState,
    readonly payloads: MessageStore,
  ) {
    const { store } = setup.store;
    this.id = group.id;
    this.#clock = store.context.platform.clock;
    this.#firstOffsetMs = this.#loggedOffsetMs = state.clockOffsetMs;
    this.#steadyClock = new SteadyClock(this.#clock, state.nowMs + state.clockOffsetMs);
    this.#alarm = new Alarm(this.#clock, this, () => this.#onAlarm());
    this.#admission = new Admission(store, setup.checkpointer, setup.usage, true);
    if (state.format >= 2) this.beginIncarnation();
    for (const node of state.gateways.keys()) this.unlink(node);
    this.#setAlarm();
  }

  get version(): number {
    return this.state.version;
  }

  /** Quarantines the group, unless the fault is the disk's. */
  readonly fail = (error: unknown): void => this.group.quarantine(error);

  /** To be called once, by the service that takes this leader up. */
  serve(host: SessionsHost): void {
    this.#host = host;
  }

  /** Whether its commands are applied by the rules of format 2. */
  get hasIncarnation(): boolean {
    return this.#hasIncarnation;
  }

  /** Every deadline of a session is a duration, which setting the wall clock must neither end nor prolong. */
  nowMs(): number {
    return this.#steadyClock.nowMs() - this.#firstOffsetMs;
  }

  /** Only once every member knows format 2. A second call does nothing. */
  beginIncarnation(): void {
    if (this.#hasIncarnation) return;
    this.#hasIncarnation = true;
    const drawn = this.setup.store.store.context.platform.random.bytes(6).readUIntLE(0, 6);
    this.command({
      kind: "lead",
      incarnation: 1 + (drawn % INCARNATION_MAX),
      memoryBytesMax: (this.#loggedMemoryBytesMax = this.#memoryBytesMax()),
      releasesPerEntry: this.setup.store.store.context.tuning.releasesPerEntry,
    });
  }

  /** Resolves once every command given so far has been applied or given up. */
  whenApplied(): Promise<void> | undefined {
    return this.group.drained();
  }

  /** As `whenApplied`, but undefined unless some of those commands are runs. */
  whenRunsApplied(): Promise<void> | undefined {
    return this.#unappliedRuns > 0 ? this.whenApplied() : undefined;
  }

  /** Whether this node still leads, as a majority has just confirmed. */
  confirm(): boolean | Promise<boolean> {
    return !this.stopped && this.group.barrier();
  }

  /** Resolves once the gateways have been sent all that has been applied. It may never, if a link ends. */
  whenSent(): Promise<unknown> {
    return Promise.all([...this.#downlinks.values()].flatMap((downlink) => downlink.whenSent() ?? []));
  }

  configure(version: number): Promise<void> {
    return new Promise((resolve) => this.command({ kind: "configure", version }, () => resolve()));
  }

  command(command: Command, waiter?: Waiter): void {
    if (this.stopped || !this.group.leading) waiter?.(false);
    else writeCommand(this.group.command(waiter), command);
  }

  /** It goes through the log, so that a leader that has been deposed unawares answers nothing. */
  greet(node: string, greeting: Greeting, channel: Channel): void {
    this.#greeted.set(node, channel);
    this.command({ kind: "greet", node, greeting }, (applied) => {
      if (!applied || this.#greeted.get(node) !== channel) return;
      const gateway = this.state.gateways.get(node);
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
    const gateway = this.state.gateways.get(node);
    if (!this.stopped && !this.#absences.has(node)) this.#countSilence(node, gateway?.silentMs ?? 0);
  }

  /** A gateway has only so much unanswered, so holding its runs back holds its devices back. */
  submit(node: string, run: Run): void {
    this.#runs.push({ node, run, holds: 0 });
    if (this.#isHolding) return;
    if (!this.#admission.waitsForCheckpoint) return this.#admitRuns();
    this.#isHolding = true;
    this.setup.checkpointer.afterRound(() => this.#admitRuns());
  }

  onApplied(effects: readonly SessionEffect[], waiters: readonly Waiter[]): void {
    for (const effect of effects) this.#perform(effect);
    for (const waiter of waiters) waiter?.(true);
    for (const downlink of this.#downlinks.values()) downlink.flush();
    this.logClockStep();
    this.#setAlarm();
  }

  stop(): void {
    this.stopped = true;
    this.#alarm.cancel();
    for (const timer of this.#absences.values()) timer.cancel();
    for (const downlink of this.#downlinks.values()) downlink.close();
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
        return this.#host?.onEviction(effect);
      case "will":
        return this.#host?.onWill(effect.will);
      case "outbox":
        return this.#host?.onOutbox(effect.outbox);
      case "limit":
        return this.#host?.onLimit(effect.limit, effect.clientId);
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
    this.#downlinks.set(node, new Downlink(gateway, this.state, this.payloads, channel, this.fail));
  }

  /** It counts ticks and reads no clock, so that a pause of this node's own is not held against another. */
  #countSilence(node: string, sinceMs: number): void {
    const tick = (): void => {
      const gateway = this.state.gateways.get(node);
      if (gateway === undefined) return void this.#absences.delete(node);
      const silentMs = sinceMs + SILENCE_TICK_MS;
      this.#countSilence(node, silentMs);
      if (silentMs >= SILENCE_NOTICED_MS && !this.#greeted.has(node)) this.#onSilence(gateway, silentMs);
    };
    this.#absences.set(node, this.#clock.after(SILENCE_TICK_MS, tick));
  }

  /** A node that is paused or cut off looks the same as one that is dead, so only keep-alives or its own word decide. */
  #onSilence(gateway: GatewayRow, silentMs: number): void {
    const { node, token, connections } = gateway;
    const dismiss = (): void => this.command({ kind: "dismiss", node, token });
    const knowsKeepAlives = this.#hasIncarnation && connections.size > 0;
    if (!knowsKeepAlives && silentMs >= SILENCE_MS_DEFAULT) return dismiss();
    const isOverdue = ({ presence }: Session): boolean => presence!.silenceMsMax <= silentMs;
    if (knowsKeepAlives && (gateway.silentMs === 0 || [...connections.values()].some(isOverdue)))
      this.command({ kind: "silence", node, token, silentMs });
    void this.#host?.hasEnded(node, token).then((hasEnded) => hasEnded && dismiss());
  }

  #admitRuns(): void {
    this.#isHolding = false;
    for (let next = this.#runs.peek(); next !== undefined && !this.stopped; next = this.#runs.peek()) {
      const ready = next.holds++ < HOLDS_MAX ? this.#host?.whenReady(next.run) : undefined;
      if (ready !== undefined) {
        this.#isHolding = true;
        return void ready.then(() => this.#admitRuns()).catch(this.fail);
      }
      this.#runs.shift();
      this.#admit(next.node, next.run);
    }
  }

  #admit(node: string, run: Run): void {
    const { length } = run.requests;
    const isShort = this.group.consensus?.lacksSpace === true || this.#host?.hasRoom(length) === false;
    // It is asked either way, since that is how the store comes to notice and report a full disk.
    const refusal = this.#admission.refuse(isShort ? 0 : length, this.group.pendingBytes);
    const diskIsFull = isShort || refusal !== undefined;
    const requests = diskIsFull ? withoutMessages(run.requests) : run.requests;
    this.#logMemoryLimit();
    this.#unappliedRuns++;
    this.command({ kind: "run", node, run: { ...run, requests }, diskIsFull }, () => this.#unappliedRuns--);
  }

  #memoryBytesMax(): number {
    const { context } = this.setup.store.store;
    const { budget } = context.platform;
    const freeBytes = Math.min(
      mqttMemoryBytesMax(context) - mqttMemoryBytes(budget),
      budget.shortage >= Shortage.RefusePublishers ? 0 : Infinity,
    );
    return Math.max(0, Math.floor(this.state.memoryBytes + freeBytes));
  }

  /** Only the machine knows what a request will take, so it is told the limit as the node's other state moves it. */
  #logMemoryLimit(): void {
    const memoryBytesMax = this.#memoryBytesMax();
    const change = Math.abs(memoryBytesMax - this.#loggedMemoryBytesMax);
    if (!this.#hasIncarnation || change <= this.#loggedMemoryBytesMax / MEMORY_LIMIT_STEPS) return;
    this.#loggedMemoryBytesMax = memoryBytesMax;
    this.command({ kind: "limitMemory", memoryBytesMax });
  }

  /** Otherwise the next leader would take a clock that was set forward for time that has passed. */
  logClockStep(): void {
    const clockOffsetMs = Math.max(0, Math.round(this.#clock.nowMs() - this.nowMs()));
    if (!this.#hasIncarnation || Math.abs(clockOffsetMs - this.#loggedOffsetMs) <= CLOCK_STEP_MS) return;
    this.#loggedOffsetMs = clockOffsetMs;
    this.command({ kind: "tick", clockOffsetMs });
  }

  #setAlarm(): void {
    if (!this.stopped) this.#alarm.ringBy(this.state.nextDeadlineMs, TICK_GRAIN_MS);
  }

  #onAlarm(): void {
    if (this.state.nextDeadlineMs <= this.nowMs()) this.command({ kind: "tick" });
    else this.#setAlarm();
  }
}

/** What the sessions of all accounts hold on this node. */
export function mqttMemoryBytes(budget: Budget): number {
  return budget.bytesOf("sessions") + budget.bytesOf("retained");
}

/** What they may hold, as the node's other state stands. */
export function mqttMemoryBytesMax({ platform: { budget }, tuning }: StoreContext): number {
  const leftByOthers = mqttMemoryBytes(budget) + budget.freeObjectBytes;
  return Math.min(tuning.mqttMemoryBytes, Math.max(leftByOthers, budget.stateBytesMax / MQTT_MEMORY_PARTS));
}

export function hasMessages({ requests }: Run): boolean {
  let found = false;
  readRequests(new ByteReader(requests), (_, request) => (found ||= needsRoom(request)));
  return found;
}

function needsRoom(request: Request): request is Publish {
  return request.kind === "publish" && !clearsRetained(request.posting);
}

/** Acknowledgements, and whatever else may free room, still get into the log of a full disk. */
function withoutMessages(requests: Buffer): Buffer {
  const writer = new ByteWriter();
  readRequests(new ByteReader(requests), (connection, request) => {
    const kept: Request = needsRoom(request)
      ? { kind: "unstored", packetId: request.packetId, qos: request.posting.qos }
      : request;
    writer.raw(encodeRequest(connection, kept));
  });
  return writer.view();
}
