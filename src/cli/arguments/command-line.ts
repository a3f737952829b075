import { existsSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Command, Option } from "commander";
import {
  accessProblems,
  accessWarnings,
  clusterProblems,
  clusterWarnings,
} from "../../config/access-rules.js";
import { withoutCredentials } from "../../config/addresses.js";
import { readConfigFile } from "../../config/config-file.js";
import { type ConfigEntry, ConfigError } from "../../config/language/tree.js";
import { DEFAULT_OPTIONS, type Options, transportProblems, transportWarnings } from "../../config/options.js";
import { leafProblems } from "../../config/settings/leaves.js";
import { mqttProblems } from "../../config/settings/listeners.js";
import { streamingProblems } from "../../config/streaming.js";
import { DEFAULT_TLS_SETTINGS, type TlsSettings } from "../../platform/tls.js";
import { HOLDFAST_VERSION } from "../../server/version.js";
import { Layout } from "../../store/layout.js";
import { ANNOUNCED_VERSION } from "../../support/reference.js";
import { EXECUTABLE_NAME } from "../executable-name.js";
import { type Flag, FLAGS, type Invocation, spell, type TlsFlags, UsageError } from "./flags.js";

const BUILT_IN = new Map([
  ["h", "--help"],
  ["help", "--help"],
  ["v", "--version"],
  ["version", "--version"],
]);

/** A harness that runs `nats-server -v` wants to know which features to expect, as INFO tells a client. */
const VERSION_LINE =
  EXECUTABLE_NAME === "nats-server" ? `nats-server: v${ANNOUNCED_VERSION}` : `holdfast: v${HOLDFAST_VERSION}`;

const HELP_FOOTER = `
Commands:
  recover   make this stopped server the only member of a cluster that has lost its majority for good
  status    show the cluster at a glance, with what needs attention first
  check     verify a stopped store without changing it: holdfast check DIR
  why       say why a consumer is not moving: holdfast why STREAM [CONSUMER]
  migrate   copy streams and consumers from nats-server: holdfast migrate --from URL --to URL
  redrive   put dead letters back on their subjects: holdfast redrive DEAD_STREAM

With a config file, nats-server's defaults hold instead: all interfaces, and JetStream off.
Flags win over the file.`;

/** The executable's flags. Parse it with `fromGoFlags` of the arguments. */
export function createProgram(serve: (invocation: Invocation) => Promise<void>): Command {
  const invocation: Invocation = {
    options: {},
    configFile: undefined,
    checkOnly: false,
    confirmed: false,
    signal: undefined,
    tls: {},
    warnings: [],
  };
  const terms = new Map<Option, string>();
  const program = new Command("holdfast")
    .description("A message broker for NATS and JetStream clients that never loses an acknowledged message.")
    .usage("[recover] [options]")
    .configureHelp({ optionTerm: (option) => terms.get(option) ?? option.flags })
    .addHelpText("after", HELP_FOOTER)
    .exitOverride()
    .action(() => serve(invocation));

  for (const flag of FLAGS) {
    const option = new Option(`--${longName(flag)} <value>`, flag.help).hideHelp(flag.help === undefined);
    terms.set(option, helpTerm(flag));
    program.addOption(option);
    program.on(`option:${option.name()}`, (value: string) => flag.apply(invocation, value, longName(flag)));
  }
  return program
    .version(VERSION_LINE, "-v, --version", "show the version")
    .helpOption("-h, --help", "show this help");
}

/**
 * Respells nats-server's flags as commander's. Go's flags have any name after one dash or two, are never
 * bundled, and take a switch's value only after "=": `-js`, `--sd DIR`, `-port=4222`, `-T=false`.
 */
export function fromGoFlags(args: readonly string[]): string[] {
  const respelled: string[] = [];
  const rest = [...args];
  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    if (arg === "--") continue;
    const [, dashes, name = "", attached] = /^(-{0,2})([^=]*)(?:=(.*))?$/s.exec(arg) ?? [];
    const builtIn = BUILT_IN.get(name);
    if (builtIn !== undefined) return [builtIn];
    if (dashes === "") throw new UsageError(`unexpected argument ${JSON.stringify(withoutCredentials(arg))}`);

    const flag = FLAGS.find(({ names }) => names.includes(name));
    if (flag === undefined) throw new UsageError(`unknown flag ${dashes}${name}`);
    const value = attached ?? (flag.value === undefined ? "true" : rest.shift());
    // An unset shell variable must not quietly become the default folder, or every interface.
    if (value === undefined || value === "") throw new UsageError(`${dashes}${name} needs a value`);
    respelled.push(`--${longName(flag)}=${value}`);
  }
  return respelled;
}

function longName({ names }: Flag): string {
  return names[1] ?? names[0];
}

function helpTerm({ names, value }: Flag): string {
  return names.slice(0, 2).map(spell).join(", ") + (value === undefined ? "" : ` <${value}>`);
}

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
    ...leafProblems(options),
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
