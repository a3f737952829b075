import type { IncomingMessage } from "node:http";
import type { Authenticator } from "../../auth/authenticator.js";
import { Denial, type Identity, type Login } from "../../auth/identity.js";
import { isLoopback } from "../../config/addresses.js";
import type { Options } from "../../config/options.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { SignedIn } from "./shapes.js";

const TOKEN_BYTES = 32;
const LIFETIME_MS = 8 * 60 * 60_000;
/** One more ends that user's oldest, so that nobody can sign another out. */
const SIGN_INS_PER_USER_MAX = 64;

export interface SignInsSetup {
  readonly platform: Pick<Platform, "clock" | "random">;
  readonly logger: Logger;
  readonly authenticator: Authenticator;
  readonly options: () => Pick<Options, "tls">;
}

interface SignIn {
  /** Kept, since a reload may change the secret that it has to match. */
  readonly login: Login;
  readonly account: string;
  readonly user: string;
  readonly endsAtMs: number;
}

/** Who has signed in to this server's dashboard. Each is judged as a NATS client is, and again at every use. */
export class SignIns {
  readonly #setup: SignInsSetup;
  /** By token, oldest first. */
  readonly #all = new Map<string, SignIn>();

  constructor(setup: SignInsSetup) {
    this.#setup = setup;
    setup.authenticator.watch(() => {
      for (const token of this.#all.keys()) void this.#review(token);
    });
  }

  /** Without a user, the secret is a token. */
  async begin(user: string, secret: string, caller: Caller): Promise<SignedIn> {
    const { authenticator, logger, platform } = this.#setup;
    const credentials = user === "" ? { token: secret } : { user, password: secret };
    const login: Login = { connectionType: "STANDARD", ...credentials };
    this.#requireEnough(login, caller);
    const verdict = await authenticator.authenticate(login, caller);
    if (verdict instanceof Denial) {
      if (verdict.isBusy) throw new Problem(429, "Too many logins are waiting. Try again in a moment.");
      logger.warn(`${caller.host} - A sign-in to the dashboard was refused: ${verdict.reason}`);
      throw new Problem(401, "That user and password, or token, was not accepted.");
    }
    const who = { user: verdict.user, account: verdict.account };
    const own = [...this.#all].filter(([, other]) => other.user === who.user);
    for (const [old] of own.slice(0, 1 - SIGN_INS_PER_USER_MAX)) this.end(old);
    const token = platform.random.bytes(TOKEN_BYTES).toString("base64url");
    this.#all.set(token, { login, ...who, endsAtMs: platform.clock.monotonicMs() + LIFETIME_MS });
    return { token, ...who };
  }

  async identify(token: string, caller: Caller): Promise<Identity> {
    const identity = await this.#review(token);
    const signIn = this.#all.get(token);
    if (identity === undefined || signIn === undefined) throw new Problem(401, "Sign in to read messages.");
    this.#requireEnough(signIn.login, caller);
    return identity;
  }

  end(token: string): void {
    this.#all.delete(token);
  }

  async #review(token: string): Promise<Identity | undefined> {
    const { authenticator, platform } = this.#setup;
    const signIn = this.#all.get(token);
    if (signIn !== undefined && platform.clock.monotonicMs() < signIn.endsAtMs) {
      const asker = { host: undefined, isWaiting: () => this.#all.has(token) };
      const verdict = await authenticator.authenticate(signIn.login, asker);
      if (!(verdict instanceof Denial) && verdict.account === signIn.account) return verdict;
    }
    this.end(token);
    return undefined;
  }

  /** The client port may be guarded by more than a login: by a certificate, or by who can reach it. */
  #requireEnough({ password, token }: Login, { isLocal }: Caller): void {
    const { authenticator, options } = this.#setup;
    if (options().tls?.verifiesClients === true)
      throw new Problem(
        403,
        "This server asks its clients for certificates, which the dashboard cannot take.",
      );
    const provesSecret = authenticator.isGuarded("STANDARD") && Boolean(password ?? token);
    if (!provesSecret && !isLocal)
      throw new Problem(
        403,
        "Without a password or token that the server checks, messages are shown only on its own machine, at localhost or 127.0.0.1.",
      );
  }
}

// Where a request comes from, as far as HTTP tells.

const PROXY_HEADERS = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

export interface Caller {
  readonly host: string;
  /** On this machine, by a loopback name, and not through a proxy. */
  readonly isLocal: boolean;
  isWaiting(): boolean;
}

export function callerOf(request: IncomingMessage): Caller {
  const { socket, headers } = request;
  const host = (socket.remoteAddress ?? "").replace(/^::ffff:/, "");
  const isLocal =
    isLoopback(host) &&
    namesLoopback(request) &&
    (headers.origin === undefined || isLoopback(hostnameOf(headers.origin))) &&
    PROXY_HEADERS.every((name) => headers[name] === undefined);
  return { host, isLocal, isWaiting: () => !socket.destroyed };
}

/** A site that points its own name at 127.0.0.1 connects from this machine, but still sends that name. */
export function namesLoopback({ headers }: IncomingMessage): boolean {
  return isLoopback(hostnameOf(`http://${headers.host ?? ""}`));
}

/** Browsers say so only to a secure or loopback address. Elsewhere the lack of CORS headers keeps answers from it. */
export function isFromAnotherSite({ headers }: IncomingMessage): boolean {
  const site = headers["sec-fetch-site"];
  return site === "cross-site" || site === "same-site";
}

function hostnameOf(url: string): string {
  return URL.canParse(url) ? new URL(url).hostname.replace(/^\[(.*)\]$/, "$1") : "";
}

/** Why a request gets no answer, in words for whoever is at the page. */
export class Problem extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}
