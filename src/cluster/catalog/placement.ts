import type { StreamConfig } from "../../stream/config.js";
import { Refusal } from "../../stream/refusal.js";
import type { Member, StreamDefinition } from "../definition.js";

export interface Landscape {
  readonly members: readonly Member[];
  readonly definitions: Iterable<StreamDefinition>;
  /** It is up, has caught up, and is not about to stop. */
  readonly isAvailable: (node: string) => boolean;
  readonly leaderOf: (group: number) => string | undefined;
}

export function noSuitablePeers(why: string): Refusal {
  return new Refusal(400, 10005, `no suitable peers for placement, ${why}`);
}

/** Tags are compared without regard to case, as on nats-server. */
export function hasTags(held: readonly string[], wanted: readonly string[]): boolean {
  return wanted.every((tag) => held.some((other) => other.toLowerCase() === tag.toLowerCase()));
}

/**
 * As many of the configured replicas as can be placed, keeping those of `current` that may stay. New ones go to
 * the nodes that hold least, and the one of a new stream's that leads least comes first.
 */
export function place(
  landscape: Landscape,
  config: StreamConfig,
  current: StreamDefinition | undefined,
  shunned?: string,
): string[] {
  const held = new Map<string, number>();
  const led = new Map<string, number>();
  const count = (counts: Map<string, number>, node: string): void =>
    void counts.set(node, (counts.get(node) ?? 0) + 1);
  for (const { id, replicas } of landscape.definitions) {
    for (const node of replicas) count(held, node);
    count(led, landscape.leaderOf(id) ?? replicas[0]!);
  }
  const leader = current && landscape.leaderOf(current.id);
  const by =
    (...measures: ((node: string) => number | boolean)[]) =>
    (a: string, b: string): number =>
      measures
        .map((measure) => Number(measure(a)) - Number(measure(b)))
        .find((difference) => difference !== 0) ?? (a < b ? -1 : 1);
  const isAway = (node: string): boolean => !landscape.isAvailable(node);

  const chosen = landscape.members
    .filter(
      ({ name, tags, removed }) =>
        !removed && name !== shunned && hasTags(tags, config.placement?.tags ?? []),
    )
    .map(({ name }) => name)
    .sort(
      by(
        (node) => current?.replicas.includes(node) !== true,
        (node) => node !== leader,
        isAway,
        (node) => held.get(node) ?? 0,
      ),
    )
    .slice(0, config.num_replicas);
  return current === undefined ? chosen.sort(by(isAway, (node) => led.get(node) ?? 0)) : chosen;
}

/** The nodes that hold as many replicated streams as they may, `current` aside. */
export function crowdedNodes(
  definitions: Iterable<StreamDefinition>,
  streamsMax: number,
  current: StreamDefinition | undefined,
): Set<string> {
  const held = new Map<string, number>();
  for (const { id, kind, replicas } of definitions) {
    if (kind === "sessions" || replicas.length === 1 || id === current?.id) continue;
    for (const node of replicas) held.set(node, (held.get(node) ?? 0) + 1);
  }
  // A lowered limit moves nothing.
  const staying = current !== undefined && current.replicas.length > 1 ? current.replicas : [];
  return new Set([...held.keys()].filter((node) => held.get(node)! >= streamsMax && !staying.includes(node)));
}

/** Why a stream that a client has asked for cannot have these replicas. */
export function checkPlacement(
  landscape: Landscape,
  config: StreamConfig,
  replicas: readonly string[],
): Refusal | undefined {
  const tags = config.placement?.tags ?? [];
  if (replicas.length < config.num_replicas) {
    return noSuitablePeers(
      tags.length > 0 ? `tags not matched [${tags.map((tag) => `'${tag}'`).join(", ")}]` : "too few servers",
    );
  }
  const available = replicas.filter((node) => landscape.isAvailable(node));
  return available.length * 2 > replicas.length ? undefined : noSuitablePeers("peer offline");
}
