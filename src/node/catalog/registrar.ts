import { isSameSet } from "../../replica/membership-steps.js";
import { FORMAT_VERSION } from "../../store/frames.js";
import type { StreamConfig } from "../../streams/machine/config.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { STREAM_NOT_FOUND } from "../../streams/machine/refusals.js";
import { Serial } from "../../support/serial.js";
import { msToNanoseconds } from "../../support/time.js";
import type { NodeCore } from "../core.js";
import {
  type Member,
  type StreamDefinition,
  hostsOf,
  reservationOf,
  sequenceBound,
  titleOf,
  withFloor,
  withReplicas,
  withoutLeavers,
} from "../definition.js";
import type { Profile } from "../../mesh/mesh.js";
import { sessionsConfig } from "../session-groups.js";
import type { Catalog, CatalogCommand, CatalogContents } from "./catalog.js";
import type { Definitions } from "./definitions.js";
import { type Candidate, Landscape, NO_SPACE, noSuitablePeers } from "./placement.js";

const NOT_A_REPLICA = new Refusal(400, 10040, "peer not a member");
const NOT_A_MEMBER = new Refusal(400, 10044, "server is not a member of the cluster");
const NOWHERE_TO_GO = new Refusal(503, 10075, "peer remap failed");

type Outcome<T> = { readonly commands: readonly CatalogCommand[]; readonly result: T } | Refusal;

/** What the registrar of a cluster knows besides the catalog. */
export interface ClusterView {
  readonly clusterName: string;
  /** Undefined for a node that is down. */
  profileOf(node: string): Profile | undefined;
  leaderOf(group: number): string | undefined;
}

/** Changes the catalog, on its leader: one change at a time, each decided from the state that it will follow. */
export class Registrar {
  /** Undefined on a standalone server. */
  view: ClusterView | undefined;
  /** A tag's prefix, such as `az:`. No two replicas of a group go to nodes that share such a tag. */
  uniqueTag: string | undefined;
  /** On one node. It binds what clients ask for, and never keeps a lost replica from being replaced. */
  replicatedStreamsMax = Infinity;
  /** The last `mend` left a group short of replicas or zones, so room that is freed is a reason for another. */
  hasUnmended = false;
  readonly #changes = new Serial();

  constructor(
    private readonly core: NodeCore,
    private readonly definitions: Definitions,
    private readonly catalog: () => Catalog | undefined,
    private readonly ownBytesMax: () => Candidate["bytesMax"],
  ) {}

  /** `floor` is a sequence that the stream is to resume above. */
  putStream(
    account: string,
    decide: () => StreamConfig | Refusal,
    floor?: number,
  ): Promise<StreamDefinition | Refusal> {
    return this.#change((contents) => {
      const config = decide();
      if (config instanceof Refusal) return config;
      const old = this.definitions.of(account).get(config.name);
      const replicas = this.#replicasFor(contents, config, old);
      if (replicas instanceof Refusal) return replicas;
      let definition: StreamDefinition = old
        ? { ...withReplicas(old, replicas), config }
        : this.#define(contents, account, config, replicas);
      // The configuration will no longer say where its sequences began.
      const firstSequence = old?.config.first_seq ?? 0;
      if (firstSequence > (config.first_seq ?? 0) && definition.restoredThrough === undefined)
        definition = { ...definition, restoredThrough: firstSequence - 1 };
      if (floor !== undefined)
        definition = withFloor(definition, { sequence: floor, atMs: this.core.clock.nowMs() });
      return { commands: [{ kind: "putStream", definition }], result: definition };
    });
  }

  stage(account: string, decide: () => StreamConfig | Refusal): Promise<StreamDefinition | Refusal> {
    return this.#change((contents) => {
      const config = decide();
      if (config instanceof Refusal) return config;
      const replicas = this.#replicasFor(contents, config, undefined);
      if (replicas instanceof Refusal) return replicas;
      const definition: StreamDefinition = {
        ...this.#define(contents, account, config, replicas),
        staged: true,
      };
      return { commands: [{ kind: "putStream", definition }], result: definition };
    });
  }

  reveal(
    id: number,
    restoredThrough: number,
    check: (config: StreamConfig) => StreamConfig | Refusal,
  ): Promise<StreamDefinition | Refusal> {
    return this.#change(({ definitions }) => {
      const old = definitions.get(id);
      if (old === undefined) return STREAM_NOT_FOUND;
      if (!old.staged) return { commands: [], result: old };
      const checked = check(old.config);
      if (checked instanceof Refusal) return checked;
      const definition = { ...old, staged: undefined, restoredThrough, version: old.version + 1 };
      return { commands: [{ kind: "putStream", definition }], result: definition };
    });
  }

  discard(id: number): Promise<true | Refusal> {
    return this.#change<true>(({ definitions }) => ({
      commands: definitions.get(id)?.staged ? [{ kind: "deleteStream", id }] : [],
      result: true,
    }));
  }

  /** Makes the account's group of sessions, unless it has one. `mend` gives it the replicas that cannot be had yet. */
  putSessions(account: string, replicasWanted: number): Promise<true | Refusal> {
    return this.#change((contents) => {
      if (this.definitions.sessionsByAccount.has(account)) return putting([]);
      const config = sessionsConfig(replicasWanted);
      const placeable = this.#landscape(contents).place({ config }).replicas.length;
      const replicas = this.#replicasFor(
        contents,
        sessionsConfig(Math.max(1, placeable)),
        undefined,
        Infinity,
      );
      if (replicas instanceof Refusal) return replicas;
      return putting([{ ...this.#define(contents, account, config, replicas), kind: "sessions" }]);
    });
  }

  /** Gives whether any of them existed. */
  deleteStreams(ids: readonly number[]): Promise<boolean | Refusal> {
    return this.#change(({ definitions }) => {
      const commands = ids
        .filter((id) => definitions.has(id))
        .map((id) => ({ kind: "deleteStream", id }) as const);
      return { commands, result: commands.length > 0 };
    });
  }

  /** Deletes a stream whose mirrors may lack some of its sequences, and which cannot be asked for them afterwards. */
  deleteOrigin(id: number, mirrors: readonly number[], lastSequence: number): Promise<boolean | Refusal> {
    return this.#change(({ definitions }) => {
      if (!definitions.has(id)) return { commands: [], result: false };
      const floor = { sequence: lastSequence, atMs: this.core.clock.nowMs() };
      const commands = mirrors
        .flatMap((mirror) => definitions.get(mirror) ?? [])
        .map((mirror): CatalogCommand => ({ kind: "putStream", definition: withFloor(mirror, floor) }));
      return { commands: [...commands, { kind: "deleteStream", id }], result: true };
    });
  }

  /** These streams may have acknowledged messages that no replica has, and are to resume above any such sequence. */
  abandonSequences(ids: readonly number[]): Promise<true | Refusal> {
    return this.#change(({ definitions }) => {
      const atMs = this.core.clock.nowMs();
      const raised = ids
        .flatMap((id) => definitions.get(id) ?? [])
        .map((old) => ({
          ...withFloor(old, { sequence: sequenceBound(old, atMs), atMs, isLost: true }),
          version: old.version + 1,
        }));
      return putting(raised);
    });
  }

  /** A stream's leader has brought its group to this version's replicas. */
  settle(id: number, version: number): Promise<true | Refusal> {
    return this.#change(({ definitions }) => {
      const definition = definitions.get(id);
      const isNews = definition?.version === version && definition.leaving.length > 0;
      return putting(isNews ? [withoutLeavers(definition)] : []);
    });
  }

  removePeer(id: number, node: string): Promise<true | Refusal> {
    return this.#change((contents) => {
      const definition = contents.definitions.get(id);
      if (definition === undefined) return STREAM_NOT_FOUND;
      if (!definition.replicas.includes(node)) return NOT_A_REPLICA;
      // With nowhere to go it would be put straight back.
      const { config } = definition;
      const { replicas } = this.#landscape(contents).place({ config, current: definition, shunned: node });
      return replicas.length < definition.replicas.length
        ? NOWHERE_TO_GO
        : putting([withReplicas(definition, replicas)]);
    });
  }

  /** Its streams are moved by `mend`. */
  removeServer(node: string): Promise<true | Refusal> {
    return this.#change((contents) => {
      const { members, definitions } = contents;
      const member = members.get(node);
      if (member === undefined || member.removed) return NOT_A_MEMBER;
      if ([...members.values()].filter(({ removed }) => !removed).length === 1) return NOWHERE_TO_GO;
      // Only a stream's own leader can move it, and without this node these can have none.
      const stranded = [...definitions.values()].find(
        ({ replicas, volatile }) => !volatile && replicas.length <= 2 && replicas.includes(node),
      );
      if (stranded !== undefined && !this.#isAvailable(node)) return wouldStrand(stranded);
      const landscape = this.#landscape(contents);
      for (const current of definitions.values()) {
        if (current.volatile || !isSameSet(current.replicas, [node])) continue;
        const { replicas, refusal } = landscape.place({ config: current.config, current, shunned: node });
        if (replicas.length === 0) return hasNowhereToGo(current, refusal!);
        landscape.replace(current, withReplicas(current, replicas));
      }
      return { commands: [{ kind: "putMember", member: { ...member, removed: true } }], result: true };
    });
  }

  putMembers(members: readonly Member[]): Promise<true | Refusal> {
    return this.#change(() => ({
      commands: members.map((member) => ({ kind: "putMember", member })),
      result: true,
    }));
  }

  /**
   * Lets groups write this release's format, once every node that reads their logs has offered it. Gives the nodes that
   * have not, or undefined if it was raised before.
   */
  raiseFormat(voters: readonly string[]): Promise<string[] | undefined | Refusal> {
    return this.#change(({ format, members, definitions }) => {
      if (format >= FORMAT_VERSION) return { commands: [], result: undefined };
      const staying = [...members.values()].filter(({ removed }) => !removed).map(({ name }) => name);
      const readers = new Set([...voters, ...staying, ...[...definitions.values()].flatMap(hostsOf)]);
      const behind = [...readers].filter((name) => (members.get(name)?.format ?? 1) < FORMAT_VERSION).sort();
      const commands = behind.length === 0 ? [{ kind: "raiseFormat", format: FORMAT_VERSION } as const] : [];
      return { commands, result: behind };
    });
  }

  /** Moves replicas off removed nodes and out of a shared zone, and gives short streams the nodes that have come. */
  mend(): Promise<true | Refusal> {
    return this.#change((contents) => {
      const landscape = this.#landscape(contents);
      const isWell = (definition: StreamDefinition): boolean =>
        definition.replicas.filter((node) => contents.members.get(node)?.removed !== true).length ===
          definition.config.num_replicas && !landscape.sharesZone(definition);
      const mended: StreamDefinition[] = [];
      this.hasUnmended = false;
      for (const current of contents.definitions.values()) {
        if (isWell(current)) continue;
        if (current.volatile && !current.replicas.every((node) => this.#isAvailable(node))) continue;
        const { replicas } = landscape.place({ config: current.config, current, isRepair: true });
        const isChanged = replicas.length > 0 && !isSameSet(replicas, current.replicas);
        const next = isChanged ? withReplicas(current, replicas) : current;
        this.hasUnmended ||= !isWell(next);
        if (!isChanged) continue;
        mended.push(next);
        landscape.replace(current, next);
      }
      return putting(mended);
    });
  }

  /** A volatile stream ends with its node's process. If that node was removed, it starts again on another. */
  replaceVolatile(): Promise<true | Refusal> {
    return this.#change((contents) => {
      const commands: CatalogCommand[] = [];
      let id = contents.lastId;
      const landscape = this.#landscape(contents);
      const isGone = (node: string): boolean =>
        contents.members.get(node)?.removed === true && !this.#isAvailable(node);
      for (const old of contents.definitions.values()) {
        if (!old.volatile || !old.replicas.every(isGone)) continue;
        const { replicas, refusal } = landscape.place({ config: old.config });
        this.hasUnmended ||= refusal !== undefined;
        if (refusal !== undefined) continue;
        const definition = { ...old, id: ++id, replicas, founders: replicas };
        landscape.replace(old, definition);
        commands.push({ kind: "deleteStream", id: old.id }, { kind: "putStream", definition });
      }
      return { commands, result: true };
    });
  }

  /** Makes this node the cluster's only member, and the only replica of each stream that it holds. The rest go. */
  keepOnly(holds: (id: number) => boolean): Promise<true | Refusal> {
    const { self } = this.core;
    return this.#change(({ definitions, members }) => {
      const others = [...members.values()].filter(({ name }) => name !== self);
      const commands: CatalogCommand[] = others.map((member) => ({
        kind: "putMember",
        member: { ...member, removed: true },
      }));
      for (const definition of definitions.values()) {
        const { id } = definition;
        const kept = { ...withoutLeavers(withReplicas(definition, [self])), founders: [] };
        commands.push(holds(id) ? { kind: "putStream", definition: kept } : { kind: "deleteStream", id });
      }
      return { commands, result: true };
    });
  }

  idle(): Promise<void> {
    return this.#changes.idle();
  }

  #define(
    { lastId }: CatalogContents,
    account: string,
    config: StreamConfig,
    replicas: readonly string[],
  ): StreamDefinition {
    return {
      id: lastId + 1,
      account,
      created: msToNanoseconds(this.core.clock.nowMs()),
      version: 1,
      config,
      replicas,
      leaving: [],
      founders: replicas,
      departed: [],
      volatile: config.storage === "memory" && replicas.length === 1,
    };
  }

  #replicasFor(
    contents: CatalogContents,
    config: StreamConfig,
    old: StreamDefinition | undefined,
    replicatedMax = this.replicatedStreamsMax,
  ): readonly string[] | Refusal {
    const { view } = this;
    const placing = ({ num_replicas, placement }: StreamConfig): string =>
      JSON.stringify([num_replicas, placement?.tags ?? []]);
    let replicas = old?.replicas ?? [this.core.self];
    if (view !== undefined) {
      // A name that is already stored is let be, so that the stream can still be updated.
      const cluster = config.placement?.cluster ?? view.clusterName;
      if (cluster !== view.clusterName && cluster !== old?.config.placement?.cluster)
        return noSuitablePeers();
      if (old === undefined || placing(old.config) !== placing(config)) {
        const choice = this.#landscape(contents).place({ config, current: old, replicatedMax });
        if (choice.refusal !== undefined) return choice.refusal;
        replicas = choice.replicas;
      }
    }
    const grows = reservationOf(config) > (old === undefined ? 0 : reservationOf(old.config));
    return !grows || this.#landscape(contents).hasRoom(replicas, config, old)
      ? replicas
      : NO_SPACE[config.storage];
  }

  #landscape({ members, definitions }: CatalogContents): Landscape {
    const { view, uniqueTag } = this;
    const own = this.ownBytesMax();
    const candidates =
      view === undefined
        ? [{ name: this.core.self, tags: [], bytesMax: own, isAvailable: true }]
        : [...members.values()]
            .filter(({ removed }) => !removed)
            .map((member) => this.#candidateOf(member, own));
    const rules = {
      uniqueTag: view && uniqueTag,
      leaderOf: (id: number) => view?.leaderOf(id),
    };
    return new Landscape(candidates, definitions.values(), rules);
  }

  /** A node that has not stated a limit, or is down and limited by its disk alone, is taken to be like this one. */
  #candidateOf(member: Member, own: Candidate["bytesMax"]): Candidate {
    const { name } = member;
    const profile = this.view?.profileOf(name);
    const { tags, bytesMax } = profile ?? member;
    const memory = bytesMax === undefined ? own.memory : (bytesMax.memory ?? Number.MAX_SAFE_INTEGER);
    const file = bytesMax?.file ?? profile?.diskBytes ?? own.file;
    return { name, tags, bytesMax: { memory, file }, isAvailable: this.#isAvailable(name) };
  }

  #isAvailable(node: string): boolean {
    const profile = this.view?.profileOf(node);
    return profile?.ready === true && !profile.leaving;
  }

  #change<T>(decide: (contents: CatalogContents) => Outcome<T>): Promise<T | Refusal> {
    return this.#changes.run(async () => {
      const catalog = this.catalog();
      // Even a refusal is an answer about the present, which a deposed leader does not know.
      if (catalog === undefined || !(await catalog.group.barrier())) return UNAVAILABLE;
      const outcome = decide(catalog.contents);
      if (outcome instanceof Refusal) return outcome;
      try {
        return outcome.commands.length === 0 || (await catalog.change(outcome.commands))
          ? outcome.result
          : UNAVAILABLE;
      } catch (error) {
        this.core.store.context.halt(error);
        return UNAVAILABLE;
      }
    });
  }
}

function wouldStrand(definition: StreamDefinition): Refusal {
  const why = `${titleOf(definition)} cannot move while that server is down`;
  const remedy =
    definition.kind === undefined ? "Start the server, or delete the stream" : "Start the server";
  return new Refusal(503, 10075, `peer remap failed, ${why}. ${remedy}`);
}

function hasNowhereToGo(definition: StreamDefinition, { description }: Refusal): Refusal {
  const why = `that server has the only replica of ${titleOf(definition)}, and there are ${description}`;
  return new Refusal(503, 10075, `peer remap failed, ${why}`);
}

function putting(definitions: readonly StreamDefinition[]): Outcome<true> {
  return { commands: definitions.map((definition) => ({ kind: "putStream", definition })), result: true };
}
