import { Command, Option } from "commander";
import { withoutCredentials } from "../../config/addresses.js";
import { HOLDFAST_VERSION } from "../../server/version.js";
import { ANNOUNCED_VERSION } from "../../support/reference.js";
import { EXECUTABLE_NAME } from "../executable-name.js";
import { FLAGS, spell, UsageError, type Flag, type Invocation } from "./flags.js";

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
