import type { Denial, Identity } from "../../auth/identity.js";
import { type Credentials, Pass, type PassContext, type PassHolder } from "../../auth/pass.js";
import type { Connection } from "../../platform/network.js";
import type { Challenge } from "./info.js";
import type { NatsLink } from "./link.js";
import type { Parser } from "./parser.js";
import { ErrorText, ProtocolError } from "./control-line.js";

/** Sent behind a CONNECT that waits for bcrypt. At this many, the connection is not read until the verdict. */
const LOGIN_HELD_BYTES_MAX = 64 * 1024;

const LOWER_CASE_BIT = 0x20;
const LOWER_C = 0x63;

export interface LoginOwner {
  /** `byConnect` is false for a client that began with another operation, and had no need of credentials. */
  onAdmitted(identity: Identity, byConnect: boolean): void;
  onReviewed(identity: Identity): void;
}

/** Stands between a connection and its parser, which gets nothing but a CONNECT until the client is admitted. */
export class NatsLogin implements PassHolder {
  readonly challenge: Challenge;
  readonly #pass: Pass;
  #hasSpoken = false;
  #hasConnected = false;
  /** Defined while a verdict is awaited. */
  #held: Buffer[] | undefined = undefined;
  #heldBytes = 0;
  #releaseReads: (() => void) | undefined = undefined;
  readonly #link: NatsLink;
  readonly #parser: Parser;
  readonly #owner: LoginOwner;

  constructor(
    context: PassContext,
    connection: Connection,
    link: NatsLink,
    parser: Parser,
    owner: LoginOwner,
  ) {
    this.#link = link;
    this.#parser = parser;
    this.#owner = owner;
    const { authenticator } = context;
    this.#pass = new Pass(context, connection, "nats", this);
    const isRequired = authenticator.asksForCredentials(this.#pass.connectionType);
    this.challenge = { isRequired, nonce: authenticator.newNonce() };
  }

  get identity(): Identity | undefined {
    return this.#pass.identity;
  }

  feed(bytes: Buffer): void {
    if (this.#held !== undefined) return this.#hold(bytes);
    if (!this.#hasSpoken) {
      this.#hasSpoken = true;
      // No other operation begins with a C. So a stranger never has more than one control line parsed.
      if ((bytes[0]! | LOWER_CASE_BIT) !== LOWER_C) this.#present({});
      if (this.#held !== undefined) return this.#hold(bytes);
    }
    const rest = this.#parser.feed(bytes);
    if (rest !== undefined) this.#hold(rest);
  }

  /** To be called by the parser's `onConnect`. */
  connect(credentials: Credentials): void {
    this.#hasConnected = true;
    this.#present({ ...credentials, nonce: this.challenge.nonce });
    if (this.#held !== undefined) this.#parser.suspend();
  }

  close(): void {
    this.#pass.close();
    this.#takeHeld();
  }

  onAdmitted(identity: Identity): void {
    const held = this.#takeHeld();
    this.#owner.onAdmitted(identity, this.#hasConnected);
    for (const bytes of held) this.#link.onData(bytes);
  }

  onReviewed(identity: Identity): void {
    this.#owner.onReviewed(identity);
  }

  /** Clients give up after two authentication errors in a row, which one that was only turned away as busy must not. */
  onDenied({ reason, isBusy }: Denial): void {
    this.#link.fail(
      new ProtocolError(isBusy ? ErrorText.tooManyConnections : ErrorText.authorization, reason),
    );
  }

  onLoginTimeout(timeoutMs: number): void {
    this.#link.fail(
      new ProtocolError(ErrorText.authenticationTimeout, `it sent no CONNECT in ${timeoutMs} ms`),
    );
  }

  #present(credentials: Credentials): void {
    this.#pass.present(credentials);
    if (this.#pass.isPending) this.#held = [];
  }

  /** Reading goes on for a while, so that a client which hangs up is noticed, and costs no bcrypt. */
  #hold(bytes: Buffer): void {
    if (bytes.length === 0) return;
    this.#held?.push(bytes);
    this.#heldBytes += bytes.length;
    if (this.#heldBytes >= LOGIN_HELD_BYTES_MAX) this.#releaseReads ??= this.#link.holdReads();
  }

  #takeHeld(): Buffer[] {
    const held = this.#held ?? [];
    this.#releaseReads?.();
    this.#held = this.#releaseReads = undefined;
    this.#heldBytes = 0;
    return held;
  }
}
