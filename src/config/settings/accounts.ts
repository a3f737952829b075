import { ANY_TOKEN } from "../../subject/syntax.js";
import { SubjectTransform } from "../../subject/transform.js";
import { GLOBAL_ACCOUNT_NAME, isAccountName } from "../access.js";
import {
  type AccountOptions,
  type ClientLimits,
  type ExportOptions,
  type ImportOptions,
  type JetStreamLimits,
  type MappingDestination,
  type MappingOptions,
  NO_JETSTREAM_LIMITS,
  type SharingKind,
  type TraceOptions,
  importTransformOf,
} from "../account-options.js";
import { ConfigError, type ConfigEntry } from "../language/tree.js";
import {
  BlockFields,
  checkTransform,
  type ConfigReading,
  itemsOf,
  mismatch,
  option,
  readBlock,
  readBoolean,
  readBytes,
  readDurationMs,
  readFilter,
  readInteger,
  readLiteralSubject,
  readPercent,
  readText,
  readTexts,
  type Setting,
} from "../values.js";
import { readSwitch } from "./jetstream.js";
import { ignored } from "./unimplemented.js";
import { UserList } from "./users.js";

// An account's `jetstream`, `limits` and `msg_trace`.

const JETSTREAM_KEYS = {
  memory: ["max_memory", "max_mem", "mem", "memory"],
  file: ["max_store", "max_file", "max_disk", "store", "disk"],
  streams: ["max_streams", "streams"],
  consumers: ["max_consumers", "consumers"],
  required: ["max_bytes_required", "max_stream_bytes", "max_bytes"],
  memoryStream: ["mem_max_stream_bytes", "memory_max_stream_bytes"],
  fileStream: ["disk_max_stream_bytes", "store_max_stream_bytes"],
  ackPending: ["max_ack_pending"],
  traffic: ["cluster_traffic"],
};

const LIMITS_KEYS = {
  connections: ["max_connections", "max_conn"],
  subscriptions: ["max_subscriptions", "max_subs"],
  payload: ["max_payload", "max_pay"],
  leafNodes: ["max_leafnodes", "max_leafs"],
};

/** Undefined if it is switched off. */
function readJetStreamLimits(entry: ConfigEntry, reading: ConfigReading): JetStreamLimits | undefined {
  if (entry.value.kind !== "block") return readSwitch(entry) ? NO_JETSTREAM_LIMITS : undefined;
  const fields = new BlockFields(entry, JETSTREAM_KEYS);
  const traffic = fields.get("traffic");
  if (traffic) reading.warn(traffic, "Holdfast does not implement cluster_traffic, so it has no effect");
  return {
    bytesMax: {
      file: fields.read("file", readCapacity, Infinity),
      memory: fields.read("memory", readCapacity, Infinity),
    },
    streamBytesMax: {
      file: fields.read("fileStream", readCapacity, 0) || Infinity,
      memory: fields.read("memoryStream", readCapacity, 0) || Infinity,
    },
    streamsMax: fields.read("streams", readCount, 0) || Infinity,
    consumersMax: fields.read("consumers", readCount, 0) || Infinity,
    ackPendingMax: fields.read("ackPending", readCount, 0) || Infinity,
    requiresMaxBytes: fields.read("required", readBoolean, false),
  };
}

function readClientLimits(entry: ConfigEntry): ClientLimits {
  const fields = new BlockFields(entry, LIMITS_KEYS);
  return {
    connectionsMax: fields.read("connections", readCount, Infinity),
    subscriptionsMax: fields.read("subscriptions", readCount, Infinity),
    payloadBytesMax: fields.read("payload", readCapacity, Infinity),
    leafLinksMax: fields.read("leafNodes", readCount, Infinity),
  };
}

function readTraceOptions(entry: ConfigEntry): TraceOptions {
  if (entry.value.kind !== "block") return { destination: readLiteralSubject(entry), percent: 100 };
  const fields = new BlockFields(entry, { dest: ["dest"], sampling: ["sampling"] });
  return {
    destination: readLiteralSubject(fields.require("dest")),
    percent: fields.read("sampling", readPercent, 100),
  };
}

function readCapacity(entry: ConfigEntry): number {
  const bytes = readBytes(entry);
  return bytes < 0 ? Infinity : bytes;
}

function readCount(entry: ConfigEntry): number {
  const count = readInteger(entry, -1);
  return count < 0 ? Infinity : count;
}

const DESTINATION_KEYS = { destination: ["dest", "destination"], weight: ["weight"], cluster: ["cluster"] };

function readMappings(block: ConfigEntry): MappingOptions[] {
  return [...readBlock(block).values()].map((entry) => {
    const source = entry.key;
    const destinations = itemsOf(entry).map(readDestination);
    for (const { subject, cluster } of destinations) {
      checkTransform(entry, source, subject, () => new SubjectTransform(source, subject));
      const rivals = destinations.filter((other) => other.cluster === cluster);
      if (rivals.reduce((sum, { percent }) => sum + percent, 0) > 100) {
        throw ConfigError.at(entry.position, `the weights of ${source} add up to more than 100%`);
      }
    }
    return { source, destinations };
  });
}

function readDestination(entry: ConfigEntry): MappingDestination {
  if (entry.value.kind !== "block") return { subject: readText(entry), percent: 100, cluster: "" };
  const fields = new BlockFields(entry, DESTINATION_KEYS);
  return {
    subject: readText(fields.require("destination")),
    percent: readPercent(fields.require("weight")),
    cluster: fields.read("cluster", readText, ""),
  };
}

// An account's `exports` and `imports`.

const RESPONSE_THRESHOLD_MS = 120_000;
const RESPONSE_TYPES = ["single", "singleton", "stream", "chunk", "chunked"];

const EXPORT_KEYS = {
  stream: ["stream"],
  service: ["service"],
  accounts: ["accounts"],
  responseType: ["response", "response_type"],
  threshold: ["threshold", "response_threshold", "response_max_time", "response_time"],
  tokenPosition: ["account_token_position"],
  latency: ["latency"],
  allowTrace: ["allow_trace"],
};

const IMPORT_KEYS = {
  stream: ["stream"],
  service: ["service"],
  prefix: ["prefix"],
  to: ["to"],
  share: ["share"],
  allowTrace: ["allow_trace"],
};

function readExports(list: ConfigEntry, reading: ConfigReading): ExportOptions[] {
  return itemsOf(list).map((item) => {
    const fields = new BlockFields(item, EXPORT_KEYS);
    const [kind, entry] = kindOf(item, fields.get("stream"), fields.get("service"));
    if (kind === "stream") refuseFor(kind, fields.get("responseType") ?? fields.get("threshold"));
    if (kind === "stream") refuseFor(kind, fields.get("allowTrace"));
    const latency = fields.get("latency");
    if (latency) reading.warn(latency, "Holdfast does not implement latency, so it has no effect");
    const subject = readFilter(entry);
    return {
      kind,
      subject,
      accounts: fields.read("accounts", readTexts, []),
      accountTokenPosition: fields.read("tokenPosition", (each) => readTokenPosition(each, subject), 0),
      hasManyResponses: fields.read("responseType", readHasManyResponses, false),
      responseThresholdMs: fields.read("threshold", readDurationMs, 0) || RESPONSE_THRESHOLD_MS,
      allowsTrace: fields.read("allowTrace", readBoolean, false),
    };
  });
}

function readImports(list: ConfigEntry): ImportOptions[] {
  return itemsOf(list).map((item) => {
    const fields = new BlockFields(item, IMPORT_KEYS);
    const [kind, entry] = kindOf(item, fields.get("stream"), fields.get("service"));
    if (kind === "service") refuseFor(kind, fields.get("prefix") ?? fields.get("allowTrace"));
    if (fields.get("prefix") && fields.get("to")) {
      throw ConfigError.at(item.position, "an import cannot have both a prefix and a to");
    }
    const origin = new BlockFields(entry, { account: ["account"], subject: ["subject"] });
    const subject = readFilter(origin.require("subject"));
    const prefixed = fields.read("prefix", (each) => `${readPrefix(each)}.${subject}`, subject);
    const wanted = {
      kind,
      account: readText(origin.require("account")),
      subject,
      localSubject: fields.read("to", readText, prefixed),
      sharesIdentity: fields.read("share", readBoolean, false),
      allowsTrace: fields.read("allowTrace", readBoolean, false),
    };
    checkTransform(item, subject, wanted.localSubject, () => importTransformOf(wanted));
    return wanted;
  });
}

function kindOf(
  item: ConfigEntry,
  stream: ConfigEntry | undefined,
  service: ConfigEntry | undefined,
): [SharingKind, ConfigEntry] {
  if (stream && !service) return ["stream", stream];
  if (service && !stream) return ["service", service];
  throw ConfigError.at(item.position, `each of the ${item.key} must have either a stream or a service`);
}

function refuseFor(kind: SharingKind, entry: ConfigEntry | undefined): void {
  if (entry) throw ConfigError.at(entry.position, `${entry.key} does not apply to a ${kind} here`);
}

function readPrefix(entry: ConfigEntry): string {
  return readLiteralSubject({
    ...entry,
    value: { kind: "string", text: readText(entry).replace(/\.$/, "") },
  });
}

function readHasManyResponses(entry: ConfigEntry): boolean {
  const type = readText(entry).toLowerCase();
  if (RESPONSE_TYPES.includes(type)) return !type.startsWith("single");
  throw mismatch(entry, "singleton, stream or chunked");
}

function readTokenPosition(entry: ConfigEntry, subject: string): number {
  const position = readInteger(entry, 0);
  if (position === 0 || subject.split(".")[position - 1] === ANY_TOKEN) return position;
  throw mismatch(entry, "the place of a * in the subject");
}

/** An account, while its block is being read. */
export type AccountDraft = { -readonly [Name in keyof AccountOptions]: AccountOptions[Name] };

/** A key of one account's block. */
export interface AccountSetting {
  readonly keys: readonly string[];
  /** Throws `ConfigError` for a bad value. */
  read(entry: ConfigEntry, reading: ConfigReading, account: AccountDraft): void;
}

/** What an account holds beside its users. Of two settings with the same key, the earlier is used. */
const ACCOUNT_SETTINGS: readonly AccountSetting[] = [
  part(["exports"], "exports", readExports),
  part(["imports"], "imports", readImports),
  part(["mappings", "maps"], "mappings", readMappings),
  part(["jetstream"], "jetstream", readJetStreamLimits),
  part(["limits"], "limits", readClientLimits),
  part(["msg_trace", "trace_dest"], "trace", readTraceOptions),
  ignored(["nkey"]),
];

export const ACCOUNTS_SETTINGS: readonly Setting[] = [
  { keys: ["accounts"], read: readAccounts },
  option(["system_account", "system"], "systemAccount", readText),
  option(["mappings", "maps"], "mappings", readMappings),
];

function part<Name extends keyof AccountDraft>(
  keys: readonly string[],
  name: Name,
  reader: (entry: ConfigEntry, reading: ConfigReading) => AccountDraft[Name],
): AccountSetting {
  return { keys, read: (entry, reading, account) => void (account[name] = reader(entry, reading)) };
}

/** A block of accounts, or a list of their names. */
function readAccounts(block: ConfigEntry, reading: ConfigReading): void {
  const accounts =
    block.value.kind === "list"
      ? readTexts(block).map((name) => newAccount(name, block))
      : [...readBlock(block).values()]
          .filter((entry) => !entry.usedAsVariable)
          .map((entry) => readAccount(entry, reading));
  reading.set(block, { accounts: [...(reading.options.accounts ?? []), ...accounts] });
}

function readAccount(block: ConfigEntry, reading: ConfigReading): AccountOptions {
  const account = newAccount(block.key, block);
  if (block.replaced !== undefined) reading.refuse(block, `the account ${account.name} is defined twice`);
  const users = new UserList(account.name);
  const settings = ACCOUNT_SETTINGS.map((known): Setting => ({
    keys: known.keys,
    read: (entry) => known.read(entry, reading, account),
  }));
  reading.block(readBlock(block), [...users.settings, ...settings]);
  users.addTo(reading);
  return account;
}

function newAccount(name: string, { position }: ConfigEntry): AccountDraft {
  if (name === GLOBAL_ACCOUNT_NAME) throw ConfigError.at(position, `${name} is a reserved account`);
  if (isAccountName(name)) return { name };
  throw ConfigError.at(
    position,
    `an account's name must be up to 255 characters without spaces, dots, * or >, but is ${JSON.stringify(name)}`,
  );
}
