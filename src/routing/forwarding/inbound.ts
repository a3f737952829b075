import type { Peer } from "../../cluster/links/mesh.js";
import type { Logger } from "../../platform/logger.js";
import { ByteReader } from "../../support/bytes.js";
import type { Account, Accounts } from "../account.js";
import type { Endpoint } from "../message.js";
import { Destination, type RemoteInterest } from "../remote.js";
import { type Interest, keyOf, readInterest } from "./interest.js";
import { MessageReader } from "./messages.js";
import type { Outbound } from "./outbound.js";

/** What the peer wants of one account. */
interface Wants {
  readonly destination: Destination;
  readonly byKey: Map<string, RemoteInterest>;
}

/** What comes from one peer: its interest, which lasts as long as the link, and its messages. */
export class Inbound {
  readonly #accounts: Accounts;
  readonly #logger: Logger;
  readonly #peer: Peer;
  readonly #outbound: Outbound;
  /** Stands for all of the peer's clients. */
  readonly #endpoint: Endpoint;
  /** The same for each of its users who has made a request. */
  readonly #byUser = new Map<string, Endpoint>();
  readonly #wants = new Map<Account, Wants>();

  constructor(accounts: Accounts, logger: Logger, peer: Peer, outbound: Outbound) {
    this.#accounts = accounts;
    this.#logger = logger;
    this.#peer = peer;
    this.#outbound = outbound;
    this.#endpoint = new LinkEndpoint(peer, undefined);
  }

  /** Throws if the frame is malformed. */
  onInterest(frame: Buffer): void {
    for (const reader = new ByteReader(frame); !reader.done;) this.#apply(readInterest(reader));
  }

  /** Throws if the frame is malformed. */
  onMessages(frame: Buffer): void {
    const record = new MessageReader(frame);
    let account = this.#accounts.global;
    while (record.next()) {
      if (record.account !== account.name) account = this.#accounts.get(record.account);
      this.#deliver(account, record);
    }
  }

  close(): void {
    for (const [{ router }, { byKey }] of this.#wants) {
      for (const interest of byKey.values()) router.removeRemote(interest);
    }
    this.#wants.clear();
  }

  #apply(interest: Interest): void {
    const { subject, queue, shared, weight } = interest;
    const account = this.#accounts.get(interest.account);
    const { destination, byKey } = this.#wantsOf(account);
    const key = keyOf(interest);
    const known = byKey.get(key);
    if (weight === 0) {
      byKey.delete(key);
      if (known) account.router.removeRemote(known);
    } else if (known && queue !== "") {
      known.weight = weight;
    } else {
      const endpoint = shared ? undefined : this.#endpoint;
      const added = { subject, queue, endpoint, shared, destination, weight };
      byKey.set(key, added);
      account.router.addRemote(added);
      // Watchers see a subscriber come and another go, and never a moment without one.
      if (known) account.router.removeRemote(known);
    }
  }

  #wantsOf(account: Account): Wants {
    let wants = this.#wants.get(account);
    if (!wants) {
      const destination = new Destination((target, message, share) =>
        this.#outbound.addMessage(account.name, target, message, share),
      );
      this.#wants.set(account, (wants = { destination, byKey: new Map() }));
    }
    return wants;
  }

  #endpointOf(user: string | undefined): Endpoint {
    if (user === undefined) return this.#endpoint;
    let endpoint = this.#byUser.get(user);
    if (!endpoint) this.#byUser.set(user, (endpoint = new LinkEndpoint(this.#peer, user)));
    return endpoint;
  }

  #deliver(account: Account, record: MessageReader): void {
    const { target, trace } = record;
    const message = record.isPrivate ? { ...record.message, isPrivate: true } : record.message;
    // The server's subscriptions tell its own messages from clients' requests by their having no origin.
    const anonymous = record.fromServer && (record.shared || record.queues.some(({ shared }) => shared));
    message.origin = anonymous ? undefined : this.#endpointOf(record.user);
    try {
      if (trace === undefined) return account.router.accept(target, message, record);
      this.#accounts.tracer
        ?.resume(trace, this.#peer.name, account, message)
        .follow(message, (traced) => account.router.accept(target, traced, record));
    } catch (error) {
      // The frame is not at fault, and remaking the link would cost every other message on it.
      const cause = error instanceof Error ? (error.stack ?? error.message) : String(error);
      this.#logger.error(`Could not deliver to ${target} from ${this.#peer.name}: ${cause}`);
    }
  }
}

class LinkEndpoint implements Endpoint {
  readonly #peer: Peer;

  constructor(
    peer: Peer,
    readonly user: string | undefined,
  ) {
    this.#peer = peer;
  }

  get congested(): boolean {
    return this.#peer.congested("core");
  }

  whenDrained(callback: () => void): void {
    this.#peer.whenDrained("core", callback);
  }

  holdReads(): () => void {
    return this.#peer.holdCore();
  }
}
