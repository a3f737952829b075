import { isSameSet } from "../../group/membership-steps.js";
import { FORMAT_VERSION } from "../../storage/format.js";
import type { StreamConfig } from "../../stream/config.js";
import { Refusal } from "../../stream/refusal.js";
import { STREAM_NOT_FOUND, UNAVAILABLE } from "../../stream/refusals.js";
import { Serial } from "../../support/serial.js";
import { msToNanoseconds } from "../../support/time.js";
import type { NodeCore } from "../core.js";
import {
  type Member,
  type StreamDefinition,
  hostsOf,
  titleOf,
  withReplicas,
  withoutLeavers,
} from "../definition.js";
import { sessionsConfig } from "../session-groups.js";
import type { Catalog, CatalogCommand, CatalogContents } from "./catalog.js";
import type { Definitions } from "./definitions.js";
import { type Landscape, checkPlacement, crowdedNodes, noSuitablePeers, place } from "./placement.js";

const NOT_A_REPLICA = new Refusal(400, 10040, "peer not a member");
const NOT_A_MEMBER = new Refusal(400, 10044, "server is not a member of the cluster");
const NOWHERE_TO_GO = new Refusal(503, 10075, "peer remap failed");

type Outcome<T> = { readonly commands: readonly CatalogCommand[]; readonly result: T } | Refusal;

/** Changes the catalog, on its leader: one change at a time, each decided from the state that it will follow. */
export class Registrar {
  /** Undefined on a standalone server. */
  surroundings: Pick<Landscape, "isAvailable" | "leaderOf"> | undefined;
  /** A tag's prefix, such as `az:`. No two replicas of a group go to nodes that share such a tag. */
  uniqueTag: string | undefined;
  /** On one node. It binds what clients ask for, and never keeps a lost replica from being replaced. */
  replicatedStreamsMax = Infinity;
  readonly #changes = new Serial();

  constructor(
    private readonly core: NodeCore,
    private readonly definitions: Definitions,
    private readonly catalog: () => Catalog | undefined,
  ) {}

  putStream(account: string, decide: () => StreamConfig | Refusal): Promise<StreamDefinition | Refusal> {
    return this.#change((contents) => {
      const config = decide();
      if (config instanceof Refusal) return config;
      const old = this.definitions.of(account).get(config.name);
      const replicas = this.#replicasFor(contents, config, old);
      if (replicas instanceof Refusal) return replicas;
      const definition: StreamDefinition = old
        ? { ...withReplicas(old, replicas), config }
        : this.#define(contents, account, config, replicas);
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
      const members = [...contents.members.values()].filter(({ removed }) => !removed).length;
      const feasible = sessionsConfig(Math.min(replicasWanted, Math.max(1, members)));
      const replicas = this.#replicasFor(contents, feasible, undefined, Infinity);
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
      const replicas = place(this.#landscape(contents), definition.config, definition, node);
      return replicas.length < definition.replicas.length
        ? NOWHERE_TO_GO
        : putting([withReplicas(definition, replicas)]);
    });
  }

  /** Its streams are moved by `mend`. */
  removeServer(node: string): Promise<true | Refusal> {
    return this.#change(({ members, definitions }) => {
      const member = members.get(node);
      if (member === undefined || member.removed) return NOT_A_MEMBER;
      if ([...members.values()].filter(({ removed }) => !removed).length === 1) return NOWHERE_TO_GO;
      // Only a stream's own leader can move it, and without this node these can have none.
      const stranded = [...definitions.values()].find(
        ({ replicas, volatile }) => !volatile && replicas.length <= 2 && replicas.includes(node),
      );
      if (stranded !== undefined && this.surroundings?.isAvailable(node) === false)
        return wouldStrand(stranded);
      return { commands: [{ kind: "putMember", member: { ...member, removed: true } }], result: true };
    });
  }

  putMembers(members: readonly Member[]): Promise<true | Refusal> {
    return this.#change(() => ({
      commands: members.map((member) => ({ kind: "putMember", member })),
      result: true,
    }));
  }

  /** Lets groups write this release's format, once every node that reads their logs has offered it. */
  raiseFormat(voters: readonly string[]): Promise<true | Refusal> {
    return this.#change(({ format, members, definitions }) => {
      if (format >= FORMAT_VERSION) return putting([]);
      const staying = [...members.values()].filter(({ removed }) => !removed).map(({ name }) => name);
      const readers = [...voters, ...staying, ...[...definitions.values()].flatMap(hostsOf)];
      const isOffered = readers.every((name) => (members.get(name)?.format ?? 1) >= FORMAT_VERSION);
      return { commands: isOffered ? [{ kind: "raiseFormat", format: FORMAT_VERSION }] : [], result: true };
    });
  }

  /** Moves replicas off removed nodes, and gives streams that are short of replicas the nodes that have come. */
  mend(): Promise<true | Refusal> {
    return this.#change((contents) => {
      const planned = new Map(contents.definitions);
      const mended: StreamDefinition[] = [];
      for (const definition of contents.definitions.values()) {
        const staying = definition.replicas.filter((node) => contents.members.get(node)?.removed !== true);
        if (staying.length === definition.config.num_replicas) continue;
        const landscape = this.#landscape({ ...contents, definitions: planned });
        if (definition.volatile && !definition.replicas.every(landscape.isAvailable)) continue;
        const placed = place(landscape, definition.config, definition).filter((node) =>
          landscape.isAvailable(node),
        );
        const replicas = [...new Set([...staying, ...placed])].slice(0, definition.config.num_replicas);
        if (replicas.length === 0 || isSameSet(replicas, definition.replicas)) continue;
        mended.push(withReplicas(definition, replicas));
        planned.set(definition.id, mended.at(-1)!);
      }
      return putting(mended);
    });
  }

  /** A volatile stream ends with its node's process. If that node was removed, it starts again on another. */
  replaceVolatile(): Promise<true | Refusal> {
    return this.#change((contents) => {
      const commands: CatalogCommand[] = [];
      let id = contents.lastId;
      for (const old of contents.definitions.values()) {
        if (!old.volatile) continue;
        const landscape = this.#landscape(contents);
        const isGone = (node: string): boolean =>
          contents.members.get(node)?.removed === true && !landscape.isAvailable(node);
        if (!old.replicas.every(isGone)) continue;
        const replicas = place(landscape, old.config, undefined);
        if (checkPlacement(landscape, old.config, replicas) !== undefined) continue;
        const definition = { ...old, id: ++id, replicas, founders: replicas };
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
    streamsMax = this.replicatedStreamsMax,
  ): readonly string[] | Refusal {
    if (this.surroundings === undefined) return [this.core.self];
    const placing = ({ num_replicas, placement }: StreamConfig): string =>
      JSON.stringify([num_replicas, placement?.tags ?? []]);
    if (old !== undefined && placing(old.config) === placing(config)) return old.replicas;
    const landscape = this.#landscape(contents);
    const isLimited = config.num_replicas > 1 && streamsMax < Infinity;
    const crowded = crowdedNodes(isLimited ? contents.definitions.values() : [], streamsMax, old);
    const members = landscape.members.filter(({ name }) => !crowded.has(name));
    const replicas = place({ ...landscape, members }, config, old);
    if (replicas.length < config.num_replicas && crowded.size > 0)
      return noSuitablePeers(`too many servers are at the max_ha_assets of ${streamsMax}`);
    return checkPlacement(landscape, config, replicas) ?? replicas;
  }

  #landscape({ members, definitions }: CatalogContents): Landscape {
    const { isAvailable = () => false, leaderOf = () => undefined } = this.surroundings ?? {};
    return { members: [...members.values()], definitions: definitions.values(), isAvailable, leaderOf };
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

function putting(definitions: readonly StreamDefinition[]): Outcome<true> {
  return { commands: definitions.map((definition) => ({ kind: "putStream", definition })), result: true };
}
