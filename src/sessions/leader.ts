import type { GroupLeader } from "../cluster/session-groups.js";
import type { Group } from "../group/group.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { MessageStore } from "../storage/segments/message-store.js";
import { Admission } from "../stream/admission.js";
import type { ReplicaSetup } from "../stream/replica.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { Range } from "../support/ranges.js";
import { type Channel, Downlink } from "./downlink.js";
import { writeNotice } from "./frames.js";
import type { LimitName } from "./sessions.js";
import { type Command, type Greeting, type Run, writeCommand } from "./state/commands.js";
import { clearsRetained } from "./state/publishing.js";
import { type Posting, type Request, encodeRequest, readRequests } from "./state/requests.js";
import type { Flight, GatewayRow, Outbox, Presence, Session } from "./state/rows.js";
import type { Observer, SessionState } from "./state/state.js";

/** How long a node may be out of touch with the leader before its devices are taken for gone and their wills sent. */
const ABSENCE_MS_MAX = 4000;
/** Deadlines that come one after another are taken this long's worth at a time. */
const TICK_GRAIN_MS = 20;

/** Told whether its command was applied. */
export type Waiter = ((applied: boolean) => void) | undefined;

/** What a leader needs of the server around it. */
export interface Surroundings {
  onWill(will: Posting): void;
  onOutbox(outbox: Outbox): void;
  onLimit(limit: LimitName, clientId: string): void;
}

/** Serves an account's sessions to the gateways, for one term. All that it holds is rebuilt from the state. */
export class SessionsLeader implements GroupLeader, Observer {
  readonly id: number;
  stopped = false;
  surroundings: Surroundings | undefined;

  readonly #clock: Clock;
  readonly #admission: Admission;
  readonly #downlinks = new Map<string, Downlink>();
  /** The newest greeting of each node, until it is applied or the link that it came by ends. */
  readonly #greeted = new Map<string, Channel>();
  readonly #absences = new Map<string, Timer>();
  readonly #losing = new Set<number>();
  /** Wills wait for the end of their entry, since whoever is handed one may call back in. */
  #wills: Posting[] = [];
  #heldBack: (() => void)[] | undefined;
  #alarm: Timer | undefined;
  #alarmAtMs = Infinity;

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
    this.#admission = new Admission(store, setup.checkpointer, setup.usage, true);
    state.observer = this;
    for (const node of state.gateways.keys()) this.unlink(node);
    this.#setAlarm();
  }

  get version(): number {
    return this.state.version;
  }

  get halt(): (error: unknown) => void {
    return this.setup.store.store.context.halt;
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
    if (this.stopped || this.#absences.has(node)) return;
    const dismiss = (): void => {
      const token = this.state.gateways.get(node)?.token;
      this.#absences.delete(node);
      if (token !== undefined && !this.#greeted.has(node)) this.command({ kind: "dismiss", node, token });
    };
    this.#absences.set(node, this.#clock.after(ABSENCE_MS_MAX, dismiss));
  }

  /** A gateway has only so much unanswered, so holding its runs back holds its devices back. */
  submit(node: string, run: Run): void {
    if (this.#heldBack === undefined && this.#admission.waitsForCheckpoint) {
      const held: (() => void)[] = (this.#heldBack = []);
      this.setup.checkpointer.afterRound(() => {
        this.#heldBack = undefined;
        for (const admit of held) admit();
      });
    }
    if (this.#heldBack === undefined) this.#admit(node, run);
    else this.#heldBack.push(() => this.#admit(node, run));
  }

  /** Records the loss of messages whose bytes are damaged. False if that is under way already. */
  lose([first, last]: Range): boolean {
    if (this.#losing.has(first)) return false;
    this.#losing.add(first);
    this.command({ kind: "lose", first, last }, () => this.#losing.delete(first));
    return true;
  }

  onApplied(waiters: readonly Waiter[]): void {
    for (const waiter of waiters) waiter?.(true);
    for (const downlink of this.#downlinks.values()) downlink.flush();
    if (this.#wills.length > 0) for (const will of this.#wills.splice(0)) this.surroundings?.onWill(will);
    this.#setAlarm();
  }

  stop(): void {
    this.stopped = true;
    this.state.observer = undefined;
    this.#alarm?.cancel();
    for (const timer of this.#absences.values()) timer.cancel();
    for (const downlink of this.#downlinks.values()) downlink.close();
  }

  onAnswer(gateway: GatewayRow, request: number, answer: Buffer): void {
    this.#downlinkTo(gateway)?.addAnswer(request, answer);
  }

  onFlight(session: Session, presence: Presence, flight: Flight): void {
    this.#downlinkTo(presence.gateway)?.addFlight(session, presence, flight);
  }

  onTakenOver({ gateway, connection }: Presence): void {
    this.#downlinkTo(gateway)?.addTakeover(connection);
  }

  onWill(will: Posting): void {
    this.#wills.push(will);
  }

  onOutbox(outbox: Outbox): void {
    this.surroundings?.onOutbox(outbox);
  }

  onLimit(limit: LimitName, clientId: string): void {
    this.surroundings?.onLimit(limit, clientId);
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
    this.#downlinks.set(node, new Downlink(gateway, this.state, this.payloads, channel, this.halt));
  }

  #admit(node: string, run: Run): void {
    const diskIsFull =
      this.group.consensus?.lacksRoom === true ||
      this.#admission.refuse(run.requests.length, this.group.pendingBytes) !== undefined;
    const requests = diskIsFull ? withoutMessages(run.requests) : run.requests;
    this.command({ kind: "run", node, run: { ...run, requests }, diskIsFull });
  }

  #setAlarm(): void {
    const atMs = this.state.nextDeadlineMs;
    if (atMs >= this.#alarmAtMs || this.stopped) return;
    this.#alarm?.cancel();
    this.#alarmAtMs = atMs;
    this.#alarm = this.#clock.after(Math.max(TICK_GRAIN_MS, atMs - this.#clock.nowMs()), () => {
      this.#alarmAtMs = Infinity;
      if (this.state.nextDeadlineMs <= this.#clock.nowMs()) this.command({ kind: "tick" });
      else this.#setAlarm();
    });
  }
}

/** Acknowledgements, and whatever else may free room, still get into the log of a full disk. */
function withoutMessages(requests: Buffer): Buffer {
  const writer = new ByteWriter();
  readRequests(new ByteReader(requests), (connection, request) => {
    const kept: Request =
      request.kind === "publish" && !clearsRetained(request.posting)
        ? { kind: "unstored", packetId: request.packetId, qos: request.posting.qos }
        : request;
    writer.raw(encodeRequest(connection, kept));
  });
  return writer.view();
}
