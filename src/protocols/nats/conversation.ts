import { z } from "zod";
import type { Credentials } from "../../auth/pass.js";
import type { Rights } from "../../auth/rights.js";
import type { Account } from "../../routing/account.js";
import { parseJson } from "../../support/json.js";
import type { NatsLink } from "./link.js";
import { ErrorText, ProtocolError } from "./control-line.js";

/** What the parts of one client share: who it is, what it has asked for, and the ways to answer an operation. */
export class Conversation {
  options: ConnectOptions = DEFAULT_CONNECT_OPTIONS;
  /** Undefined for a user who may do everything. */
  rights: Rights | undefined = undefined;

  constructor(
    readonly link: NatsLink,
    /** It means nothing until the client has logged in. */
    public account: Account,
  ) {}

  confirm(): void {
    if (this.options.verbose) this.link.send("+OK\r\n");
  }

  /** An error that the connection outlives. */
  refuse(errorText: string): void {
    this.link.log("debug", errorText);
    this.link.sendError(errorText);
  }

  /** The same, for what the user's permissions do not allow. */
  forbid(violation: string): void {
    this.rights?.noteViolation(violation);
    this.link.sendError(violation);
  }
}

/** What a client chose in CONNECT. It holds no secret, so it may be logged. */
export interface ConnectOptions {
  readonly verbose: boolean;
  readonly pedantic: boolean;
  readonly echo: boolean;
  readonly headers: boolean;
  readonly noResponders: boolean;
  /** 1 if the client can take an INFO at any time. */
  readonly protocol: number;
  readonly name: string;
  readonly lang: string;
  readonly version: string;
}

/** These hold before CONNECT too, which is what makes the server usable from telnet. */
const DEFAULT_CONNECT_OPTIONS: ConnectOptions = {
  verbose: true,
  pedantic: true,
  echo: true,
  headers: false,
  noResponders: false,
  protocol: 0,
  name: "",
  lang: "",
  version: "",
};

const flag = z.boolean().nullish();
const text = z.string().nullish();
const requestSchema = z.object({
  verbose: flag,
  pedantic: flag,
  echo: flag,
  headers: flag,
  no_responders: flag,
  protocol: z.int().nullish(),
  name: text,
  lang: text,
  version: text,
  user: text,
  pass: text,
  auth_token: text,
  nkey: text,
  sig: text,
  account: text,
  new_account: flag,
});

export interface ConnectLine {
  readonly options: ConnectOptions;
  readonly credentials: Credentials;
}

/** Lays a CONNECT over the options so far. */
export function applyConnect(current: ConnectOptions, json: string): ConnectLine {
  const request = parseRequest(json);
  const options: ConnectOptions = {
    verbose: request.verbose ?? current.verbose,
    pedantic: request.pedantic ?? current.pedantic,
    echo: request.echo ?? current.echo,
    headers: request.headers ?? current.headers,
    noResponders: request.no_responders ?? current.noResponders,
    protocol: request.protocol ?? current.protocol,
    name: request.name ?? current.name,
    lang: request.lang ?? current.lang,
    version: request.version ?? current.version,
  };
  if (request.account || request.new_account) {
    throw new ProtocolError(ErrorText.authorization, "a client cannot choose its own account");
  }
  if (options.protocol !== 0 && options.protocol !== 1) {
    throw new ProtocolError(ErrorText.invalidProtocol, `protocol ${options.protocol} is neither 0 nor 1`);
  }
  if (options.noResponders && !options.headers) {
    throw new ProtocolError(ErrorText.noRespondersNeedsHeaders, "CONNECT has no_responders without headers");
  }
  const credentials = {
    user: request.user ?? undefined,
    password: request.pass ?? undefined,
    token: request.auth_token ?? undefined,
    nkey: request.nkey ?? undefined,
    signature: request.sig ?? undefined,
  };
  return { options, credentials };
}

function parseRequest(json: string): z.infer<typeof requestSchema> {
  const parsed = requestSchema.safeParse(withLowerCaseKeys(parseArgument(json) ?? {}));
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0]?.path.join(".") || "its argument";
  throw new ProtocolError(ErrorText.parser, `in CONNECT, ${field} has the wrong type`);
}

function parseArgument(json: string): unknown {
  try {
    return parseJson(json);
  } catch {
    // The parser's own message quotes its input, which may hold a password.
    throw new ProtocolError(ErrorText.parser, "the argument of CONNECT is not JSON");
  }
}

/** nats-server matches field names in any case. */
function withLowerCaseKeys(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key.toLowerCase(), field]));
}
