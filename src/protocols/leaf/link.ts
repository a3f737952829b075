import type { Rights } from "../../auth/rights.js";
import type { Allocation } from "../../platform/budget.js";
import type { Account } from "../../routing/account.js";
import { RemoteDestination, type RemoteInterest, type Share } from "../../routing/audience.js";
import type { ClientStats } from "../../routing/clients.js";
import { ACK_PREFIX, presenceSubject } from "../../routing/leaves.js";
import { type LeafArrival, type LeafEnd, type Message, subscriptionBytes } from "../../routing/message.js";
import { forbiddenInSchedule, scheduleHeadersOf } from "../../routing/publish-rights.js";
import { isCommand } from "../../routing/reserved.js";
import { isValidSubject } from "../../subject/syntax.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { LinkErrorText } from "./handshake.js";
import { type InterestListener, LOOP_PREFIX, queueFromWire, queueOnWire } from "./interest.js";
import { type AccountPolicy, staysOnSite, type SubjectGate } from "./policy.js";
import type { LeafLinkReport } from "./report.js";
import type { LeafSocket, TrafficHandler } from "./socket.js";

/** Of one link. The rest are logged as details, so that a publisher in a loop cannot fill the log. */
const DROPS_WARNED_MAX = 10;
const NO_QUEUES: readonly string[] = [];
/** A delivery is sent to its target, with the subject that it shows after the last number of its ack subject. */
const DELIVERY_REPLY = /^(\$JS\.ACK\.(?:[^.]*\.){6}[^@]*)@(.+)$/s;
/** A hub with gateways puts this before a reply subject, and takes an answer without it too. */
const GATEWAY_PREFIX = /^_GR_\.[^.]+\.[^.]+\./;

/** What a handshake has settled. */
export interface LinkTerms {
  readonly account: Account;
  /** The other server's. Its cluster is its own name if it is standalone. */
  readonly name: string;
  readonly cluster: string;
  readonly domain: string;
  readonly version: string;
  /** The other server's name for the account, if it has said. */
  readonly remoteAccount: string;
  readonly leadsToHub: boolean;
  readonly isIsolated: boolean;
  readonly incoming: SubjectGate | undefined;
  readonly outgoing: SubjectGate | undefined;
  /** Of the user that the other end logged in as, if that user is restricted. */
  readonly rights: Rights | undefined;
  /** The most that the other end takes, if it has said. */
  readonly payloadBytesMax: number;
}

/** What the links of one account share. */
export interface LinkSite {
  readonly policy: AccountPolicy;
  readonly loopSubject: string;
  /** The queue group by which a hub chooses one node of this cluster. Undefined on a standalone server. */
  readonly choiceQueue: string | undefined;
}

/** A link that is up: it puts the other end's interest in an account's router, and carries messages both ways. */
export class LeafLink implements TrafficHandler, InterestListener, LeafLinkReport {
  readonly terms: LinkTerms;
  readonly end: LeafEnd;
  droppedMessages = 0;
  readonly #socket: LeafSocket;
  readonly #context: LeafContext;
  readonly #site: LinkSite;
  readonly #destination = new RemoteDestination((target, message, share) =>
    this.#send(target, message, share),
  );
  /** For a message that names no queue group. */
  readonly #plainArrival: LeafArrival;
  readonly #interests = new Map<string, RemoteInterest>();
  readonly #presence: RemoteInterest;
  readonly #memory: Allocation;
  /**
   * A leaf that knows of no server but itself cannot be part of a loop. Its subject is kept here until it tells of a
   * second, or a thousand leaves would each be told of all the others.
   */
  #loneLoopSubject: string | undefined = undefined;
  #passesLoopSubjects: boolean;
  /** The last subject that was found fit to come in, so that a run of them is checked once. */
  #approvedSubject = "";

  constructor(socket: LeafSocket, context: LeafContext, site: LinkSite, terms: LinkTerms) {
    const { leadsToHub } = terms;
    this.terms = terms;
    this.#socket = socket;
    this.#context = context;
    this.#site = site;
    // A cluster's name has no blank.
    const cluster =
      leadsToHub || terms.cluster === "" ? `${context.settings.serverId} ${socket.stats.id}` : terms.cluster;
    this.end = {
      cluster,
      isHub: leadsToHub,
      accepts: (target, message, queue) => this.#accepts(target, message, queue),
    };
    this.#plainArrival = this.#arrivalFor(NO_QUEUES);
    this.#memory = context.sockets.budget.allocation("subscriptions");
    this.#passesLoopSubjects = leadsToHub;
    this.#presence = this.#interestIn(presenceSubject(cluster), "", 1);
    terms.account.router.addRemote(this.#presence);
  }

  get stats(): ClientStats {
    return this.#socket.stats;
  }

  get name(): string {
    return this.terms.name;
  }

  get domain(): string {
    return this.terms.domain;
  }

  get version(): string {
    return this.terms.version;
  }

  get account(): string {
    return this.terms.account.name;
  }

  get user(): string {
    return this.#socket.user ?? "";
  }

  get host(): string {
    return this.#socket.connection.remote.host;
  }

  get port(): number {
    return this.#socket.connection.remote.port;
  }

  get leadsToHub(): boolean {
    return this.terms.leadsToHub;
  }

  get isDialled(): boolean {
    return this.#socket.isDialled;
  }

  get isIsolated(): boolean {
    return this.terms.isIsolated;
  }

  get isWebSocket(): boolean {
    return this.#socket.connection.kind === "websocket";
  }

  get isTls(): boolean {
    return this.#socket.connection.tls !== undefined;
  }

  get pendingBytes(): number {
    return this.#socket.pendingBytes;
  }

  get subscriptionCount(): number {
    return this.#interests.size;
  }

  subscriptions(): Iterable<RemoteInterest> {
    return this.#interests.values();
  }

  kick(): void {
    this.#socket.close("Kicked", "it was kicked");
  }

  fail(error: ProtocolError): void {
    this.#socket.fail(error);
  }

  failAsLoop(): void {
    const text = `${LinkErrorText.loop} account=${JSON.stringify(this.account)}`;
    const detail = `what this server subscribes to has come back to it by way of ${this.name}, so messages would go round`;
    this.fail(new ProtocolError(text, detail));
  }

  /** Takes its interest out of the router. */
  release(): void {
    for (const interest of this.#interests.values()) this.terms.account.router.removeRemote(interest);
    this.terms.account.router.removeRemote(this.#presence);
    this.#interests.clear();
    this.#memory.set(0);
  }

  wants(filter: string, queue: string): boolean {
    if (queue === this.#site.choiceQueue && !this.leadsToHub) return false;
    return (this.terms.incoming?.passesSome(filter) ?? true) || filter.startsWith(LOOP_PREFIX);
  }

  tell(line: Buffer): void {
    this.#socket.sendBytes(line);
  }

  onInterest(filter: string, queue: string, weight: number): void {
    if (filter.startsWith(LOOP_PREFIX)) return this.#onLoopSubject(filter, weight);
    if (staysOnSite(filter, this.#site.policy) || this.terms.outgoing?.passesSome(filter) === false) return;
    this.#put(filter, queueFromWire(queue), weight);
  }

  onMessage(message: Message, queues: readonly string[]): void {
    const { stats } = this;
    stats.inMessages++;
    stats.inBytes += message.end - message.start;
    if (message.subject !== this.#approvedSubject && !this.#admits(message.subject)) return;
    message.leaf = queues.length === 0 ? this.#plainArrival : this.#arrivalFor(queues.map(queueFromWire));
    const { rights, account } = this.terms;
    const scheduled =
      rights &&
      message.headerBytes > 0 &&
      forbiddenInSchedule(rights.permissions, scheduleHeadersOf(message));
    if (scheduled) return this.onSkipped(`its user may not schedule messages with ${scheduled}`);
    if (message.reply === "") account.router.publish(message);
    else this.#routeWithReply(message);
  }

  onSkipped(cause: string): void {
    const level = ++this.droppedMessages <= DROPS_WARNED_MAX ? "warn" : "debug";
    this.#context.logger[level](
      `The leaf link with ${this.name} in ${this.account} dropped a message: ${cause}`,
    );
  }

  #arrivalFor(queues: readonly string[]): LeafArrival {
    const { choiceQueue } = this.#site;
    const isChosen = !this.leadsToHub || choiceQueue === undefined || queues.includes(choiceQueue);
    return { cluster: this.end.cluster, isFromHub: this.leadsToHub, queues, isChosen };
  }

  #onLoopSubject(subject: string, weight: number): void {
    if (subject === this.#site.loopSubject) return weight > 0 ? this.failAsLoop() : undefined;
    const lone = this.#loneLoopSubject;
    if (!this.#passesLoopSubjects) {
      if (lone === undefined || lone === subject)
        return void (this.#loneLoopSubject = weight > 0 ? subject : undefined);
      this.#passesLoopSubjects = true;
      this.#put(lone, "", 1);
    }
    this.#put(subject, "", weight);
  }

  #put(subject: string, queue: string, weight: number): void {
    const { router } = this.terms.account;
    const key = queue === "" ? subject : `${subject} ${queue}`;
    const known = this.#interests.get(key);
    if ((known?.weight ?? 0) === weight) return;
    const bytes = subscriptionBytes(subject, queue);
    // A link that went on without some of its interest would lose messages with nobody the wiser.
    if (known === undefined && !this.#memory.admits(bytes))
      throw new ProtocolError(
        ErrorText.tooManySubscriptions,
        "the memory budget has no room for its subscriptions",
      );
    if (weight === 0) {
      this.#interests.delete(key);
      this.#memory.release(bytes);
    } else {
      const added = this.#interestIn(subject, queue, weight);
      this.#interests.set(key, added);
      if (known === undefined) this.#memory.draw(bytes);
      router.addRemote(added);
      // A dead link goes on taking a queue group's share from the living, as it does a leaf cluster's API requests.
      if (queue !== "") this.#socket.watchClosely();
    }
    if (known !== undefined) router.removeRemote(known);
  }

  #interestIn(subject: string, queue: string, weight: number): RemoteInterest {
    const [endpoint, leaf, destination] = [this.#socket, this.end, this.#destination];
    return { subject, queue, endpoint, shared: false, silent: false, leaf, destination, weight };
  }

  /** The other end subscribes to wildcards, which may span subjects that it must not be sent. */
  #accepts(target: string, message: Message, queue: string): boolean {
    const { outgoing, payloadBytesMax } = this.terms;
    if (this.#socket.stopped || staysOnSite(target, this.#site.policy) || message.trace?.only === true)
      return false;
    if (outgoing !== undefined && !outgoing.passesTo(target, queue)) return false;
    const bytes = message.end - message.start;
    if (bytes <= payloadBytesMax) return true;
    this.onSkipped(
      `one on ${target} has ${bytes} bytes, and the other end's max_payload is ${payloadBytesMax}`,
    );
    return false;
  }

  #send(target: string, message: Message, { queues }: Share): void {
    const { subject } = message;
    let routing = message.reply;
    if (routing !== "") this.terms.rights?.noteRequest(routing, undefined);
    if (subject !== target && routing.startsWith(ACK_PREFIX)) routing += `@${subject}`;
    if (queues.length > 0)
      routing = `${routing === "" ? "|" : `+ ${routing}`} ${queues.map(({ queue }) => queueOnWire(queue)).join(" ")}`;
    this.#socket.sendMessage(target, routing, message);
  }

  #admits(subject: string): boolean {
    const { incoming, rights, account } = this.terms;
    // nats-server takes a publish with wildcards as text, so only the shape of its tokens is judged.
    if (staysOnSite(subject, this.#site.policy) || !isValidSubject(subject.replaceAll(">", "_")))
      return false;
    // A hub may send what it was not asked for, since a wildcard spans it, so only a leaf's user is at fault.
    if (rights === undefined) return this.#approve(subject, incoming?.passes(subject) ?? true);
    const outcomes = account.router.border?.mappings?.outcomes(subject) ?? [subject];
    const isScreened = (each: string): boolean =>
      account.screen !== undefined && each.startsWith(account.screen.prefix);
    if (!outcomes.some((each) => incoming?.denies(each) === true || isScreened(each))) {
      const isAllowed = rights.permissions.responses
        ? rights.permissions.mayPublish(subject)
        : incoming?.passes(subject);
      if (isAllowed !== false || rights.takeGrant(subject) !== undefined) return true;
    }
    this.onSkipped(`its user may not publish to ${subject}`);
    return false;
  }

  #approve(subject: string, isFit: boolean): boolean {
    if (isFit) this.#approvedSubject = subject;
    return isFit;
  }

  #routeWithReply(message: Message): void {
    const { router } = this.terms.account;
    const reply = message.reply.replace(GATEWAY_PREFIX, "");
    if (!reply.startsWith(ACK_PREFIX)) {
      // Whoever answered would be commanding a server.
      if (isCommand(reply)) return this.onSkipped(`its reply subject is ${reply}`);
      message.reply = reply;
      return void router.publish(message);
    }
    const [, ackSubject = reply, shown = message.subject] = DELIVERY_REPLY.exec(reply) ?? [];
    router.publishTo(message.subject, { ...message, subject: shown, reply: ackSubject });
  }
}
