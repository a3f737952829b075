import type { ConnectionType } from "../config/access.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { Connection } from "../platform/network.js";
import type { Authenticator } from "./authenticator.js";
import { certificateNames } from "./certificates.js";
import { Denial, type Identity, type Login, type LoginVerdict } from "./identity.js";
import { CommonPermissions } from "./permissions.js";

/** The time allowed for credentials begins when a connection is accepted, which is before its TLS handshake. */
const HANDSHAKE_GRACE_MS = 2000;

const CONNECTION_TYPES_BY_PROTOCOL = {
  nats: { tcp: "STANDARD", websocket: "WEBSOCKET" },
  mqtt: { tcp: "MQTT", websocket: "MQTT_WS" },
  leaf: { tcp: "LEAFNODE", websocket: "LEAFNODE_WS" },
} as const;

/** What a client says of itself in its protocol. */
export type Credentials = Omit<Login, "connectionType" | "certificateNames">;

/** A front end's side of one connection. Nothing is called after `Pass.close`. */
export interface PassHolder {
  onAdmitted(identity: Identity): void;
  /** After a reload. The account is the same, and the permissions may not be. */
  onReviewed(identity: Identity): void;
  /** At login, or after a reload. The connection must end. */
  onDenied(denial: Denial): void;
  onLoginTimeout(timeoutMs: number): void;
}

export interface PassContext {
  readonly clock: Clock;
  readonly authenticator: Authenticator;
}

/** One connection's right to be here: asked for in time, judged, and judged again at each reload. */
export class Pass {
  /** Undefined until it is admitted. */
  identity: Identity | undefined = undefined;
  readonly connectionType: ConnectionType;
  readonly #context: PassContext;
  readonly #connection: Connection;
  readonly #holder: PassHolder;
  /** Kept, since a reload may change the secret that it has to match. */
  #login: Login | undefined = undefined;
  #timer: Timer | undefined = undefined;
  /** Undefined once it is closed. */
  #stopWatching: (() => void) | undefined;

  constructor(
    context: PassContext,
    connection: Connection,
    protocol: keyof typeof CONNECTION_TYPES_BY_PROTOCOL,
    holder: PassHolder,
  ) {
    this.#context = context;
    this.#connection = connection;
    this.#holder = holder;
    this.connectionType = CONNECTION_TYPES_BY_PROTOCOL[protocol][connection.kind ?? "tcp"];
    this.#stopWatching = context.authenticator.watch(() => this.#review());
    if (context.authenticator.isGuarded(this.connectionType)) connection.setStranger?.(true);
    this.#setDeadline();
  }

  /** Credentials have been presented, and bcrypt has yet to judge them. */
  get isPending(): boolean {
    return this.#login !== undefined && this.identity === undefined;
  }

  /** The holder hears the verdict within the call, unless `isPending` is true after it. */
  present(credentials: Credentials): void {
    const { cookies, tls, remote } = this.#connection;
    this.#timer?.cancel();
    this.identity = undefined;
    const login = (this.#login = {
      ...credentials,
      connectionType: this.connectionType,
      user: credentials.user || cookies?.user,
      password: credentials.password || cookies?.password,
      token: credentials.token || cookies?.token,
      certificateNames: tls?.mapsIdentity ? certificateNames(tls.peer) : undefined,
    });
    this.#judge(login, remote.host, (identity) => {
      this.identity = identity;
      this.#connection.setStranger?.(false);
      this.#holder.onAdmitted(identity);
    });
  }

  close(): void {
    this.#timer?.cancel();
    this.#stopWatching?.();
    this.#stopWatching = this.#login = undefined;
  }

  #review(): void {
    const login = this.#login;
    if (login === undefined) return this.#setDeadline();
    const before = this.identity;
    if (before === undefined) return;
    const adopt = (identity: Identity): void => {
      if (identity.account !== before.account)
        return this.#deny(new Denial("its user has moved to another account"));
      this.identity = identity;
      this.#holder.onReviewed(identity);
    };
    if (this.#judge(login, undefined, adopt)) return;
    // Until bcrypt has spoken it loses what the reload took away, and gains nothing.
    const claimant = this.#context.authenticator.claimant(login);
    if (!(claimant instanceof Denial))
      adopt({ ...claimant, permissions: new CommonPermissions(before.permissions, claimant.permissions) });
  }

  /** False if the verdict has to wait for bcrypt. */
  #judge(login: Login, host: string | undefined, onAllowed: (identity: Identity) => void): boolean {
    const isWaiting = (): boolean => this.#login === login;
    const settle = (verdict: LoginVerdict): void => {
      if (!isWaiting()) return;
      if (verdict instanceof Denial) this.#deny(verdict);
      else onAllowed(verdict);
    };
    const verdict = this.#context.authenticator.authenticate(login, { host, isWaiting });
    if (verdict instanceof Promise) void verdict.then(settle);
    else settle(verdict);
    return !(verdict instanceof Promise);
  }

  #deny(denial: Denial): void {
    this.close();
    this.#holder.onDenied(denial);
  }

  #setDeadline(): void {
    const { clock, authenticator } = this.#context;
    if (this.#timer !== undefined || !authenticator.isGuarded(this.connectionType)) return;
    const timeoutMs = authenticator.timeoutMs(this.connectionType);
    const expire = (): void => {
      if (this.#login === undefined && this.#stopWatching !== undefined)
        this.#holder.onLoginTimeout(timeoutMs);
    };
    // After a pause of our own, timers run before the sockets are read, where the credentials may be waiting.
    const graceMs = this.#connection.tlsOffer === undefined ? 0 : HANDSHAKE_GRACE_MS;
    this.#timer = clock.after(timeoutMs + graceMs, () => clock.defer(expire));
  }
}
