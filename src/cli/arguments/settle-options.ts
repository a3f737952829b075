import { existsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import {
  accessProblems,
  accessWarnings,
  clusterProblems,
  clusterWarnings,
} from "../../config/access-rules.js";
import { readConfigFile } from "../../config/config-file.js";
import { ConfigError, type ConfigEntry } from "../../config/language/tree.js";
import { DEFAULT_OPTIONS, type Options, transportProblems, transportWarnings } from "../../config/options.js";
import { mqttProblems } from "../../config/settings/mqtt.js";
import { streamingProblems } from "../../config/streaming.js";
import { DEFAULT_TLS_SETTINGS, type TlsSettings } from "../../platform/tls.js";
import { Layout } from "../../store/layout.js";
import { UsageError, type Invocation, type TlsFlags } from "./flags.js";

export interface Settled {
  readonly options: Options;
  readonly warnings: readonly string[];
  readonly hasEmptyFile: boolean;
  /** Where the config file set an option. */
  source(option: keyof Options): ConfigEntry | undefined;
}

/** Flags win over the config file, and the file over the defaults. Throws `ConfigError`. */
export function settleOptions(invocation: Invocation): Settled {
  const { configFile, options: flags, warnings: flagWarnings } = invocation;
  const file = configFile === undefined ? undefined : readConfigFile(configFile, process.env);
  const given = { ...file?.options, ...flags, tls: withTlsFlags(file?.options.tls, invocation.tls) };
  if (file?.options.monitorTls && flags.monitorTls === false) {
    throw new UsageError("the config file serves monitoring over https, so give its port with -ms");
  }
  const options = { ...DEFAULT_OPTIONS, ...given };
  const problems = [
    ...accessProblems(options),
    ...clusterProblems(options),
    ...mqttProblems(options),
    ...streamingProblems(options),
    ...transportProblems(options),
  ];
  if (problems.length > 0) throw new ConfigError(problems);
  const warnings = [
    ...flagWarnings,
    ...(file?.warnings ?? []),
    ...accessWarnings(options),
    ...clusterWarnings(options),
    ...transportWarnings(options),
  ];

  if (file !== undefined && options.jetstream && given.storeDir === undefined && hasTemporaryStore()) {
    options.storeDir = temporaryStore();
    warnings.push(
      `No store_dir is set, and there is a store in ${options.storeDir}, so that one is used. The system may ` +
        "empty that folder at any restart: stop the server, move the store, and set store_dir",
    );
  }
  if (!options.jetstream && given.storeDir !== undefined) {
    warnings.push("JetStream is off, so the store's folder is not used; turn it on with -js");
  }
  return {
    options: { ...options, storeDir: resolve(options.storeDir) },
    warnings,
    hasEmptyFile: file?.isEmpty ?? false,
    source: (option) => file?.source(option),
  };
}

function withTlsFlags(block: TlsSettings | undefined, flags: TlsFlags): TlsSettings | undefined {
  const { enabled, verify, certFile, keyFile, caFile } = flags;
  if (enabled === false) return undefined;
  if (!enabled && !verify && (certFile ?? keyFile ?? caFile) === undefined && block === undefined)
    return undefined;
  const base = block ?? DEFAULT_TLS_SETTINGS;
  const certificates = certFile && keyFile ? [{ certFile, keyFile }] : base.certificates;
  if (!certFile !== !keyFile || (block === undefined && certificates.length === 0)) {
    throw new UsageError("TLS needs both --tlscert and --tlskey");
  }
  const verifiesClients = base.mapsIdentity || base.pinnedKeys.length > 0 || (verify ?? base.verifiesClients);
  return { ...base, certificates, caFile: caFile ?? base.caFile, verifiesClients };
}

function hasTemporaryStore(): boolean {
  return new Layout(temporaryStore()).superblocks.some((path) => existsSync(path));
}

/** Where the release of store format 1 kept its data if the config file named no folder. No store is begun there. */
function temporaryStore(): string {
  const user = process.getuid?.();
  return join(tmpdir(), user === undefined ? "holdfast" : `holdfast-${user}`);
}
