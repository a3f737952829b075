import { createHmac, timingSafeEqual } from "node:crypto";
import { type ConnectionType, isBcryptHash } from "../config/access.js";
import type { Random } from "../platform/random.js";
import { Limiter } from "../support/limiter.js";
import { Watchers } from "../support/watchers.js";
import { Denial, type Identity, type Login, type LoginVerdict } from "./identity.js";
import { Users, type UsersOptions } from "./users.js";

const NONCE_BYTES = 12;
const UNKNOWN_ASKER: Asker = { host: "", isWaiting: () => true };

/** Decides who gets in, for every way in. */
export class Authenticator {
  readonly #random: Random;
  readonly #secrets: Secrets;
  readonly #watchers = new Watchers();
  #users: Users;

  constructor(options: UsersOptions, random: Random) {
    this.#random = random;
    this.#secrets = new Secrets(random);
    this.#users = new Users(options);
  }

  /** Whether any user has a subject closed to its subscriptions. */
  get restrictsSubscribing(): boolean {
    return this.#users.restrictsSubscribing;
  }

  /** Whether there are any credentials to present. */
  isGuarded(type: ConnectionType): boolean {
    return this.#users.isGuarded(type);
  }

  /** Whether a client without credentials may do everything. */
  isOpen(type: ConnectionType): boolean {
    return this.#users.isOpen(type);
  }

  /** Whether clients are told that they need some. */
  asksForCredentials(type: ConnectionType): boolean {
    return this.#users.isGuarded(type) && !this.#users.hasStandIn(type);
  }

  timeoutMs(type: ConnectionType): number {
    return this.#users.timeoutMs(type);
  }

  /** Who a device that logged in earlier is now, by its user's name alone. Undefined if there is no such user. */
  deviceUser(name: string): Identity | undefined {
    return this.#users.deviceUser(name);
  }

  /** For one connection to sign. Undefined when no user has an nkey. */
  newNonce(): string | undefined {
    return this.#users.hasNkeys ? this.#random.bytes(NONCE_BYTES).toString("base64url") : undefined;
  }

  /** Who a login is if its secret is right. */
  claimant(login: Login): LoginVerdict {
    return this.#users.claim(login).outcome;
  }

  /** It waits only for bcrypt, and never rejects. The verdict is by the options in force when it is given. */
  authenticate(login: Login, asker: Asker = UNKNOWN_ASKER): LoginVerdict | Promise<LoginVerdict> {
    const users = this.#users;
    const { outcome, proof } = users.claim(login);
    if (proof === undefined || outcome instanceof Denial) return outcome;
    const match = this.#secrets.compare(proof.given, proof.secret, asker);
    if (typeof match === "string") return judge(outcome, match);
    return match.then(
      (found) => (users === this.#users ? judge(outcome, found) : this.authenticate(login, asker)),
      (error: unknown) => new Denial(`its bcrypt hash could not be checked: ${String(error)}`),
    );
  }

  /** Loads what judging by these options needs. */
  prepare(options: UsersOptions): Promise<void> {
    return prepareSecrets(new Users(options).secrets);
  }

  /** Puts new options in force, and has every front end judge its clients again. */
  reload(options: UsersOptions): void {
    this.#users = new Users(options);
    this.#secrets.keepOnly(this.#users.secrets);
    this.#watchers.notify();
  }

  /** Calls back after each reload, until the result is called. */
  watch(watcher: () => void): () => void {
    return this.#watchers.add(watcher);
  }
}

function judge(identity: Identity, match: Match): LoginVerdict {
  if (match === "right") return identity;
  if (match === "busy") return new Denial("too many logins are waiting for bcrypt", true);
  const { user } = identity;
  return new Denial(user === "" ? "its token is wrong" : `the password of ${JSON.stringify(user)} is wrong`);
}

/** Different guesses that may wait for bcrypt. At the usual cost of 11, the last waits for about half a minute. */
export const HASH_CHECKS_MAX = 256;
/** Of those, from one address, so that one guesser leaves room for everyone else. */
export const HASH_CHECKS_PER_HOST_MAX = 64;

/**
 * bcrypt runs on Node's four pool threads, which the whole process shares. Background disk work takes two,
 * and this takes one, so a journal write still finds one free.
 */
const hashing = new Limiter(1);

export type Match = "right" | "wrong" | "busy";

/** Whoever waits for a comparison. */
export interface Asker {
  /** Where it connects from. Undefined for one that is already in, and so is never turned away as busy. */
  readonly host: string | undefined;
  /** False once it has gone, so that no time is spent on it. */
  isWaiting(): boolean;
}

type VerifyHash = (given: string, hash: string) => Promise<boolean>;

/** Loaded only by a server that has a hash, which keeps the others' starts short. */
const loadBcrypt = (): Promise<{ verify: VerifyHash }> => import("@node-rs/bcrypt");
const verifyBcrypt: VerifyHash = async (given, hash) => (await loadBcrypt()).verify(given, hash);

/**
 * To be awaited before secrets are put in force. An import that fails, as for want of file handles, goes on failing,
 * so leaving it to the first login could refuse right passwords until a restart.
 */
async function prepareSecrets(secrets: Iterable<string>): Promise<void> {
  if ([...secrets].some(isBcryptHash)) await loadBcrypt();
}

interface Check {
  readonly askers: Asker[];
  readonly match: Promise<Match>;
}

/** Compares what a client presents with a configured secret, in a time that tells nothing of the secret. */
export class Secrets {
  readonly #random: Random;
  readonly #verify: VerifyHash;
  #key: Buffer | undefined = undefined;
  /** For each hash, the digest of the text that matched it, so that a fleet which reconnects costs one check. */
  readonly #proven = new Map<string, Buffer>();
  readonly #checks = new Map<string, Check>();
  readonly #checksByHost = new Map<string | undefined, number>();

  constructor(random: Random, verify: VerifyHash = verifyBcrypt) {
    this.#random = random;
    this.#verify = verify;
  }

  compare(given: string, secret: string, asker: Asker): Match | Promise<Match> {
    const digest = this.#digest(given);
    if (!isBcryptHash(secret)) return timingSafeEqual(digest, this.#digest(secret)) ? "right" : "wrong";
    if (given === "") return "wrong";
    if (this.#isProven(secret, digest)) return "right";

    const id = secret + digest.toString("base64");
    const running = this.#checks.get(id);
    if (running !== undefined) {
      running.askers.push(asker);
      return running.match;
    }
    const { host } = asker;
    if (host !== undefined && this.#isFull(host)) return "busy";
    const askers = [asker];
    this.#count(host, +1);
    const match = hashing
      .run(() => this.#check(given, secret, askers))
      .finally(() => {
        this.#checks.delete(id);
        this.#count(host, -1);
      });
    this.#checks.set(id, { askers, match });
    return match;
  }

  /** Forgets what it has learned of any other secret. */
  keepOnly(secrets: ReadonlySet<string>): void {
    for (const hash of this.#proven.keys()) if (!secrets.has(hash)) this.#proven.delete(hash);
  }

  async #check(given: string, hash: string, askers: readonly Asker[]): Promise<Match> {
    if (!askers.some((asker) => asker.isWaiting())) return "busy";
    if (!(await this.#verify(given, hash))) return "wrong";
    this.#proven.set(hash, this.#digest(given));
    return "right";
  }

  #isProven(hash: string, digest: Buffer): boolean {
    const proven = this.#proven.get(hash);
    return proven !== undefined && timingSafeEqual(proven, digest);
  }

  #isFull(host: string): boolean {
    const fromHost = this.#checksByHost.get(host) ?? 0;
    return this.#checks.size >= HASH_CHECKS_MAX || fromHost >= HASH_CHECKS_PER_HOST_MAX;
  }

  #count(host: string | undefined, change: number): void {
    const count = (this.#checksByHost.get(host) ?? 0) + change;
    if (count === 0) this.#checksByHost.delete(host);
    else this.#checksByHost.set(host, count);
  }

  /** Digests have one length, so comparing them does not even tell how long the secret is. */
  #digest(text: string): Buffer {
    this.#key ??= this.#random.bytes(32);
    return createHmac("sha256", this.#key).update(text).digest();
  }
}
