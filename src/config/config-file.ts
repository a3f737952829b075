import { type Environment, type Files, readDocument } from "./language/document.js";
import { ConfigError, type ConfigEntry } from "./language/tree.js";
import { CONFIG_FILE_DEFAULTS, type Overrides } from "./options.js";
import { ConfigReading, type Setting } from "./values.js";
import { ACCOUNTS_SETTINGS } from "./settings/accounts.js";
import { AUTHORIZATION_SETTINGS, settleAnonymousAccess } from "./settings/users.js";
import { checkClientLimits, CLIENT_SETTINGS, PROCESS_SETTINGS } from "./settings/server.js";
import {
  checkLameDuck,
  checkMqttLimits,
  CLUSTER_SETTINGS,
  MQTT_SETTINGS,
  WEBSOCKET_SETTINGS,
} from "./settings/listeners.js";
import { JETSTREAM_SETTINGS } from "./settings/jetstream.js";
import { LEAF_SETTINGS } from "./settings/leaves.js";
import { STREAMING_SETTINGS } from "./settings/streaming.js";
import { TLS_SETTINGS } from "./settings/tls.js";
import { UNIMPLEMENTED_SETTINGS } from "./settings/unimplemented.js";

/** Each file in settings/ has a line here. The unimplemented come last, so any other file's key wins. */
const SETTINGS: readonly Setting[] = [
  ...CLIENT_SETTINGS,
  ...AUTHORIZATION_SETTINGS,
  ...ACCOUNTS_SETTINGS,
  ...PROCESS_SETTINGS,
  ...JETSTREAM_SETTINGS,
  ...CLUSTER_SETTINGS,
  ...LEAF_SETTINGS,
  ...MQTT_SETTINGS,
  ...STREAMING_SETTINGS,
  ...TLS_SETTINGS,
  ...WEBSOCKET_SETTINGS,
  ...UNIMPLEMENTED_SETTINGS,
];

export interface ConfigFile {
  /** What the file sets, over nats-server's defaults. */
  readonly options: Overrides;
  readonly warnings: readonly string[];
  /** It has no keys at all. */
  readonly isEmpty: boolean;
  /** The entry that set an option. */
  source(option: keyof Overrides): ConfigEntry | undefined;
}

/** Throws `ConfigError`. */
export function readConfigFile(path: string, environment: Environment, files?: Files): ConfigFile {
  const reading = new ConfigReading();
  const entries = readDocument(path, environment, files);
  reading.block(entries, SETTINGS);
  settleAnonymousAccess(reading);
  checkClientLimits(reading);
  checkLameDuck(reading);
  checkMqttLimits(reading);
  if (reading.problems.length > 0) throw new ConfigError(reading.problems);
  return {
    options: { ...CONFIG_FILE_DEFAULTS, ...reading.options },
    warnings: reading.warnings,
    isEmpty: entries.size === 0,
    source: (option) => reading.source(option),
  };
}
