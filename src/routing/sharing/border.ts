// Messages cross between accounts on the node where they are published, and are then routed in the other
// account like any of its own. Other nodes only deliver, so each subscriber gets one copy.
import type { Permissions } from "../../auth/permissions.js";
import type { SharingKind } from "../../config/account-options.js";
import { IMPORT_CHAIN_MAX } from "../../config/sharing-rules.js";
import { isSubjectSubset } from "../../subject/syntax.js";
import type { SubjectTransform } from "../../subject/transform.js";
import { SubjectTrie } from "../../subject/trie.js";
import type { Mappings } from "../mappings.js";
import type { Message, Reach } from "../message.js";
import { isCommandSubject } from "../reserved.js";
import type { Router } from "../router.js";
import { withHopCounted, withRequestInfo } from "./requests.js";

const NOWHERE: readonly Hop[] = [];
const WILDCARD_FIRST = /^[*>](?:\.|$)/;

/** One import, as the way from one account into another. */
export interface Crossing {
  readonly kind: SharingKind;
  readonly from: Router;
  readonly to: Router;
  readonly toAccount: string;
  readonly transform: SubjectTransform;
  readonly allowsTrace: boolean;
  /** Undefined for a stream. */
  readonly service?: {
    /** The JSON of `Nats-Request-Info`. */
    describe(message: Message): string;
    /**
     * Gives `route` the request as the exporter is to see it, with a way back for its responses. `rights` are the
     * requester's in the importing account, if it is a client of that account.
     */
    request(message: Message, route: (request: Message) => boolean, rights?: Permissions): boolean;
  };
}

/** The crossings that a message has taken, last first. */
export interface Path {
  readonly crossing: Crossing;
  readonly before: Path | undefined;
  readonly length: number;
}

/** An account that a subject leads into, and the subject's name there. */
export interface Hop {
  readonly router: Router;
  readonly subject: string;
  /** Whether a service import is on the way. */
  readonly isService: boolean;
}

interface Entrance {
  readonly crossing: Crossing;
  readonly back: SubjectTransform;
}

/** What happens at the edge of one account: its mappings, and the imports that lead out of it and into it. */
export class Border {
  /** By the subjects that they have in this account. */
  readonly #exits = new SubjectTrie<Crossing>();
  readonly #entrances = new SubjectTrie<Entrance>();

  constructor(
    readonly mappings: Mappings | undefined,
    exits: readonly Crossing[],
    entrances: readonly Crossing[],
  ) {
    for (const crossing of exits) this.#exits.insert(crossing.transform.source, crossing);
    for (const crossing of entrances) {
      const back = crossing.transform.reverse();
      this.#entrances.insert(back.source, { crossing, back });
    }
  }

  /** Whether any import leads out of the account or into it. */
  get isShared(): boolean {
    return this.#exits.size + this.#entrances.size > 0;
  }

  /** Undefined if a mapping drops it. The server's own messages are not mapped. */
  map(message: Message): Message | undefined {
    if (!this.mappings || !message.origin) return message;
    const subject = this.mappings.apply(message.subject);
    if (subject === message.subject) return message;
    if (subject === undefined) return undefined;
    message.trace?.note({ type: "sm", to: subject });
    return { ...message, subject };
  }

  /** True if anyone in another account took it. */
  cross(target: string, message: Message, reach: Reach, before: Path | undefined): boolean {
    if (this.#exits.size === 0) return false;
    let taken = false;
    for (const crossing of this.#exits.match(target)) {
      if (!mayCross(crossing, reach, before)) continue;
      if (crossing.service && !takesAsRequest(crossing, target, message, reach)) continue;
      if (carry(target, message, reach, extend(before, crossing))) taken = true;
    }
    return taken;
  }

  /** Whether a service import leads to this subject. */
  serves(subject: string): boolean {
    return this.#entrances.match(subject).some(({ crossing }) => crossing.service !== undefined);
  }

  exitsFor(subject: string): readonly Crossing[] {
    return this.#exits.match(subject);
  }

  /** The paths by which some subject of the filter may go one account further. */
  pathsOn(filter: string, before: Path | undefined): Path[] {
    const exits = this.#exits.overlapping(filter).filter((crossing) => mayCross(crossing, "all", before));
    return exits.map((crossing) => extend(before, crossing));
  }

  /** Every account that a message of the server's own on this subject would enter. */
  hops(subject: string, reach: Reach, before?: Path, isBehindService = false): readonly Hop[] {
    if (this.#exits.size === 0) return NOWHERE;
    const hops: Hop[] = [];
    for (const crossing of this.#exits.match(subject)) {
      if (!mayCross(crossing, reach, before)) continue;
      const { to: router, transform, service } = crossing;
      const there = transform.apply(subject);
      const isService = isBehindService || service !== undefined;
      for (const each of (service && router.border?.mappings?.outcomes(there)) ?? [there]) {
        const onward = router.border?.hops(each, reach, extend(before, crossing), isService) ?? NOWHERE;
        hops.push({ router, subject: each, isService }, ...onward);
      }
    }
    return hops;
  }

  /** The subjects by which the clients of a router can send a request to this subject, through service imports. */
  namesIn(router: Router, subject: string, after?: Path): string[] {
    const names = this.mappings?.sourcesOf(subject) ?? [];
    return [subject, ...names].flatMap((name) =>
      this.#entrances.match(name).flatMap(({ crossing, back }) => {
        if (!crossing.service || isOn(after, crossing)) return [];
        const there = back.apply(name);
        if (crossing.from === router) return [there];
        return crossing.from.border?.namesIn(router, there, extend(after, crossing)) ?? [];
      }),
    );
  }

  /** Someone in this account has subscribed or unsubscribed, which watchers in other accounts may care about. */
  onInterest(changed: string, after: Path | undefined): void {
    if (this.#entrances.size === 0) return;
    for (const filter of [changed, ...(this.mappings?.sourcesOf(changed) ?? [])]) {
      for (const { crossing, back } of this.#entrances.overlapping(filter)) {
        if (isOn(after, crossing)) continue;
        const there = isSubjectSubset(filter, back.source) ? back.apply(filter) : back.destinationFilter;
        crossing.from.tellWatchers(there, extend(after, crossing));
      }
    }
  }
}

function extend(before: Path | undefined, crossing: Crossing): Path {
  return { crossing, before, length: (before?.length ?? 0) + 1 };
}

/** The config has no cycle of one kind of import, but may have one of both kinds or through a mapping. */
function isOn(path: Path | undefined, crossing: Crossing): boolean {
  for (let step = path; step; step = step.before) if (step.crossing === crossing) return true;
  return false;
}

function mayCross(crossing: Crossing, reach: Reach, path: Path | undefined): boolean {
  if (crossing.service) {
    // An import of every subject covers the account's inboxes, and was not meant to give away what is sent to them.
    if (reach === "clients" && WILDCARD_FIRST.test(crossing.transform.source)) return false;
    // The exporter has had it already, or it is a delivery or an answer, whose ack has no way back over a stream import.
    const last = path?.crossing;
    if (last?.kind === "stream" && (last.from === crossing.to || reach === "clients")) return false;
  }
  return !isOn(path, crossing) && (path?.length ?? 0) < IMPORT_CHAIN_MAX;
}

function takesAsRequest(crossing: Crossing, target: string, message: Message, reach: Reach): boolean {
  if (message.origin === undefined) return true;
  // A client's message is kept to clients where it must not be a request, so it must not become one further on.
  return reach !== "clients" && crossing.from.keepsRequest?.(target, crossing) !== true;
}

function carry(target: string, message: Message, reach: Reach, path: Path): boolean {
  const { to, toAccount, transform, allowsTrace, service } = path.crossing;
  if (message.trace?.only === true && !allowsTrace) return true;
  const there = transform.apply(target);
  const moved = renamed(message, target, there);
  if (message.trace) {
    moved.trace = allowsTrace ? message.trace : undefined;
    const event = service ? { type: "si", from: target } : { type: "se" };
    moved.trace?.note({ ...event, acc: toAccount, to: there });
  }
  if (!service) return enter(there, moved, reach, path);
  if (message.origin) {
    const rights = path.before === undefined ? message.origin.permissions : undefined;
    return service.request(moved, (request) => to.publish(request, path), rights);
  }

  const mapped = to.border?.mappings ? to.border.mappings.apply(there) : there;
  if (mapped === undefined) return true;
  if (message.reply.startsWith("$JS.ACK.") && to.isTakenByServer(mapped, path)) {
    // A stream stores a message under the subject that it shows, and the export allows no subject but its own.
    const delivery = withHopCounted({ ...moved, subject: mapped });
    return delivery !== undefined && service.request(delivery, (each) => enter(mapped, each, "all", path));
  }
  const request = renamed(moved, there, mapped);
  // Clients read a delivery's place from its reply subject, and answer it through an import of their own.
  if (message.reply.startsWith("$JS."))
    return enter(mapped, withRequestInfo(request, service.describe(request)), reach, path);
  return service.request(request, (each) => enter(mapped, each, reach, path));
}

/** A consumer's delivery shows another subject than it is routed by, and keeps that one. */
function renamed(message: Message, target: string, name: string): Message {
  return { ...message, subject: message.subject === target ? name : message.subject };
}

/** For all but a client's request, which alone may command the server in another account. */
function enter(target: string, message: Message, reach: Reach, path: Path): boolean {
  const { to } = path.crossing;
  if (reach === "clients" || isCommandSubject(target)) return to.publishTo(target, message, path);
  return to.route(target, message, reach, path);
}
