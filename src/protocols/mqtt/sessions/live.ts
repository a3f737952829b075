// The way that does not touch the log: most QoS 0 publishes and those of NATS clients reach connected devices by the
// router. Its subscriptions here are the server's own, so they never see a message that is published to clients
// alone, as a publish that goes by the log is once it is safe.
import type { Endpoint, Message, Subscription } from "../../../routing/message.js";
import type { Router } from "../../../routing/router.js";
import { SubjectTrie } from "../../../subject/trie.js";
import { fitsAPacket, readMarks } from "./envelope.js";
import { type Terms, addTerms, termsOf } from "./machine/subscriptions.js";
import type { Device, Publication, SubscribeRequest } from "./sessions.js";
import { hasSubject, isHiddenFrom, parseFilter, patternToKeys, subjectToTopic } from "./topics.js";

export interface Listener {
  readonly device: Device;
  deliverLive(publication: Publication, terms: Terms, publisher: Endpoint | undefined): void;
}

/** The listeners that have one subject in common, behind one subscription. */
interface Audience extends Subscription {
  readonly members: Set<Member>;
}

interface Member {
  readonly listener: Listener;
  readonly options: SubscribeRequest;
}

export class LiveSubscriptions {
  readonly #audiences = new Map<string, Audience>();
  readonly #trie = new SubjectTrie<Audience>();

  constructor(private readonly router: Router) {}

  /** Until the returned function is called. */
  add(listener: Listener, options: SubscribeRequest): () => void {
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
    const audience = this.#audiences.get(subject) ?? this.#open(subject);
    audience.members.add(member);
    return () => {
      if (!audience.members.delete(member) || audience.members.size > 0) return;
      this.#audiences.delete(subject);
      this.#trie.remove(subject, audience);
      this.router.unsubscribe(audience);
    };
  }

  #open(subject: string): Audience {
    const deliver = (message: Message): boolean => this.#deliver(audience, message);
    const audience: Audience = {
      subject,
      queue: "",
      endpoint: undefined,
      shared: true,
      members: new Set(),
      deliver,
    };
    this.#audiences.set(subject, audience);
    this.#trie.insert(subject, audience);
    this.router.subscribe(audience);
    return audience;
  }

  /** A shared subscription is a queue group, named by its whole filter. */
  #joinShare(subject: string, pattern: string, { listener, options }: Member): () => void {
    const deliver = (message: Message): boolean => {
      const publication = isHiddenFrom(pattern, message.subject) ? undefined : publicationOf(message);
      if (publication !== undefined) listener.deliverLive(publication, termsOf(options), message.origin);
      return publication !== undefined;
    };
    const subscription = { subject, queue: options.filter, endpoint: undefined, shared: true, deliver };
    this.router.subscribe(subscription);
    return () => this.router.unsubscribe(subscription);
  }

  /** The first audience that matches serves them all, so that overlapping subscriptions get one copy. */
  #deliver(audience: Audience, message: Message): boolean {
    const audiences = this.#trie.match(message.subject);
    if (audiences[0] !== audience) return false;
    const takers = new Map<Listener, Terms>();
    for (const { members } of audiences) {
      for (const { listener, options } of members) {
        const isOwn = options.noLocal && message.origin === listener.device;
        if (!isOwn && !isHiddenFrom(options.filter, message.subject)) addTerms(takers, listener, options);
      }
    }
    const publication = takers.size === 0 ? undefined : publicationOf(message);
    if (publication === undefined) return false;
    for (const [listener, terms] of takers) listener.deliverLive(publication, terms, message.origin);
    return true;
  }
}

/** A NATS request's reply subject is its response topic. */
function publicationOf({
  subject,
  reply,
  bytes,
  start,
  end,
  headerBytes,
  origin,
}: Message): Publication | undefined {
  const topic = subjectToTopic(subject);
  if (topic === undefined || !fitsAPacket(topic)) return undefined;
  const { retain, properties: own } = readMarks(bytes, start, headerBytes);
  const isAsked = reply !== "" && own.responseTopic === undefined && fitsAPacket(reply);
  const properties = isAsked
    ? { ...own, responseTopic: subjectToTopic(reply), requester: origin?.user }
    : own;
  return { topic, payload: bytes.subarray(start + headerBytes, end), qos: 0, retain, properties };
}
