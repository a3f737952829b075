import { inspect } from "node:util";
import { DEFAULT_TLS_SETTINGS } from "../platform/tls.js";
import { DEFAULT_WEBSOCKET_SETTINGS } from "../platform/network.js";
import { accessProblems } from "./access-rules.js";
import { type Entries, locate, type SourcePosition, type Value } from "./language/tree.js";
import {
  DEFAULT_OPTIONS,
  isDomainName,
  isServerName,
  MEMORY_LIMIT_BYTES_MIN,
  type Overrides,
  parseOrigin,
  PAYLOAD_BYTES_MAX,
  PORT_MAX,
} from "./options.js";
import { ConfigReading } from "./values.js";
import { ACCOUNTS_SETTINGS } from "./settings/accounts.js";
import { LEAF_SETTINGS, leafProblems } from "./settings/leaves.js";
import { AUTHORIZATION_SETTINGS, settleAnonymousAccess } from "./settings/users.js";
import type { StartAccessOptions, StartLeafNodes, StartOptions, StartRemoteTls } from "./start-options.js";
import { CLUSTER_ID_RULE, DEFAULT_CLUSTER_ID, isClusterId, streamingProblems } from "./streaming.js";

interface Rule {
  readonly expected: string;
  /** Gives false for a bad value. */
  read(value: unknown): Overrides | false;
}

// Checked by hand, because loading a validation library takes longer than starting the server.
const RULES: Readonly<Record<Exclude<keyof StartOptions, keyof StartAccessOptions>, Rule>> = {
  port: wholeNumber(0, PORT_MAX, (port) => ({ port })),
  host: { expected: "a host name or an IP address", read: (host) => isText(host) && { host } },
  storeDir: { expected: "a path", read: (storeDir) => isText(storeDir) && { storeDir } },
  jetstream: {
    expected: "true or false",
    read: (jetstream) => typeof jetstream === "boolean" && { jetstream },
  },
  serverName: {
    expected: "a name of up to 255 characters without spaces",
    read: (serverName) => isText(serverName) && isServerName(serverName) && { serverName },
  },
  domain: {
    expected: "a name of up to 255 characters without spaces, dots, * or >",
    read: (jetstreamDomain) =>
      isText(jetstreamDomain) && isDomainName(jetstreamDomain) && { jetstreamDomain },
  },
  leafnodes: { expected: "an object", read: readLeafNodesOption },
  mqttPort: wholeNumber(0, PORT_MAX, (mqttPort) => ({ mqttPort })),
  websocketPort: wholeNumber(0, PORT_MAX, (websocketPort) => ({ websocketPort })),
  websocketOrigins: { expected: "a list of URLs such as https://example.com", read: readOriginsOption },
  tls: { expected: "an object with the paths certFile, keyFile and perhaps caFile", read: readTlsOption },
  maxPayloadBytes: wholeNumber(1, PAYLOAD_BYTES_MAX, (maxPayloadBytes) => ({ maxPayloadBytes })),
  memoryLimitBytes: wholeNumber(MEMORY_LIMIT_BYTES_MIN, Number.MAX_SAFE_INTEGER, (memoryLimitBytes) => ({
    memoryLimitBytes,
  })),
  maxMemoryStoreBytes: wholeNumber(0, Number.MAX_SAFE_INTEGER, (memoryBytesMax) => ({ memoryBytesMax })),
  maxFileStoreBytes: wholeNumber(0, Number.MAX_SAFE_INTEGER, (fileBytesMax) => ({ fileBytesMax })),
  streaming: {
    expected: `an object whose only field, clusterId, is ${CLUSTER_ID_RULE}`,
    read: readStreaming,
  },
};

/** Throws `TypeError`. An unknown name is refused: a misspelt `storeDir` would put the data in a temporary folder. */
export function readEmbeddedOptions(given: unknown): Overrides {
  if (typeof given !== "object" || given === null || Array.isArray(given)) {
    throw new TypeError(`startServer takes an object of options, but was given ${inspect(given)}`);
  }
  const rules = new Map(Object.entries(RULES));
  const options = readEmbeddedAccess(given);
  for (const [name, value] of Object.entries(given)) {
    if (Object.hasOwn(ACCESS_KEYS, name)) continue;
    const rule = rules.get(name);
    if (rule === undefined) {
      throw new TypeError(
        `startServer has no option ${inspect(name)}; it has ${[...rules.keys(), ...Object.keys(ACCESS_KEYS)].join(", ")}`,
      );
    }
    const read = value === undefined ? {} : rule.read(value);
    // Someone may have given the key itself, in place of its path.
    if (read === false && name === "tls") throw new TypeError(`tls must be ${rule.expected}`);
    if (read === false) throw new TypeError(`${name} must be ${rule.expected}, but is ${inspect(value)}`);
    Object.assign(options, read);
  }
  if (options.mqttPort !== undefined && options.jetstream === false) {
    throw new TypeError("mqttPort needs jetstream, in whose store the sessions are kept");
  }
  const complete = { ...DEFAULT_OPTIONS, ...options };
  const [problem] = [...streamingProblems(complete), ...leafProblems(complete)];
  if (problem !== undefined) throw new TypeError(problem);
  return options;
}

function readStreaming(value: unknown): Overrides | false {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return false;
  const fields: [string, unknown][] = Object.entries(value);
  const [name, id = DEFAULT_CLUSTER_ID] = fields[0] ?? ["clusterId"];
  const isKnown = fields.length <= 1 && (name === "clusterId" || name === "cluster_id");
  return isKnown && isText(id) && isClusterId(id) && { streamingClusterId: id };
}

function wholeNumber(least: number, most: number, toOptions: (value: number) => Overrides): Rule {
  return {
    expected: `a whole number from ${least} to ${most}`,
    read: (value) =>
      typeof value === "number" &&
      Number.isInteger(value) &&
      value >= least &&
      value <= most &&
      toOptions(value),
  };
}

function isText(value: unknown): value is string {
  return typeof value === "string" && value !== "" && !value.includes("\0") && value.isWellFormed();
}

// Users and accounts are given to `startServer` in the shape that they have in a config file, and read by the
// same code.

/** The key of a config file that each option stands for. */
const ACCESS_KEYS: Readonly<Record<keyof StartAccessOptions, string>> = {
  authorization: "authorization",
  accounts: "accounts",
  noAuthUser: "no_auth_user",
  systemAccount: "system_account",
};

const DEPTH_MAX = 32;
const NOWHERE: SourcePosition = { file: "startServer", line: 0, column: 0 };

/** Throws `TypeError`, which quotes no secret. */
function readEmbeddedAccess(given: object): Overrides {
  const keys = new Map(Object.entries(ACCESS_KEYS));
  const fields = Object.entries(given).flatMap(([name, value]: [string, unknown]) => {
    const key = keys.get(name);
    return key === undefined || value === undefined ? [] : [[key, value] as const];
  });
  const reading = new ConfigReading();
  reading.block(toEntries(fields, 0), [...AUTHORIZATION_SETTINGS, ...ACCOUNTS_SETTINGS]);
  settleAnonymousAccess(reading);
  // There is no log to warn in, and what has no effect must not pass unnoticed.
  const problems = [...reading.problems, ...reading.warnings];
  if (problems.length === 0) problems.push(...accessProblems({ ...DEFAULT_OPTIONS, ...reading.options }));
  if (problems.length === 0) return reading.options;
  throw new TypeError(problems.join("\n").replaceAll(locate(NOWHERE, ""), ""));
}

// Leaf nodes are read by the config file's code too, once their options have been respelt as its keys.

const LEAF_FIELDS = [
  "port",
  "host",
  "authorization",
  "remotes",
  "reconnectMs",
] satisfies (keyof StartLeafNodes)[];
const REMOTE_FIELDS = ["url", "urls", "account", "credentials", "nkey", "denyImports", "denyExports", "tls"];
const REMOTE_TLS_FIELDS = [
  "caFile",
  "certFile",
  "keyFile",
  "handshakeFirst",
] satisfies (keyof StartRemoteTls)[];

/** Throws `TypeError`, which quotes no secret. */
function readLeafNodesOption(given: unknown): Overrides {
  const block = asConfigBlock("leafnodes", given, LEAF_FIELDS);
  const { port, reconnect_ms: reconnectMs, remotes } = block;
  if (port !== undefined && !RULES.port.read(port))
    throw new TypeError(`leafnodes.port must be ${RULES.port.expected}, but is ${inspect(port)}`);
  if (port === 0) block["port"] = -1;
  if (reconnectMs !== undefined) {
    if (typeof reconnectMs !== "number" || !Number.isSafeInteger(reconnectMs) || reconnectMs <= 0)
      throw new TypeError(`reconnectMs must be a whole number above 0, but is ${inspect(reconnectMs)}`);
    delete block["reconnect_ms"];
    block["reconnect"] = `${reconnectMs}ms`;
  }
  if (remotes !== undefined) {
    if (!Array.isArray(remotes)) throw new TypeError("remotes must be an array");
    block["remotes"] = remotes.map((each: unknown) => {
      const remote = asConfigBlock("a remote", each, REMOTE_FIELDS);
      if ("tls" in remote) remote["tls"] = asConfigBlock("a remote's tls", remote["tls"], REMOTE_TLS_FIELDS);
      return remote;
    });
  }
  if (block["host"] !== undefined && !isText(block["host"]))
    throw new TypeError(`leafnodes.host must be ${RULES.host.expected}`);

  const reading = new ConfigReading();
  reading.block(toEntries([["leafnodes", block]], 0), LEAF_SETTINGS);
  const problems = [...reading.problems, ...reading.warnings].join("\n");
  if (problems !== "") {
    const respell = (text: string, name: string): string => text.replaceAll(asConfigKey(name), name);
    const text = [...REMOTE_FIELDS, ...REMOTE_TLS_FIELDS].reduce(respell, problems);
    throw new TypeError(text.replaceAll(locate(NOWHERE, ""), ""));
  }
  // A config file's leaf port is on every interface by default, and an embedded server's is where its others are.
  return "host" in block ? reading.options : { ...reading.options, leafHost: undefined };
}

function asConfigBlock(place: string, given: unknown, names: readonly string[]): Record<string, unknown> {
  if (typeof given !== "object" || given === null || !isPlain(given))
    throw new TypeError(`${place} must be an object`);
  const fields = Object.entries(given).map(([name, value]: [string, unknown]) => {
    if (!names.includes(name))
      throw new TypeError(`${place} has no option ${inspect(name)}; it has ${names.join(", ")}`);
    if (value === undefined)
      throw new TypeError(`in ${place}, ${name} is undefined; leave it out to do without`);
    return [asConfigKey(name), value] as const;
  });
  return Object.fromEntries(fields);
}

function asConfigKey(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

function toEntries(fields: readonly (readonly [string, unknown])[], depth: number): Entries {
  return new Map(
    fields.map(([key, field]) => {
      if (!key.isWellFormed())
        throw new TypeError(`the key ${JSON.stringify(key)} holds half of a character`);
      const value = toValue(key, field, depth);
      return [key, { key, value, position: NOWHERE, replaced: undefined, usedAsVariable: false }];
    }),
  );
}

/** Undefined is refused: `{ token: process.env.TOKEN }` must not open the server when the variable is unset. */
function toValue(key: string, field: unknown, depth: number): Value {
  if (depth > DEPTH_MAX) throw new TypeError(`${key} is nested more than ${DEPTH_MAX} deep`);
  if (typeof field === "string") {
    if (!field.isWellFormed()) throw new TypeError(`${key} holds half of a character`);
    return { kind: "string", text: field };
  }
  if (typeof field === "boolean") return { kind: "boolean", text: String(field), value: field };
  if (typeof field === "number") {
    const text = String(field);
    return Number.isInteger(field)
      ? { kind: "integer", text, value: BigInt(field) }
      : { kind: "float", text, value: field };
  }
  if (Array.isArray(field))
    return { kind: "list", items: field.map((item) => toValue(key, item, depth + 1)) };
  if (typeof field === "object" && field !== null && isPlain(field)) {
    return { kind: "block", entries: toEntries(Object.entries(field), depth + 1) };
  }
  throw new TypeError(`${key} must be text, a number, true, false, an array or a plain object`);
}

/** A Map has no entries that could be read, and would pass for an empty block. */
function isPlain(field: object): boolean {
  return Object.prototype.toString.call(field) === "[object Object]";
}

/** Gives false for a bad value. */
function readTlsOption(value: unknown): Overrides | false {
  if (typeof value !== "object" || value === null) return false;
  const { certFile, keyFile, caFile, ...others }: Record<string, unknown> = { ...value };
  if (typeof certFile !== "string" || typeof keyFile !== "string") return false;
  if ((caFile !== undefined && typeof caFile !== "string") || Object.keys(others).length > 0) return false;
  if ([certFile, keyFile, caFile].some((path) => path?.includes("\n"))) return false;
  const certificates = [{ certFile, keyFile }];
  const tls = { ...DEFAULT_TLS_SETTINGS, certificates, caFile, verifiesClients: caFile !== undefined };
  return { tls, mqttTls: tls, websocketTls: tls, leafTls: tls };
}

function readOriginsOption(value: unknown): Overrides | false {
  // An empty list would allow every origin, which is the opposite of how it reads.
  if (!Array.isArray(value) || value.length === 0) return false;
  const allowedOrigins = value.flatMap(
    (text: unknown) => (typeof text === "string" && parseOrigin(text)) || [],
  );
  return (
    allowedOrigins.length === value.length && { websocket: { ...DEFAULT_WEBSOCKET_SETTINGS, allowedOrigins } }
  );
}
