// The `leafnodes` block, and `default_js_domain`. No text here quotes a URL, a password or a seed.
import { isDeepStrictEqual } from "node:util";
import { GLOBAL_ACCOUNT_NAME, type UserOptions } from "../access.js";
import { parseClusterUrl } from "../addresses.js";
import { type ConfigEntry, ConfigError } from "../language/tree.js";
import { type HubUrl, isWebSocketUrl, LEAF_PORT_DEFAULT, type LeafRemote } from "../leaf-options.js";
import { isUserSeed } from "../nkey.js";
import { ANY_HOST, type ServerOptions } from "../options.js";
import {
  addressSettings,
  BlockFields,
  type ConfigReading,
  itemsOf,
  mismatch,
  option,
  readBlock,
  readBoolean,
  readDurationMs,
  readFilter,
  readInteger,
  readOptionalMs,
  readPath,
  readText,
  type Setting,
} from "../values.js";
import { readDomain } from "./jetstream.js";
import { readAdvertised } from "./listeners.js";
import { readTls, tlsSetting } from "./tls.js";
import { ignored, refused } from "./unimplemented.js";
import { readNkey, readSecret } from "./users.js";

export const LEAF_SETTINGS: readonly Setting[] = [
  { keys: ["leafnodes", "leaf"], read: readLeafNodes },
  option(["default_js_domain"], "defaultDomains", readDefaultDomains),
];

const COMPRESSION: Setting = { keys: ["compression"], read: checkCompression };
const ISOLATION_KEYS = ["isolate_leafnode_interest", "isolate"];

const LEAF_BLOCK: readonly Setting[] = [
  ...addressSettings("leafHost", "leafPort"),
  option(["advertise", "leafnode_advertise"], "leafAdvertise", readAdvertised),
  option(["no_advertise"], "leafNoAdvertise", (entry) => readBoolean(entry) || undefined),
  { keys: ["authorization"], read: readAuthorization },
  tlsSetting("leafTls"),
  option(["reconnect", "reconnect_delay", "reconnect_interval"], "leafReconnectMs", readOptionalMs),
  option(["min_version", "minimum_version"], "leafVersionMin", readVersionMin),
  option(ISOLATION_KEYS, "leafIsolation", (entry) => readBoolean(entry) || undefined),
  option(["write_deadline"], "leafWriteDeadlineMs", readOptionalMs),
  option(["ping_interval"], "leafPingIntervalMs", readOptionalMs),
  option(["ping_max"], "leafPingsOutstandingMax", (entry) => readInteger(entry, 0) || undefined),
  COMPRESSION,
  ignored(["write_timeout"]),
];

function readLeafNodes(block: ConfigEntry, reading: ConfigReading): void {
  let remotes: ConfigEntry | undefined;
  let dialTimeoutMs: number | undefined;
  reading.block(readBlock(block), [
    ...LEAF_BLOCK,
    { keys: ["remotes"], read: (entry) => (remotes = entry) },
    { keys: ["dial_timeout"], read: (entry) => (dialTimeoutMs = readOptionalMs(entry)) },
  ]);
  if (remotes) reading.set(remotes, { leafRemotes: readRemotes(remotes, reading, dialTimeoutMs) });

  const { leafHost, leafPort } = reading.options;
  // A block that only dials sets no host, so that a reload can add the whole block or take it away.
  if (leafPort !== undefined && leafHost === undefined) reading.set(block, { leafHost: ANY_HOST });
  if (leafPort !== undefined) return;
  for (const entry of [reading.source("leafTls"), reading.source("leafAccess")]) {
    if (entry) reading.warn(entry, `${entry.key} is for the port that leaves connect to, and there is none`);
  }
}

function readVersionMin(entry: ConfigEntry): string | undefined {
  const text = readText(entry);
  if (text === "") return undefined;
  const [, version, major, minor] = /^v?((\d{1,9})\.(\d{1,9})\.\d{1,9})(?:[-+].*)?$/.exec(text) ?? [];
  if (Number(major) > 2 || (Number(major) === 2 && Number(minor) >= 8)) return version;
  throw mismatch(entry, 'a version from "2.8.0" on');
}

/** Links always decline S2, which these modes allow. */
const UNCOMPRESSED_MODES = /^(?:|off|false|no|disabled|accept|not[ _]supported)$/i;
const COMPRESSED_MODES = /^(?:on|true|yes|enabled|(?:s2_)?(?:auto|fast|better|best))$/i;

function checkCompression(entry: ConfigEntry, reading: ConfigReading): void {
  let mode: ConfigEntry | undefined = entry;
  if (entry.value.kind === "block") {
    const keys = { mode: ["mode"], thresholds: ["rtt_thresholds", "thresholds", "rtts", "rtt"] };
    const fields = new BlockFields(entry, keys);
    fields.read("thresholds", (list) => itemsOf(list).map(readDurationMs), []);
    mode = fields.get("mode");
  }
  if (mode === undefined || UNCOMPRESSED_MODES.test(readText(mode))) return;
  if (!COMPRESSED_MODES.test(readText(mode)))
    throw mismatch(mode, "off, accept, s2_auto, s2_fast, s2_better or s2_best");
  reading.warn(entry, "Holdfast does not implement S2 compression, so leaf links go without it");
}

// Who may connect as a leaf.

interface LeafLogin {
  user?: string;
  password?: string;
  nkey?: string;
  account?: string | undefined;
}

function readAuthorization(block: ConfigEntry, reading: ConfigReading): void {
  const login: LeafLogin = {};
  let listed: UserOptions[] = [];
  let timeoutMs: number | undefined;
  reading.block(readBlock(block), [
    ...loginSettings(login),
    { keys: ["nkey"], read: (entry) => (login.nkey = readNkey(entry)) },
    { keys: ["timeout"], read: (entry) => (timeoutMs = readOptionalMs(entry)) },
    { keys: ["users"], read: (entry) => (listed = readUsers(entry, reading)) },
  ]);
  const { user, password, nkey, account } = login;
  if ([user, nkey, listed[0]].filter((way) => way !== undefined).length > 1) {
    reading.refuse(block, "the authorization of leaves takes only one of user, nkey and users");
  } else if (user === undefined && password !== undefined) {
    reading.refuse(block, "the authorization of leaves has a password but no user");
  } else if (account !== undefined && listed.length > 0) {
    reading.warn(block, "this account has no effect: each of the users names its own");
  }
  const users = (user ?? nkey) === undefined ? listed : [userOf(login)];
  reading.set(block, { leafAccess: { users, account, timeoutMs } });
}

function readUsers(list: ConfigEntry, reading: ConfigReading): UserOptions[] {
  const users = new Map<string, UserOptions>();
  for (const item of itemsOf(list)) {
    const login: LeafLogin = {};
    reading.block(readBlock({ ...item, key: "each user" }), loginSettings(login));
    const { user } = login;
    if (user === undefined) reading.refuse(item, "a user needs a name");
    else if (users.has(user)) reading.refuse(item, `the user ${JSON.stringify(user)} is defined twice`);
    else users.set(user, userOf(login));
  }
  return [...users.values()];
}

function loginSettings(login: LeafLogin): Setting[] {
  return [
    {
      keys: ["user", "username"],
      read(entry, reading) {
        login.user = readText(entry);
        // An unset variable in a template must not open the port.
        if (login.user === "") reading.refuse(entry, `${entry.key} is empty`);
      },
    },
    { keys: ["pass", "password"], read: (entry) => (login.password = readSecret(entry)) },
    { keys: ["account"], read: (entry) => (login.account = readText(entry) || undefined) },
    refused(["proxy_required"], "leaves could connect without the proxy"),
  ];
}

function userOf({ user = "", password = "", nkey, account = GLOBAL_ACCOUNT_NAME }: LeafLogin): UserOptions {
  const hasNkey = nkey !== undefined;
  return {
    name: nkey ?? user,
    hasNkey,
    password,
    account,
    permissions: undefined,
    connectionTypes: undefined,
  };
}

// The links that this server dials.

type RemoteDraft = { -readonly [Name in keyof LeafRemote]: LeafRemote[Name] };

/** A disabled remote is checked like the others, and then left out. */
function readRemotes(list: ConfigEntry, reading: ConfigReading, dialTimeoutMs?: number): LeafRemote[] {
  const remotes: LeafRemote[] = [];
  const seen = new Set<string>();
  for (const item of itemsOf(list)) {
    const problemsBefore = reading.problems.length;
    const { remote, isDisabled } = readRemote({ ...item, key: "each remote" }, reading, dialTimeoutMs);
    if (reading.problems.length > problemsBefore) continue;
    const { urls, account, credentialsFile, nkeySeed } = remote;
    const identity = JSON.stringify([urls, account, credentialsFile, nkeySeed]);
    if (urls.length === 0) reading.refuse(item, "a remote needs a url");
    else if (urls.some(isWebSocketUrl) && !urls.every(isWebSocketUrl))
      reading.refuse(item, "a remote's urls must all be WebSocket, or none of them");
    else if (credentialsFile !== undefined && nkeySeed !== undefined)
      reading.refuse(item, "a remote takes credentials or an nkey, not both");
    else if (isDisabled) continue;
    else if (seen.has(identity))
      reading.refuse(item, "an earlier remote has the same urls, account and login");
    seen.add(identity);
    remotes.push(remote);
  }
  return remotes;
}

function readRemote(block: ConfigEntry, reading: ConfigReading, dialTimeoutMs: number | undefined) {
  const remote: RemoteDraft = {
    urls: [],
    account: GLOBAL_ACCOUNT_NAME,
    credentialsFile: undefined,
    nkeySeed: undefined,
    denyImports: [],
    denyExports: [],
    isHub: false,
    keepsUrlOrder: false,
    ignoresDiscovered: false,
    isolates: false,
    requestsIsolation: false,
    greetingTimeoutMs: undefined,
    dialTimeoutMs,
    tls: undefined,
    websocketCompression: false,
  };
  let isDisabled = false;
  const field = <Name extends keyof LeafRemote>(
    keys: readonly string[],
    name: Name,
    read: (entry: ConfigEntry) => RemoteDraft[Name],
  ): Setting => ({ keys, read: (entry) => void (remote[name] = read(entry)) });
  reading.block(readBlock(block), [
    field(["url", "urls"], "urls", (entry) => distinct([...remote.urls, ...itemsOf(entry).map(readHubUrl)])),
    field(["account", "local"], "account", (entry) => readText(entry) || GLOBAL_ACCOUNT_NAME),
    field(["credentials", "creds"], "credentialsFile", readPath),
    field(["nkey", "seed"], "nkeySeed", readSeed),
    field(["deny_imports", "deny_import"], "denyImports", (entry) => [
      ...remote.denyImports,
      ...readDenied(entry),
    ]),
    field(["deny_exports", "deny_export"], "denyExports", (entry) => [
      ...remote.denyExports,
      ...readDenied(entry),
    ]),
    field(["hub"], "isHub", readBoolean),
    field(["no_randomize", "dont_randomize"], "keepsUrlOrder", readBoolean),
    field(["ignore_discovered_servers"], "ignoresDiscovered", readBoolean),
    field(ISOLATION_KEYS, "isolates", readBoolean),
    field(["request_isolation"], "requestsIsolation", readBoolean),
    field(["first_info_timeout"], "greetingTimeoutMs", readOptionalMs),
    field(["dial_timeout"], "dialTimeoutMs", (entry) => readOptionalMs(entry) ?? dialTimeoutMs),
    field(["tls"], "tls", (entry) => readTls(entry, reading, "remote")),
    field(
      ["ws_compression", "ws_compress", "websocket_compression", "websocket_compress"],
      "websocketCompression",
      readBoolean,
    ),
    { keys: ["disabled"], read: (entry) => (isDisabled = readBoolean(entry)) },
    COMPRESSION,
    refused(["proxy"], "the link would go round the proxy"),
    ignored(["jetstream_cluster_migrate", "js_cluster_migrate", "websocket_no_masking", "ws_no_masking"]),
  ]);
  return { remote, isDisabled };
}

function distinct(urls: readonly HubUrl[]): HubUrl[] {
  return urls.filter((url, place) => urls.findIndex((other) => isDeepStrictEqual(url, other)) === place);
}

const SCHEMES = new Map<string, HubUrl["scheme"]>([
  ["nats", "nats"],
  ["nats-leaf", "nats"],
  ["leaf", "nats"],
  ["tls", "tls"],
  ["ws", "ws"],
  ["wss", "wss"],
]);

/** The path begins at the first slash after the login, which may have slashes of its own. */
const SCHEME_AUTHORITY_PATH = /^(?:([\w+.-]+):\/\/)?((?:.*@)?[^/]*)((?:\/[\w.~%-]*)*)$/;

function readHubUrl(entry: ConfigEntry): HubUrl {
  const text = readText(entry).trim();
  const [, written = "nats", authority = "", path = ""] = SCHEME_AUTHORITY_PATH.exec(text) ?? [];
  const scheme = SCHEMES.get(written.toLowerCase());
  // A misspelt "tls" must not send the password in the clear.
  if (scheme === undefined)
    throw ConfigError.at(
      entry.position,
      `a remote's scheme must be one of ${[...SCHEMES.keys()].join(", ")}`,
    );
  const { host, port = LEAF_PORT_DEFAULT, credentials } = parseClusterUrl(`nats://${authority}`) ?? {};
  if (!host || port <= 0)
    throw ConfigError.at(
      entry.position,
      "a remote's url must be one URL, such as nats://user:password@host:7422",
    );
  const [user, password] = [credentials?.user || undefined, credentials?.password || undefined];
  return { scheme, host, port, path: path.replace(/\/$/, ""), user, password };
}

function readSeed(entry: ConfigEntry): string {
  const seed = readText(entry).trim();
  if (isUserSeed(seed)) return seed;
  throw ConfigError.at(
    entry.position,
    `a remote's ${entry.key} must be a user's seed: 58 characters that begin with SU`,
  );
}

function readDenied(list: ConfigEntry): string[] {
  return itemsOf(list).map((entry) => {
    // Taken as text, a placeholder would deny nothing.
    if (readText(entry).includes("{{")) throw mismatch(entry, "a subject without {{placeholders}}");
    return readFilter(entry);
  });
}

function readDefaultDomains(block: ConfigEntry): Map<string, string> {
  const entries = [...readBlock(block).values()].filter((entry) => !entry.usedAsVariable);
  return new Map(entries.map((entry) => [entry.key, readDomain(entry) ?? ""]));
}

/** Checked once the file and the flags are both read, since the accounts may be defined after the block. */
export function leafProblems(options: ServerOptions): string[] {
  const { accounts, systemAccount, leafAccess, leafRemotes = [], defaultDomains = [] } = options;
  const known = new Set([GLOBAL_ACCOUNT_NAME, systemAccount, ...accounts.map(({ name }) => name)]);
  const problems = new Set<string>();
  const check = (place: string, account: string | undefined): void => {
    if (account === undefined || known.has(account)) return;
    problems.add(`${place} names the account ${JSON.stringify(account)}, which is not among the accounts`);
  };
  for (const { account } of leafRemotes) check("a remote", account);
  for (const holder of [leafAccess, ...(leafAccess?.users ?? [])])
    check("the authorization of leaves", holder?.account);
  for (const [account, domain] of defaultDomains) {
    check("default_js_domain", account);
    if (account === systemAccount) problems.add("default_js_domain cannot name the system account");
    else if (domain !== "" && hasJetStream(options, account))
      problems.add(
        `default_js_domain names the account ${JSON.stringify(account)}, which has JetStream here`,
      );
  }
  return [...problems];
}

function hasJetStream({ accounts, jetstream }: ServerOptions, account: string): boolean {
  if (account === GLOBAL_ACCOUNT_NAME) return jetstream;
  return accounts.some((each) => each.name === account && each.jetstream !== undefined);
}
