import { inspect } from "node:util";
import { readOriginsOption, readTlsOption } from "./embedded-transports.js";
import { ACCESS_KEYS, readEmbeddedAccess } from "./embedded-access.js";
import {
  DEFAULT_OPTIONS,
  isServerName,
  MEMORY_LIMIT_BYTES_MIN,
  PAYLOAD_BYTES_MAX,
  PORT_MAX,
  type Overrides,
} from "./options.js";
import type { StartAccessOptions, StartOptions } from "./start-options.js";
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
  const [problem] = streamingProblems({ ...DEFAULT_OPTIONS, ...options });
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
