import type { ConnectionType } from "../config/access.js";
import type { Random } from "../platform/random.js";
import { Denial, type Identity, type Login, type Verdict } from "./identity.js";
import { Roster, type RosterOptions } from "./roster.js";
import { prepareSecrets, Secrets, type Asker, type Match } from "./secrets.js";

const NONCE_BYTES = 12;
const UNKNOWN_ASKER: Asker = { host: "", isWaiting: () => true };

/** Decides who gets in, for every way in. */
export class Authenticator {
  readonly #random: Random;
  readonly #secrets: Secrets;
  readonly #watchers = new Set<() => void>();
  #roster: Roster;

  constructor(options: RosterOptions, random: Random) {
    this.#random = random;
    this.#secrets = new Secrets(random);
    this.#roster = new Roster(options);
  }

  /** Whether any user has a subject closed to its subscriptions. */
  get restrictsSubscribing(): boolean {
    return this.#roster.restrictsSubscribing;
  }

  /** Whether there are any credentials to present. */
  isGuarded(type: ConnectionType): boolean {
    return this.#roster.isGuarded(type);
  }

  /** Whether a client without credentials may do everything. */
  isOpen(type: ConnectionType): boolean {
    return this.#roster.isOpen(type);
  }

  /** Whether clients are told that they need some. */
  asksForCredentials(type: ConnectionType): boolean {
    return this.#roster.isGuarded(type) && !this.#roster.hasStandIn(type);
  }

  timeoutMs(type: ConnectionType): number {
    return this.#roster.timeoutMs(type);
  }

  /** Who a device that logged in earlier is now, by its user's name alone. Undefined if there is no such user. */
  deviceUser(name: string): Identity | undefined {
    return this.#roster.deviceUser(name);
  }

  /** For one connection to sign. Undefined when no user has an nkey. */
  newNonce(): string | undefined {
    return this.#roster.hasNkeys ? this.#random.bytes(NONCE_BYTES).toString("base64url") : undefined;
  }

  /** Who a login is if its secret is right. */
  claimant(login: Login): Verdict {
    return this.#roster.claim(login).outcome;
  }

  /** It waits only for bcrypt, and never rejects. The verdict is by the options in force when it is given. */
  authenticate(login: Login, asker: Asker = UNKNOWN_ASKER): Verdict | Promise<Verdict> {
    const roster = this.#roster;
    const { outcome, proof } = roster.claim(login);
    if (proof === undefined || outcome instanceof Denial) return outcome;
    const match = this.#secrets.compare(proof.given, proof.secret, asker);
    if (typeof match === "string") return judge(outcome, match);
    return match.then(
      (found) => (roster === this.#roster ? judge(outcome, found) : this.authenticate(login, asker)),
      (error: unknown) => new Denial(`its bcrypt hash could not be checked: ${String(error)}`),
    );
  }

  /** Loads what judging by these options needs. */
  prepare(options: RosterOptions): Promise<void> {
    return prepareSecrets(new Roster(options).secrets);
  }

  /** Puts new options in force, and has every front end judge its clients again. */
  reload(options: RosterOptions): void {
    this.#roster = new Roster(options);
    this.#secrets.keepOnly(this.#roster.secrets);
    for (const watcher of this.#watchers) watcher();
  }

  /** Calls back after each reload, until the result is called. */
  watch(watcher: () => void): () => void {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }
}

function judge(identity: Identity, match: Match): Verdict {
  if (match === "right") return identity;
  if (match === "busy") return new Denial("too many logins are waiting for bcrypt", true);
  const { user } = identity;
  return new Denial(user === "" ? "its token is wrong" : `the password of ${JSON.stringify(user)} is wrong`);
}
