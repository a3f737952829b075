// A mirror, or a stream that is held for a migration, has another stream's sequences, which its age does not bound.
// So the catalog is told how far they went before the stream gives out its own, and before a mirror's origin goes.
import { isHeld, type StreamConfig } from "../streams/machine/config.js";
import { Refusal, UNAVAILABLE } from "../support/refusal.js";
import type { Stream } from "../streams/leader/stream.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { Definitions } from "./catalog/definitions.js";
import type { Registrar } from "./catalog/registrar.js";
import type { NodeCore } from "./core.js";
import { sequenceBound, type StreamDefinition } from "./definition.js";
import type { Cluster } from "./directory.js";
import type { NodeRecords } from "./node-records.js";

const METHOD = "stream.end";
/** Long enough for an election, and short enough that a client's request outlasts two such waits. */
const LEADER_WAIT_MS = 1500;
const RETRY_MS = 25;
const NOTHING = Buffer.alloc(0);

export interface SequenceFloorsParts {
  readonly core: NodeCore;
  readonly records: NodeRecords;
  readonly registrar: Registrar;
  readonly definitions: Definitions;
  readonly served: ReadonlyMap<number, Stream>;
  readonly cluster: Cluster | undefined;
  readonly originOf: (mirror: StreamDefinition) => StreamDefinition | undefined;
}

/** What a stream's leader says of its sequences. */
interface StreamEnd {
  readonly lastSequence: number;
  /** A mirror that a crash or damage has cut short may have held sequences through this one. */
  readonly ceiling: number;
}

/** The changes of the catalog that may have to raise a stream's floor. */
export class SequenceFloors {
  constructor(private readonly parts: SequenceFloorsParts) {
    parts.cluster?.mesh.serve(METHOD, async (_, request) => {
      const end = await this.#ownEnd(new ByteReader(request).count());
      return end === undefined
        ? NOTHING
        : new ByteWriter(16).count(end.lastSequence).count(end.ceiling).view();
    });
  }

  async putStream(
    account: string,
    decide: () => StreamConfig | Refusal,
  ): Promise<StreamDefinition | Refusal> {
    const { core, registrar, definitions } = this.parts;
    let known: { readonly id: number; readonly floor: number } | undefined;
    // Leaders are asked between two attempts, so that no other change of the catalog waits for their answers.
    for (;;) {
      let unasked: StreamDefinition | undefined;
      const decideWithFloor = (): StreamConfig | Refusal => {
        const config = decide();
        if (config instanceof Refusal) return config;
        const old = definitions.of(account).get(config.name);
        if (known !== undefined) return old?.id === known.id ? config : UNAVAILABLE;
        if (old === undefined || core.format < 2 || hasOwnSequences(old.config) || !hasOwnSequences(config))
          return config;
        unasked = old;
        return UNAVAILABLE;
      };
      const outcome = await registrar.putStream(account, decideWithFloor, known?.floor);
      if (unasked === undefined) return outcome;
      const floor = await this.#floorFor(unasked);
      if (floor === undefined) return UNAVAILABLE;
      known = { id: unasked.id, floor };
    }
  }

  async deleteStream(id: number): Promise<boolean | Refusal> {
    const { core, registrar, definitions, originOf } = this.parts;
    const origin = definitions.byId.get(id);
    const mirrors = [...definitions.byId.values()]
      .filter((other) => origin !== undefined && other.config.mirror?.name === origin.config.name)
      .filter((mirror) => originOf(mirror)?.id === id)
      .map((mirror) => mirror.id);
    if (origin === undefined || mirrors.length === 0 || core.format < 2) return registrar.deleteStreams([id]);
    return registrar.deleteOrigin(id, mirrors, await this.#reachOf(origin));
  }

  /** Undefined if the stream has no leader. */
  async #floorFor(definition: StreamDefinition): Promise<number | undefined> {
    const origin = this.parts.originOf(definition);
    const [end, originReach] = await Promise.all([
      this.#askEnd(definition.id),
      origin && this.#reachOf(origin),
    ]);
    if (end === undefined) return undefined;
    // An origin in memory may have begun again, and then says nothing of what the mirror once had.
    const isOriginKnown = origin === undefined ? definition.floor !== undefined : !origin.volatile;
    return Math.max(end.lastSequence, originReach ?? 0, isOriginKnown ? 0 : end.ceiling);
  }

  /** An origin's last sequence; or, if it has no leader to ask, one that neither it nor its own origins can have passed. */
  async #reachOf(origin: StreamDefinition): Promise<number> {
    const { core, originOf } = this.parts;
    const end = await this.#askEnd(origin.id);
    if (end !== undefined) return end.lastSequence;
    const chain = new Set([origin]);
    for (const mirror of chain) chain.add(originOf(mirror) ?? origin);
    return Math.max(...Array.from(chain, (each) => sequenceBound(each, core.clock.nowMs())));
  }

  async #askEnd(id: number): Promise<StreamEnd | undefined> {
    const { core } = this.parts;
    const endMs = core.clock.monotonicMs() + LEADER_WAIT_MS;
    do {
      const end = await core.within(endMs - core.clock.monotonicMs(), this.#askLeader(id));
      if (end !== undefined) return end;
    } while (core.clock.monotonicMs() + RETRY_MS < endMs && (await core.sleep(RETRY_MS)));
    return undefined;
  }

  async #askLeader(id: number): Promise<StreamEnd | undefined> {
    const { core, cluster } = this.parts;
    const leader = cluster?.leaderOf(id) ?? core.self;
    if (cluster === undefined || leader === core.self) return this.#ownEnd(id);
    const answer = await cluster.mesh.call(
      leader,
      METHOD,
      new ByteWriter(8).count(id).view(),
      "core",
      LEADER_WAIT_MS,
    );
    if (answer === undefined || answer.length === 0) return undefined;
    const reader = new ByteReader(answer);
    return { lastSequence: reader.count(), ceiling: reader.count() };
  }

  async #ownEnd(id: number): Promise<StreamEnd | undefined> {
    const { served, records } = this.parts;
    const stream = served.get(id);
    if (stream === undefined || !(await stream.barrier())) return undefined;
    return { lastSequence: stream.state().lastSequence, ceiling: records.get("mirrorCeilings")?.[id] ?? 0 };
  }
}

function hasOwnSequences(config: StreamConfig): boolean {
  return config.mirror === undefined && !isHeld(config);
}
