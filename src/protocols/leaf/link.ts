import type { Allocation } from "../../platform/budget.js";
import { RemoteDestination, type RemoteInterest, type Share } from "../../routing/audience.js";
import { ACK_PREFIX, presenceSubject } from "../../routing/leaves.js";
import { type LeafEnd, type Message, subscriptionBytes } from "../../routing/message.js";
import { atQos0 } from "../mqtt/sessions/envelope.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { LinkErrorText } from "./handshake.js";
import { Intake } from "./intake.js";
import { type InterestListener, LOOP_PREFIX, queueFromWire, queueOnWire } from "./interest.js";
import { staysOnSite } from "./policy.js";
import type { LeafLinkReport } from "./report.js";
import type { LeafSocket, TrafficHandler } from "./socket.js";
import type { LinkSite, LinkTerms } from "./terms.js";

/** Of one link. The rest are logged as details, so that a publisher in a loop cannot fill the log. */
const DROPS_WARNED_MAX = 10;

/** A link that is up: it puts the other end's interest in an account's router, and carries messages both ways. */
export class LeafLink implements TrafficHandler, InterestListener {
  readonly socket: LeafSocket;
  readonly terms: LinkTerms;
  readonly end: LeafEnd;
  readonly isIsolated: boolean;
  /** Its queue is the link's place. */
  readonly presence: RemoteInterest;
  readonly report: LeafLinkReport;
  readonly interests = new Map<string, RemoteInterest>();
  droppedMessages = 0;
  readonly #context: LeafContext;
  readonly #site: LinkSite;
  readonly #intake: Intake;
  readonly #destination = new RemoteDestination((target, message, share) =>
    this.#send(target, message, share),
  );
  readonly #memory: Allocation;
  /**
   * A leaf that knows of no server but itself cannot be part of a loop. Its subject is kept here until it tells of a
   * second, or a thousand leaves would each be told of all the others.
   */
  #loneLoopSubject: string | undefined = undefined;
  #passesLoopSubjects: boolean;
  #isReleased = false;

  /** `place` is the same for a link that is to replace this one. Undefined if no other can. */
  constructor(
    socket: LeafSocket,
    context: LeafContext,
    site: LinkSite,
    terms: LinkTerms,
    place: string | undefined,
  ) {
    const { leadsToHub } = terms;
    const id = `${context.settings.serverId}/${socket.stats.id}`;
    const cluster = leadsToHub || terms.cluster === "" ? id : terms.cluster;
    this.socket = socket;
    this.terms = terms;
    this.isIsolated = terms.isIsolated;
    this.end = {
      cluster,
      isHub: leadsToHub,
      isOwn: true,
      accepts: (target, message, queue) => this.#accepts(target, message, queue),
    };
    this.#context = context;
    this.#site = site;
    this.#intake = new Intake({
      terms,
      site,
      cluster,
      limits: socket,
      onDropped: (cause) => this.onSkipped(cause),
    });
    this.#memory = context.sockets.budget.allocation("subscriptions");
    this.#passesLoopSubjects = leadsToHub;
    this.presence = this.#interestIn(presenceSubject(cluster), place ?? id, 1);
    this.report = reportOf(this);
    context.accounts.global.router.addRemote(this.presence);
  }

  get payloadBytesMax(): number {
    return this.terms.account.settings.limits.payloadBytesMax;
  }

  failAsLoop(): void {
    const { account, name } = this.terms;
    const detail = `what this server subscribes to has come back to it by way of ${name}, so messages would go round`;
    this.socket.fail(
      new ProtocolError(`${LinkErrorText.loop} account=${JSON.stringify(account.name)}`, detail),
    );
  }

  failAsReplaced(): void {
    const detail =
      "a server of the same name has linked again, so this link was dead, or the name is in use twice, or that server has two remotes for this hub";
    this.socket.fail(new ProtocolError(LinkErrorText.duplicate, detail));
  }

  /** Takes its interest out of the routers. */
  release(): void {
    if (this.#isReleased) return;
    this.#isReleased = true;
    for (const interest of this.interests.values()) this.terms.account.router.removeRemote(interest);
    this.#context.accounts.global.router.removeRemote(this.presence);
    this.interests.clear();
    this.#memory.set(0);
  }

  wants(filter: string, queue: string): boolean {
    if (queue === this.#site.choiceQueue && !this.end.isHub) return false;
    return (this.terms.incoming?.passesSome(filter) ?? true) || filter.startsWith(LOOP_PREFIX);
  }

  tell(line: Buffer): void {
    this.socket.sendBytes(line);
  }

  onInterest(filter: string, queue: string, weight: number): void {
    if (filter.startsWith(LOOP_PREFIX)) return this.#onLoopSubject(filter, weight);
    if (staysOnSite(filter, this.#site.policy) || this.terms.outgoing?.passesSome(filter) === false) return;
    this.#put(filter, queueFromWire(queue), weight);
  }

  onMessage(message: Message, queues: readonly string[]): void {
    const { stats } = this.socket;
    stats.inMessages++;
    stats.inBytes += message.end - message.start;
    this.#intake.take(message, queues);
  }

  onSkipped(cause: string): void {
    const { name, account } = this.terms;
    const level = ++this.droppedMessages <= DROPS_WARNED_MAX ? "warn" : "debug";
    this.#context.logger[level](`The leaf link with ${name} in ${account.name} dropped a message: ${cause}`);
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
    const known = this.interests.get(key);
    if ((known?.weight ?? 0) === weight) return;
    const bytes = subscriptionBytes(subject, queue);
    if (known === undefined) this.#drawOrFail(bytes);
    if (weight === 0) {
      this.interests.delete(key);
      this.#memory.release(bytes);
    } else {
      const added = this.#interestIn(subject, queue, weight);
      this.interests.set(key, added);
      router.addRemote(added);
      // A dead link goes on taking a queue group's share from the living, as it does a leaf cluster's API requests.
      if (queue !== "") this.socket.watchClosely();
    }
    if (known !== undefined) router.removeRemote(known);
  }

  /** A link that went on without some of its interest would lose messages with nobody the wiser. */
  #drawOrFail(bytes: number): void {
    const { subscriptionsMax } = this.terms.account.settings.limits;
    if (!this.socket.isDialled && this.interests.size >= subscriptionsMax)
      throw new ProtocolError(
        ErrorText.tooManySubscriptions,
        `the account's max_subscriptions is ${subscriptionsMax}`,
      );
    if (!this.#memory.admits(bytes))
      throw new ProtocolError(
        ErrorText.tooManySubscriptions,
        "the memory budget has no room for its subscriptions",
      );
    this.#memory.draw(bytes);
  }

  #interestIn(subject: string, queue: string, weight: number): RemoteInterest {
    const [endpoint, leaf, destination] = [this.socket, this.end, this.#destination];
    return { subject, queue, endpoint, shared: false, silent: false, leaf, destination, weight };
  }

  /** The other end subscribes to wildcards, which may span subjects that it must not be sent. */
  #accepts(target: string, message: Message, queue: string): boolean {
    const { account, outgoing, sentBytesMax } = this.terms;
    const { stopped, user } = this.socket;
    if (stopped || staysOnSite(target, this.#site.policy) || message.trace?.only === true) return false;
    if (account.screen?.serves(target) === true) return false;
    if (message.isPrivate === true && (user === undefined || user !== message.origin?.user)) return false;
    if (outgoing !== undefined && !outgoing.passesTo(target, queue)) return false;
    const bytes = message.end - message.start;
    if (bytes <= sentBytesMax) return true;
    this.onSkipped(`one on ${target} has ${bytes} bytes, and the other end's max_payload is ${sentBytesMax}`);
    return false;
  }

  #send(target: string, message: Message, { queues }: Share): void {
    const { subject } = message;
    let routing = message.reply;
    if (routing !== "") this.terms.rights?.noteRequest(routing, message.origin?.user);
    if (subject !== target && routing.startsWith(ACK_PREFIX)) routing += `@${subject}`;
    if (queues.length > 0)
      routing = `${routing === "" ? "|" : `+ ${routing}`} ${queues.map(({ queue }) => queueOnWire(queue)).join(" ")}`;
    this.socket.sendMessage(
      target,
      routing,
      message.headerBytes > 0 && !message.leaf ? atQos0(message) : message,
    );
  }
}

function reportOf(link: LeafLink): LeafLinkReport {
  const { socket, interests, terms } = link;
  const { connection, stats, isDialled, user = "" } = socket;
  const { name, domain, version, account, leadsToHub, isIsolated } = terms;
  return {
    stats,
    name,
    domain,
    version,
    account: account.name,
    user,
    ...connection.remote,
    leadsToHub,
    isDialled,
    isIsolated,
    isWebSocket: connection.kind === "websocket",
    isTls: connection.tls !== undefined,
    get pendingBytes() {
      return socket.pendingBytes;
    },
    get droppedMessages() {
      return link.droppedMessages;
    },
    get subscriptionCount() {
      return interests.size;
    },
    subscriptions: () => interests.values(),
    kick: () => socket.close("Kicked", "it was kicked"),
  };
}
