import type { Rights } from "../../auth/rights.js";
import { ACK_PREFIX } from "../../routing/leaves.js";
import type { LeafArrival, Message } from "../../routing/message.js";
import { forbiddenInSchedule, scheduleHeadersOf } from "../../routing/publish-rights.js";
import { isCommand, isCommandSubject } from "../../routing/reserved.js";
import { isLiteralSubject, isValidSubject } from "../../subject/syntax.js";
import { queueFromWire } from "./interest.js";
import { staysOnSite } from "./policy.js";
import type { LinkSite, LinkTerms } from "./terms.js";

/** A delivery is sent to its target, with the subject that it shows after the last number of its ack subject. */
const DELIVERY_REPLY = /^(\$JS\.ACK\.(?:[^.]*\.){6}[^@]*)@(.+)$/s;
/** A hub with gateways puts this before a reply subject, and takes an answer without it too. */
const GATEWAY_PREFIX = /^_GR_\.[^.]+\.[^.]+\./;

export interface IntakeOptions {
  readonly terms: LinkTerms;
  readonly site: LinkSite;
  /** That of the link's `LeafEnd`. */
  readonly cluster: string;
  readonly limits: { readonly maxPayloadBytes: number };
  readonly onDropped: (cause: string) => void;
}

/** Judges the messages that come by one link, and routes those that may enter. */
export class Intake {
  readonly #options: IntakeOptions;
  /** For a message that names no queue group. */
  readonly #plainArrival: LeafArrival;
  /** The last subject that was found fit to enter, so that a run of them is checked once. */
  #approvedSubject = "";

  constructor(options: IntakeOptions) {
    this.#options = options;
    this.#plainArrival = this.#arrivalFor([]);
  }

  take(message: Message, queues: readonly string[]): void {
    const { terms, site, onDropped } = this.#options;
    const { subject } = message;
    message.leaf = queues.length === 0 ? this.#plainArrival : this.#arrivalFor(queues.map(queueFromWire));
    if (message.reply !== "") {
      message.reply = message.reply.replace(GATEWAY_PREFIX, "");
      // Whoever answered would be commanding a server.
      if (isCommand(message.reply) && !message.reply.startsWith(ACK_PREFIX))
        return onDropped(`its reply subject is ${message.reply}`);
    }
    if (subject === this.#approvedSubject) return this.#route(message);
    // nats-server takes a publish with wildcards as text, so only the shape of its tokens is judged.
    if (staysOnSite(subject, site.policy) || !isValidSubject(subject.replaceAll(">", "_"))) return;
    if (terms.rights !== undefined) return this.#takeRestricted(terms.rights, message);
    // A hub sends whatever a wildcard spans, so a subject that this end denies is no fault of the hub's.
    if (terms.incoming?.passes(subject) === false) return;
    this.#approvedSubject = subject;
    this.#route(message);
  }

  #takeRestricted(rights: Rights, message: Message): void {
    const { terms, onDropped } = this.#options;
    const { subject } = message;
    const scheduled = forbiddenInSchedule(rights.permissions, scheduleHeadersOf(message));
    if (scheduled !== undefined) return onDropped(`its user may not schedule messages with ${scheduled}`);
    if (this.#mayPublish(rights, subject)) return this.#route(message);
    const scope = this.#isBarred(subject) ? undefined : rights.takeGrant(subject);
    if (scope === "anyone") this.#route(message);
    else if (scope === "requester") terms.account.router.deliver({ ...message, isPrivate: true }, "clients");
    else onDropped(`its user may not publish to ${subject}`);
  }

  /** As in nats-server, the subject is allowed as it was sent, with a domain's prefix if it has one. */
  #mayPublish({ permissions }: Rights, subject: string): boolean {
    const { incoming } = this.#options.terms;
    const isAllowed = permissions.responses
      ? permissions.mayPublish(subject)
      : incoming?.passes(subject) !== false;
    return isAllowed && !this.#isBarred(subject);
  }

  /** A mapping or a domain's prefix must not be a way round a denial, nor a link round the screen that judges clients. */
  #isBarred(subject: string): boolean {
    const { account, incoming } = this.#options.terms;
    const { router, screen } = account;
    return (router.border?.mappings?.outcomes(subject) ?? [subject]).some(
      (outcome) =>
        incoming?.denies(outcome) === true || (screen !== undefined && outcome.startsWith(screen.prefix)),
    );
  }

  #route(message: Message): void {
    const { terms, limits } = this.#options;
    const { router } = terms.account;
    const { subject: target, reply } = message;
    if (!reply.startsWith(ACK_PREFIX)) return void router.publish(message);
    const [, ackSubject = reply, shown = target] = DELIVERY_REPLY.exec(reply) ?? [];
    // A stream stores a delivery under the subject that it shows, so that is held to the rules of a publish.
    const mayBeStored =
      !isCommandSubject(target) &&
      isLiteralSubject(shown) &&
      message.end - message.start - message.headerBytes <= limits.maxPayloadBytes &&
      (terms.rights === undefined || this.#mayPublish(terms.rights, shown));
    const delivery = { ...message, subject: shown, reply: ackSubject };
    if (mayBeStored) router.publishToAll(target, delivery);
    else router.publishTo(target, delivery);
  }

  #arrivalFor(queues: readonly string[]): LeafArrival {
    const { terms, site, cluster } = this.#options;
    const isChosen = !terms.leadsToHub || site.choiceQueue === undefined || queues.includes(site.choiceQueue);
    return { cluster, isFromHub: terms.leadsToHub, queues, isChosen, redirect: "none" };
  }
}
