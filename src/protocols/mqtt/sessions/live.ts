// The way that does not touch the log: most QoS 0 publishes and those of NATS clients reach connected devices by the
// router. Its subscriptions here are the server's own, so they never see a message that is published to clients
// alone, as a publish that goes by the log is once it is safe.
import type { Endpoint, Message, Subscription } from "../../../routing/message.js";
import type { Router } from "../../../routing/router.js";
import { SubjectTrie } from "../../../subject/trie.js";
import { fitsAPacket, readHeaders } from "./envelope.js";
import { type DeliveryOptions, deliveryOptionsOf, mergeDeliveryOptions } from "./machine/subscriptions.js";
import type { Publication, SubscribeRequest } from "./sessions.js";
import { hasSubject, isHiddenFrom, parseFilter, patternToKeys, subjectToTopic } from "./topics.js";
import type { Device } from "./window.js";

export interface LiveSubscriber {
  readonly device: Device;
  deliverLive(publication: Publication, terms: DeliveryOptions, publisher: Endpoint | undefined): void;
}

/** The listeners that have one subject in common, behind one subscription. */
interface SubjectGroup extends Subscription {
  readonly members: Set<Member>;
}

interface Member {
  readonly listener: LiveSubscriber;
  readonly options: SubscribeRequest;
}

interface Match {
  readonly subject: string;
  /** The first group that matches serves them all, so that overlapping subscriptions get one copy. */
  readonly servedBy: SubjectGroup;
  readonly takers: ReadonlyMap<LiveSubscriber, DeliveryOptions>;
}

export class LiveSubscriptions {
  readonly #router: Router;
  readonly #groups = new Map<string, SubjectGroup>();
  readonly #trie = new SubjectTrie<SubjectGroup>();
  /** For the last message, unless a subscription has come or gone since, or the match depended on its publisher. */
  #lastMatch: Match | undefined = undefined;

  constructor(router: Router) {
    this.#router = router;
  }

  /** Until the returned function is called. */
  add(listener: LiveSubscriber, options: SubscribeRequest): () => void {
    const { share, pattern } = parseFilter(options.filter);
    const member = { listener, options };
    const subjects = hasSubject(pattern) ? patternToKeys(pattern) : [];
    const removals = subjects.map((subject) =>
      share === undefined ? this.#join(subject, member) : this.#joinShare(subject, pattern, member),
    );
    return () => {
      for (const remove of removals) remove();
    };
  }

  #join(subject: string, member: Member): () => void {
    const group = this.#groups.get(subject) ?? this.#open(subject);
    group.members.add(member);
    this.#lastMatch = undefined;
    return () => {
      this.#lastMatch = undefined;
      if (!group.members.delete(member) || group.members.size > 0) return;
      this.#groups.delete(subject);
      this.#trie.remove(subject, group);
      this.#router.unsubscribe(group);
    };
  }

  #open(subject: string): SubjectGroup {
    const deliver = (message: Message): boolean => this.#deliver(group, message);
    const group: SubjectGroup = {
      subject,
      queue: "",
      endpoint: undefined,
      shared: true,
      members: new Set(),
      deliver,
    };
    this.#groups.set(subject, group);
    this.#trie.insert(subject, group);
    this.#router.subscribe(group);
    return group;
  }

  /** A shared subscription is a queue group, named by its whole filter. */
  #joinShare(subject: string, pattern: string, { listener, options }: Member): () => void {
    const deliver = (message: Message): boolean => {
      const publication = isHiddenFrom(pattern, message.subject) ? undefined : publicationOf(message);
      if (publication !== undefined)
        listener.deliverLive(publication, deliveryOptionsOf(options), message.origin);
      return publication !== undefined;
    };
    const subscription = { subject, queue: options.filter, endpoint: undefined, shared: true, deliver };
    this.#router.subscribe(subscription);
    return () => this.#router.unsubscribe(subscription);
  }

  #deliver(group: SubjectGroup, message: Message): boolean {
    const last = this.#lastMatch;
    const match = last?.subject === message.subject ? last : this.#match(group, message);
    const isServed = match?.servedBy === group && match.takers.size > 0;
    const publication = isServed ? publicationOf(message) : undefined;
    if (publication === undefined) return false;
    for (const [listener, terms] of match!.takers) listener.deliverLive(publication, terms, message.origin);
    return true;
  }

  /** Undefined if another group serves the message. */
  #match(group: SubjectGroup, { subject, origin }: Message): Match | undefined {
    const groups = this.#trie.match(subject);
    if (groups[0] !== group) return undefined;
    const takers = new Map<LiveSubscriber, DeliveryOptions>();
    let hasNoLocal = false;
    for (const { members } of groups) {
      for (const { listener, options } of members) {
        hasNoLocal ||= options.noLocal;
        const isOwn = options.noLocal && origin === listener.device;
        if (!isOwn && !isHiddenFrom(options.filter, subject)) mergeDeliveryOptions(takers, listener, options);
      }
    }
    const match = { subject, servedBy: group, takers };
    this.#lastMatch = hasNoLocal ? undefined : match;
    return match;
  }
}

/** A NATS request's reply subject is its response topic. */
function publicationOf(message: Message): Publication | undefined {
  const { subject, reply, bytes, start, end, headerBytes, origin } = message;
  const topic = subjectToTopic(subject);
  if (topic === undefined || !fitsAPacket(topic)) return undefined;
  const { retain, properties: own } = readHeaders(bytes, start, headerBytes);
  const isAsked = reply !== "" && own.responseTopic === undefined && fitsAPacket(reply);
  const properties = isAsked
    ? { ...own, responseTopic: subjectToTopic(reply), requester: origin?.user }
    : own;
  return { topic, payload: bytes.subarray(start + headerBytes, end), qos: 0, retain, properties };
}
