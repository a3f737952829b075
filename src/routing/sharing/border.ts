// Messages cross between accounts on the node where they are published, and are then routed in the other
// account like any of its own. Other nodes only deliver, so each subscriber gets one copy.
import type { SharingKind } from "../../config/account-options.js";
import { IMPORT_CHAIN_MAX } from "../../config/sharing-rules.js";
import { ANY_TAIL, isSubjectSubset, subjectsOverlap } from "../../subject/syntax.js";
import type { SubjectTransform } from "../../subject/transform.js";
import { SubjectTrie } from "../../subject/trie.js";
import type { Mappings } from "../mappings.js";
import type { Endpoint, Message, Reach, Subscriber } from "../message.js";
import type { Router } from "../router.js";

/** Anyone in the exporter may publish to a stream, which must not be a way to command the importer's server. */
const SERVER_SUBJECTS = /^\$(?:JS\.(?!EVENT\.)|SYS\.REQ\.)/;

/** One import, as the way from one account into another. */
export interface Crossing {
  readonly kind: SharingKind;
  readonly from: Router;
  readonly to: Router;
  readonly toAccount: string;
  readonly transform: SubjectTransform;
  readonly allowsTrace: boolean;
  /** For a service: gives the request as the exporter is to see it, and routes it with `route`. */
  readonly request?: (message: Message, route: (request: Message) => boolean) => boolean;
}

/** The crossings that a message has taken, last first. */
export interface Path {
  readonly crossing: Crossing;
  readonly before: Path | undefined;
  readonly length: number;
}

/** What happens at the edge of one account: its mappings, and the imports that lead out of it and into it. */
export class Border {
  readonly #exits = new SubjectTrie<Crossing>();
  readonly #entrances: { from: Router; back: SubjectTransform }[] = [];
  /** A push consumer tells its subscribers apart by identity, so each has one stand-in. */
  readonly #standIns = new Map<Crossing, WeakMap<Subscriber, Subscriber>>();

  constructor(
    readonly mappings: Mappings | undefined,
    exits: readonly Crossing[],
    entrances: readonly Crossing[],
  ) {
    for (const crossing of exits) {
      this.#exits.insert(crossing.transform.source, crossing);
      this.#standIns.set(crossing, new WeakMap());
    }
    for (const { kind, from, transform } of entrances) {
      if (kind === "stream") this.#entrances.push({ from, back: transform.reverse() });
    }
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
      const path = { crossing, before, length: (before?.length ?? 0) + 1 };
      if (carry(target, message, reach, path)) taken = true;
    }
    return taken;
  }

  exitsFor(subject: string): readonly Crossing[] {
    return this.#exits.match(subject);
  }

  hasInterest(subject: string, queue: string | undefined): boolean {
    return this.#streams(subject).some(({ to, transform }) =>
      to.hasInterest(transform.apply(subject), queue),
    );
  }

  /** The importers' subscribers. One whose filter is just this subject under its other name shows this name. */
  subscribers(subject: string): Subscriber[] {
    return this.#streams(subject).flatMap((crossing) => {
      const there = crossing.transform.apply(subject);
      const standIns = this.#standIns.get(crossing);
      return crossing.to.subscribers(there).map((subscriber) => {
        const { queue, endpoint } = subscriber;
        const standIn = standIns?.get(subscriber) ?? {
          subject: subscriber.subject === there ? subject : ANY_TAIL,
          queue,
          endpoint,
        };
        standIns?.set(subscriber, standIn);
        return standIn;
      });
    });
  }

  congestedEndpoint(subject: string): Endpoint | undefined {
    for (const { to, transform } of this.#streams(subject)) {
      const endpoint = to.congestedEndpoint(transform.apply(subject));
      if (endpoint) return endpoint;
    }
    return undefined;
  }

  /** A client of this account has subscribed or unsubscribed, which exporters' watchers may care about. */
  onInterest(filter: string): void {
    for (const { from, back } of this.#entrances) {
      if (isSubjectSubset(filter, back.source)) from.tellWatchers(back.apply(filter));
      else if (subjectsOverlap(filter, back.source)) from.tellWatchers(back.destinationFilter);
    }
  }

  #streams(subject: string): Crossing[] {
    return this.#exits.match(subject).filter(({ kind }) => kind === "stream");
  }
}

function mayCross(crossing: Crossing, reach: Reach, path: Path | undefined): boolean {
  if (crossing.kind === "service") {
    // Users choose where deliveries go, and must not be able to make requests of another account with them.
    if (reach === "clients") return false;
    // The exporter has had it already.
    if (path?.crossing.kind === "stream" && path.crossing.from === crossing.to) return false;
  }
  // The config has no cycle of one kind of import, but may have one of both kinds or through a mapping.
  for (let step = path; step; step = step.before) if (step.crossing === crossing) return false;
  return (path?.length ?? 0) < IMPORT_CHAIN_MAX;
}

function carry(target: string, message: Message, reach: Reach, path: Path): boolean {
  const { to, toAccount, transform, allowsTrace, request } = path.crossing;
  if (message.trace?.only === true && !allowsTrace) return true;
  const there = transform.apply(target);
  const subject = message.subject === target ? there : message.subject;
  const moved = { ...message, subject };
  if (message.trace) {
    moved.trace = allowsTrace ? message.trace : undefined;
    const event = request ? { type: "si", from: target } : { type: "se" };
    moved.trace?.note({ ...event, acc: toAccount, to: there });
  }
  if (request) return request(moved, (each) => to.publish(each, path));
  if (reach === "clients" || SERVER_SUBJECTS.test(there)) return to.publishTo(there, moved, path);
  return to.route(there, moved, reach, path);
}
