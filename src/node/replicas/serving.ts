import { stepTowards } from "../../replica/membership-steps.js";
import { isStill } from "../../streams/machine/config.js";
import { StreamLeader } from "../../streams/leader/leader.js";
import type { Stream } from "../../streams/leader/stream.js";
import type { NodeCore } from "../core.js";
import type { StreamDefinition } from "../definition.js";
import type { StopCause } from "../directory.js";
import type { GroupLeader } from "../session-groups.js";
import type { HostedStream } from "./hosting.js";

const STEP_MS = 50;
const REPORT_RETRY_MS = 500;
const NONE: ReadonlyMap<string, Stream> = new Map();

export interface ServingEvents {
  onStarted(stream: Stream): void;
  /** This node has begun or ceased to lead a staged stream. */
  onStaged(stream: Stream, leads: boolean): void;
  onStopped(stream: Stream, cause: StopCause): void;
  /** The leader that this node now has of a group of sessions, if any. It may be no news. */
  onSessions(id: number, leader: GroupLeader | undefined): void;
  /** Tells the catalog that the nodes which were leaving are out of the group. */
  reportSettled(definition: StreamDefinition): Promise<unknown>;
}

interface Wait {
  readonly version: number;
  readonly resolve: (stream: Stream) => void;
}

/** What the leader of a stream does for the catalog: takes its configuration, serves it, and moves its replicas. */
export class Serving {
  readonly byId = new Map<number, StreamLeader>();
  readonly staged = new Map<number, StreamLeader>();
  readonly #byAccount = new Map<string, Map<string, Stream>>();
  readonly #awaited = new Map<number, Set<Wait>>();
  /** Leaders that are being brought up to their definitions. */
  readonly #configuring = new Set<GroupLeader>();
  readonly #moving = new Set<GroupLeader>();

  constructor(
    private readonly core: NodeCore,
    private readonly hosted: ReadonlyMap<number, HostedStream>,
    private readonly exists: (id: number) => boolean,
    private readonly events: ServingEvents,
  ) {}

  of(account: string): ReadonlyMap<string, Stream> {
    return this.#byAccount.get(account) ?? NONE;
  }

  async whenServed(id: number, version: number, timeoutMs: number): Promise<Stream | undefined> {
    const served = this.byId.get(id);
    if (served !== undefined && served.version >= version) return served;
    const waiting = this.#awaited.get(id) ?? new Set<Wait>();
    let awaited: Wait | undefined;
    const serving = new Promise<Stream>((resolve) =>
      this.#awaited.set(id, waiting.add((awaited = { version, resolve }))),
    );
    const stream = await this.core.within(timeoutMs, serving);
    waiting.delete(awaited!);
    if (waiting.size === 0) this.#awaited.delete(id);
    return stream;
  }

  /** To be called whenever the stream's leader or definition may have changed. */
  review(id: number): void {
    const hosted = this.exists(id) ? this.hosted.get(id) : undefined;
    const leader = hosted?.slot.current.leader;
    const served = this.byId.get(id);
    if (served !== undefined && served !== leader) this.#withdraw(served);
    const staged = this.staged.get(id);
    if (staged !== undefined && staged !== leader) {
      this.staged.delete(id);
      this.events.onStaged(staged, false);
    }
    if (leader === undefined) this.events.onSessions(id, undefined);
    if (hosted === undefined || leader === undefined || leader.stopped || this.#configuring.has(leader))
      return;

    const { version, config } = hosted.definition;
    // The jump goes into the log first, so no publish that the new configuration lets in can come before it.
    const jumping = leader instanceof StreamLeader ? jumpOverFloor(leader, hosted.definition) : undefined;
    if (leader.version < version || jumping !== undefined) {
      this.#configuring.add(leader);
      const configuring = leader.version < version ? leader.configure(version, config) : undefined;
      const configured = Promise.all([jumping, configuring]).then(() => {
        this.#configuring.delete(leader);
        this.review(id);
      });
      return this.core.spawn(configured);
    }
    if (leader instanceof StreamLeader && hosted.definition.staged) {
      this.staged.set(id, leader);
      if (staged !== leader) this.events.onStaged(leader, true);
    } else if (leader instanceof StreamLeader) {
      this.staged.delete(id);
      if (served !== leader) this.#serve(leader);
      for (const awaited of this.#awaited.get(id) ?? [])
        if (awaited.version <= leader.version) awaited.resolve(leader);
    } else this.events.onSessions(id, leader);
    if (!this.#moving.has(leader)) this.core.spawn(this.#move(hosted, leader));
  }

  #serve(stream: StreamLeader): void {
    const named = this.#byAccount.get(stream.account) ?? new Map<string, Stream>();
    this.#byAccount.set(stream.account, named.set(stream.config.name, stream));
    this.byId.set(stream.id, stream);
    this.events.onStarted(stream);
  }

  #withdraw(stream: StreamLeader): void {
    this.#byAccount.get(stream.account)?.delete(stream.config.name);
    this.byId.delete(stream.id);
    const cause = !this.exists(stream.id) ? "deleted" : this.core.stopping ? "shutdown" : "deposed";
    this.events.onStopped(stream, cause);
  }

  async #move(hosted: HostedStream, leader: GroupLeader): Promise<void> {
    const { core } = this;
    this.#moving.add(leader);
    // Begun apart from whatever called, which may be the group in the middle of a step.
    await Promise.resolve();
    // An earlier leader that knew a later definition has put its version in the log, and must not be undone.
    while (!leader.stopped && leader.version === hosted.definition.version) {
      const { definition } = hosted;
      const arrived = stepTowards(
        hosted.slot.current.group.consensus!,
        { voters: definition.replicas, learners: [] },
        core.self,
      );
      if (arrived && definition.leaving.length === 0) break;
      if (arrived) await this.events.reportSettled(definition);
      if (!(await core.sleep(arrived ? REPORT_RETRY_MS : STEP_MS))) break;
    }
    this.#moving.delete(leader);
  }
}

/** Undefined if the stream is past its floor, or gives out no sequences of its own. */
function jumpOverFloor(
  leader: StreamLeader,
  { config, floor }: StreamDefinition,
): Promise<unknown> | undefined {
  if (floor === undefined || config.mirror !== undefined || isStill(config)) return undefined;
  if (leader.state().lastSequence >= floor.sequence) return undefined;
  return leader.copier.resumeAbove(floor.sequence, floor.isLost === true);
}
