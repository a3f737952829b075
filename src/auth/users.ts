import { createPublicKey, verify } from "node:crypto";
import { leafLogins, mapsCertificates, serverLogin } from "../config/access-rules.js";
import type { AccessOptions, ConnectionType, ListenerAccess, UserOptions } from "../config/access.js";
import type { LeafOptions } from "../config/leaf-options.js";
import { userPublicKey } from "../config/nkey.js";
import type { TransportOptions } from "../config/options.js";
import { canonicalSubjects } from "./certificates.js";
import { ANONYMOUS, Denial, type Identity, type Login } from "./identity.js";
import { Permissions } from "./permissions.js";

export type UsersOptions = AccessOptions & TransportOptions & LeafOptions;

/** Who a login is, if what it gave matches the secret. */
export interface Claim {
  readonly outcome: Identity | Denial;
  readonly proof?: { readonly given: string; readonly secret: string };
}

interface User extends UserOptions {
  readonly identity: Identity;
}

/** Who may connect, by one version of the options. It compares no secret, and so never waits. */
export class Users {
  readonly hasNkeys: boolean;
  readonly restrictsSubscribing: boolean;
  readonly #options: UsersOptions;
  readonly #users = new Map<string, User>();
  /** Those whose name is a distinguished name. */
  readonly #bySubject = new Map<string, User>();
  /** Undefined unless leaves have users of their own, who then stand in place of all the others. */
  readonly #leafUsers: Users | undefined;

  constructor(options: UsersOptions) {
    this.#options = options;
    this.#leafUsers = options.leafAccess?.users.length ? new Users(leafLogins(options)) : undefined;
    this.hasNkeys = options.users.some(({ hasNkey }) => hasNkey) || this.#leafUsers?.hasNkeys === true;
    for (const user of options.users) {
      const permissions = user.permissions ? new Permissions(user.permissions) : Permissions.ALL;
      const known = { ...user, identity: { account: user.account, user: user.name, permissions } };
      this.#users.set(user.name, known);
      for (const subject of canonicalSubjects(user.name)) this.#bySubject.set(subject, known);
    }
    const all = [...this.#users.values()];
    this.restrictsSubscribing = all.some(({ identity }) => identity.permissions.restrictsSubscribing);
  }

  get secrets(): Set<string> {
    const { mqttAccess, websocketAccess, leafAccess } = this.#options;
    const users = [...this.#options.users, ...(leafAccess?.users ?? [])];
    const logins: ListenerAccess[] = [serverLogin(this.#options), mqttAccess, websocketAccess, ...users];
    return new Set(logins.flatMap(({ password, token }) => password ?? token ?? []));
  }

  /** Whether there are any credentials to present. */
  isGuarded(type: ConnectionType): boolean {
    if (this.#leafUsersFor(type)) return true;
    const { user, token } = this.#access(type);
    return this.#users.size > 0 || user !== undefined || token !== undefined;
  }

  /** Whether a client without credentials may do everything, though no `no_auth_user` says so. */
  isOpen(type: ConnectionType): boolean {
    if (this.#leafUsersFor(type) || this.#isWayRound(type)) return false;
    return (
      !this.isGuarded(type) ||
      (this.#users.size > 0 && this.#options.admitsAnonymous && !this.hasStandIn(type))
    );
  }

  hasStandIn(type: ConnectionType): boolean {
    return !this.#leafUsersFor(type) && this.#access(type).noAuthUser !== undefined;
  }

  timeoutMs(type: ConnectionType): number {
    return this.#ownAccess(type).timeoutMs ?? this.#options.authTimeoutMs;
  }

  deviceUser(name: string): Identity | undefined {
    if (this.#users.size === 0) return (this.#access("MQTT").user ?? name) === name ? ANONYMOUS : undefined;
    return name === "" && this.#options.admitsAnonymous ? ANONYMOUS : this.#users.get(name)?.identity;
  }

  claim(login: Login): Claim {
    const leafUsers = this.#leafUsersFor(login.connectionType);
    if (leafUsers) return leafUsers.#claimLeafUser(login);
    if (login.certificateNames !== undefined) return { outcome: this.#byCertificate(login) };
    if (this.#isWayRound(login.connectionType))
      return {
        outcome: new Denial("a leaf needs a login over WebSocket here, so set leafnodes { authorization }"),
      };
    const access = this.#access(login.connectionType);
    if (this.#users.size > 0) return this.#claimUser(login, access.noAuthUser);
    if (access.token !== undefined) {
      return { outcome: ANONYMOUS, proof: { given: login.token ?? "", secret: access.token } };
    }
    if (access.user === undefined) {
      const account = isLeaf(login.connectionType) ? this.#options.leafAccess?.account : undefined;
      return { outcome: account === undefined ? ANONYMOUS : { ...ANONYMOUS, account } };
    }
    if (login.user !== access.user) return unknownUser(login);
    const proof = { given: login.password ?? "", secret: access.password ?? "" };
    return { outcome: { ...ANONYMOUS, user: access.user }, proof };
  }

  /** Whether a leaf with no login would get in over WebSocket past what that port, or the one for leaves, asks of others. */
  #isWayRound(type: ConnectionType): boolean {
    if (type !== "LEAFNODE_WS" || this.isGuarded(type)) return false;
    const { leafTls, websocketTls } = this.#options;
    return (
      this.isGuarded("WEBSOCKET") ||
      (leafTls?.verifiesClients === true && websocketTls?.verifiesClients !== true)
    );
  }

  #leafUsersFor(type: ConnectionType): Users | undefined {
    return isLeaf(type) ? this.#leafUsers : undefined;
  }

  /** As in nats-server, one of these who has a password must give it, even with a certificate that names the user. */
  #claimLeafUser(login: Login): Claim {
    const claim = this.claim(login);
    const { outcome } = claim;
    const secret = outcome instanceof Denial ? undefined : this.#users.get(outcome.user)?.password;
    return secret ? { outcome, proof: { given: login.password ?? "", secret } } : claim;
  }

  #claimUser(login: Login, noAuthUser: string | undefined): Claim {
    if (login.nkey) return { outcome: this.#byNkey(login, login.nkey) };
    if (!login.user && !login.password && !login.token) {
      const standIn = noAuthUser === undefined ? undefined : this.#users.get(noAuthUser);
      if (standIn !== undefined) return { outcome: admit(standIn, login) };
      if (this.#options.admitsAnonymous) return { outcome: ANONYMOUS };
    }
    const user = this.#users.get(login.user ?? "");
    if (user === undefined || user.hasNkey) return unknownUser(login);
    // Otherwise its name, which is no secret, would be enough on any port that asks for no certificate.
    if (user.password === "" && user.name !== noAuthUser && mapsCertificates(this.#options))
      return { outcome: new Denial(`the user ${JSON.stringify(user.name)} must give a certificate`) };
    return { outcome: admit(user, login), proof: { given: login.password ?? "", secret: user.password } };
  }

  #byNkey(login: Login, nkey: string): Identity | Denial {
    const user = this.#users.get(nkey);
    if (!user?.hasNkey) return new Denial("its nkey is not a user's");
    if (login.nonce && login.signature && isSignedBy(nkey, login.nonce, login.signature)) {
      return admit(user, login);
    }
    return new Denial(`it did not sign the nonce as ${nkey}`);
  }

  #byCertificate(login: Login): Identity | Denial {
    const verdicts = (login.certificateNames ?? [])
      .flatMap((name) => [
        this.#users.get(name),
        ...canonicalSubjects(name).map((each) => this.#bySubject.get(each)),
      ])
      .flatMap((user) => (user === undefined || user.hasNkey ? [] : admit(user, login)));
    // A certificate may name one user for each type of connection.
    const verdict = verdicts.find((each) => !(each instanceof Denial)) ?? verdicts[0];
    if (verdict !== undefined) return verdict;
    return new Denial(`no user has a name in its certificate: ${JSON.stringify(login.certificateNames)}`);
  }

  /** A listener's own login replaces the server's whole. */
  #access(type: ConnectionType): ListenerAccess {
    const server = serverLogin(this.#options);
    const own = this.#ownAccess(type);
    const login = (own.user ?? own.token) === undefined ? server : own;
    return { ...login, noAuthUser: own.noAuthUser ?? server.noAuthUser };
  }

  #ownAccess(type: ConnectionType): ListenerAccess {
    if (type === "MQTT" || type === "MQTT_WS") return this.#options.mqttAccess;
    const { websocketAccess, leafAccess } = this.#options;
    if (!isLeaf(type)) return type === "WEBSOCKET" ? websocketAccess : {};
    const noAuthUser = type === "LEAFNODE_WS" ? websocketAccess.noAuthUser : undefined;
    return { timeoutMs: leafAccess?.timeoutMs, noAuthUser };
  }
}

function isLeaf(type: ConnectionType): boolean {
  return type === "LEAFNODE" || type === "LEAFNODE_WS";
}

function admit(user: User, { connectionType }: Login): Identity | Denial {
  if (user.connectionTypes?.includes(connectionType) ?? true) return user.identity;
  return new Denial(`the user ${JSON.stringify(user.name)} may not make a ${connectionType} connection`);
}

/** The name is left out of the reason, since people type passwords and tokens in its place. */
function unknownUser({ user }: Login): Claim {
  return { outcome: new Denial(user ? "there is no user of that name" : "it named no user") };
}

/** Whether the holder of an nkey signed the nonce. Clients send either alphabet of base 64, and Node reads both. */
function isSignedBy(nkey: string, nonce: string, signature: string): boolean {
  const x = userPublicKey(nkey)?.toString("base64url");
  if (x === undefined) return false;
  const key = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
  return verify(undefined, Buffer.from(nonce), key, Buffer.from(signature, "base64"));
}
