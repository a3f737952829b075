// An account's `exports` and `imports`.
import { ANY_TOKEN } from "../../subject/syntax.js";
import { type ExportOptions, type ImportOptions, type SharingKind, transformOf } from "../account-options.js";
import { ConfigError, type Entry } from "../language/tree.js";
import type { Reading } from "../reading.js";
import { mismatch, readBoolean, readDurationMs, readInteger, readText, readTexts } from "../values.js";
import { checkTransform, Fields, itemsOf, readFilter, readLiteralSubject } from "./fields.js";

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

export function readExports(list: Entry, reading: Reading): ExportOptions[] {
  return itemsOf(list).map((item) => {
    const fields = new Fields(item, EXPORT_KEYS);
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

export function readImports(list: Entry): ImportOptions[] {
  return itemsOf(list).map((item) => {
    const fields = new Fields(item, IMPORT_KEYS);
    const [kind, entry] = kindOf(item, fields.get("stream"), fields.get("service"));
    if (kind === "service") refuseFor(kind, fields.get("prefix") ?? fields.get("allowTrace"));
    if (fields.get("prefix") && fields.get("to")) {
      throw ConfigError.at(item.position, "an import cannot have both a prefix and a to");
    }
    const origin = new Fields(entry, { account: ["account"], subject: ["subject"] });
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
    checkTransform(item, subject, wanted.localSubject, () => transformOf(wanted));
    return wanted;
  });
}

function kindOf(item: Entry, stream: Entry | undefined, service: Entry | undefined): [SharingKind, Entry] {
  if (stream && !service) return ["stream", stream];
  if (service && !stream) return ["service", service];
  throw ConfigError.at(item.position, `each of the ${item.key} must have either a stream or a service`);
}

function refuseFor(kind: SharingKind, entry: Entry | undefined): void {
  if (entry) throw ConfigError.at(entry.position, `${entry.key} does not apply to a ${kind} here`);
}

function readPrefix(entry: Entry): string {
  return readLiteralSubject({
    ...entry,
    value: { kind: "string", text: readText(entry).replace(/\.$/, "") },
  });
}

function readHasManyResponses(entry: Entry): boolean {
  const type = readText(entry).toLowerCase();
  if (RESPONSE_TYPES.includes(type)) return !type.startsWith("single");
  throw mismatch(entry, "singleton, stream or chunked");
}

function readTokenPosition(entry: Entry, subject: string): number {
  const position = readInteger(entry, 0);
  if (position === 0 || subject.split(".")[position - 1] === ANY_TOKEN) return position;
  throw mismatch(entry, "the place of a * in the subject");
}
