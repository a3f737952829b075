// `holdfast migrate --from URL --to URL`
import { Command, InvalidArgumentError, Option } from "commander";
import { isValidName } from "../../streams/api/config.js";
import { UsageError } from "../arguments/flags.js";
import {
  type ConnectionFlags,
  type CredentialFlags,
  credentialOptions,
  withConnection,
} from "../client/connection.js";
import { escapeControls } from "../output/log.js";
import { ProgressLine } from "../output/progress.js";
import { Api } from "./api.js";
import type { ConsumerReport } from "./consumers.js";
import { type MigrationReport, runMigration } from "./migration.js";
import type { StreamReport } from "./stream-move.js";

const EXIT_SOME_FAILED = 3;
const SIDES = ["from", "to"] as const;
const NO_LOGIN: CredentialFlags = {
  user: undefined,
  password: undefined,
  token: undefined,
  nkey: undefined,
  creds: undefined,
};

interface Flags extends CredentialFlags {
  readonly from: string;
  readonly to: string;
  readonly stream?: string[];
  readonly replace?: string[];
  readonly replicas?: number;
  readonly hold?: true;
  readonly quick?: true;
  readonly prune?: true;
  readonly json?: true;
}

/** Gives the exit code. */
export async function migrate(args: readonly string[]): Promise<number> {
  const command = describeCommand().exitOverride().parse(args, { from: "user" });
  const flags = command.opts<Flags>();
  const { stream: streams = [], replace = [], replicas, hold = false, quick = false, prune = false } = flags;
  if (streams.length > 0 && prune)
    throw new UsageError("--prune is for a run over all streams, without --stream");
  if (streams.length > 0 && replace.some((name) => !streams.includes(name)))
    throw new UsageError("--replace names a stream that --stream leaves out");

  // The client prepares two errors for each request, and their stacks, which nobody sees, cost as much as all the rest.
  Error.stackTraceLimit = 0;
  const progress = new ProgressLine("Copying and comparing", { format: String });
  let [done, total] = [0, 0];
  const report = await withConnection(connectionFlags(command, "from"), (from) =>
    withConnection(connectionFlags(command, "to"), (to) => {
      const [source, target] = [new Api(from, "source"), new Api(to, "target")];
      return runMigration(
        { source, target, replicas, quick, onProgress: (count) => progress.update((done += count), total) },
        { streams, replace, hold, prune, onWorkload: (count) => (total = count) },
      );
    }),
  ).finally(() => progress.end());
  process.stdout.write(`${flags.json ? JSON.stringify(report) : renderReport(report)}\n`);
  return report.streams.some(({ error }) => error !== undefined) ? EXIT_SOME_FAILED : 0;
}

function describeCommand(): Command {
  const command = new Command("holdfast migrate")
    .description(
      "Copies an account's streams, buckets and consumers from a running nats-server to Holdfast, and verifies them. " +
        "It only reads the source. Run it again to resume, or to catch up.",
    )
    .requiredOption("--from <urls>", "the source, or several servers of its cluster with commas between")
    .requiredOption("--to <urls>", "the target, likewise")
    .option("--stream <name>", "only this stream, such as ORDERS or KV_config; may be repeated", collectName)
    .option("--replicas <count>", "for every stream, in place of the source's", parseReplicas)
    .option("--hold", "leave the streams held, so that they store nothing by themselves before the next run")
    .option("--quick", "compare messages only where the counts differ")
    .option(
      "--replace <name>",
      "delete this stream at the target, and copy it afresh; may be repeated",
      collectName,
    )
    .option("--prune", "delete the streams that an earlier run made and the source does not have")
    .option("--json", "print a JSON object");
  for (const option of credentialOptions()) {
    command.addOption(option);
    for (const side of SIDES) command.addOption(sideOption(side, option));
  }
  return command.addHelpText(
    "after",
    `
The login and TLS flags are for both servers. Put from- or to- before one for that server alone: --from-creds FILE.
Exits with 0 if every stream is migrated, ${EXIT_SOME_FAILED} if any is not, and 1 if the run could not go on.`,
  );
}

function sideOption(side: (typeof SIDES)[number], option: Option): Option {
  return new Option(option.flags.replace("--", `--${side}-`)).hideHelp();
}

/** A side that has a login of its own takes no part of the common one. */
function connectionFlags(command: Command, side: (typeof SIDES)[number]): ConnectionFlags {
  const flags = command.opts<Flags>();
  const own = credentialOptions()
    .map((option): [string, unknown] => [
      option.attributeName(),
      command.getOptionValue(sideOption(side, option).attributeName()),
    ])
    .filter(([, value]) => value !== undefined);
  const hasLogin = own.some(([name]) => name in NO_LOGIN) || flags[side].includes("@");
  return { ...flags, ...(hasLogin ? NO_LOGIN : {}), ...Object.fromEntries(own), server: flags[side] };
}

function collectName(name: string, earlier: readonly string[] = []): string[] {
  if (name === "" || !isValidName(name)) throw new InvalidArgumentError("That cannot name a stream.");
  return [...earlier, name];
}

function parseReplicas(text: string): number {
  if (!/^[1-5]$/.test(text)) throw new InvalidArgumentError("A stream has 1 to 5 replicas.");
  return Number(text);
}

export function renderReport({ streams, orphans }: MigrationReport): string {
  const failed = streams.filter(({ error }) => error !== undefined).length;
  const lines = [
    ...streams.flatMap(linesOf),
    ...orphans.map(
      ({ name, deleted }) =>
        `${name}: gone from the source; ${deleted ? "deleted" : "--prune would delete it"}.`,
    ),
    `${streams.length - failed} of ${counted(streams.length, "stream")} migrated.`,
  ];
  if (streams.some(({ source_changed }) => source_changed))
    lines.push("The source is still in use. Stop its clients and run again before you cut over.");
  if (streams.some(({ held }) => held))
    lines.push("A stream that is held takes no publishes until a run without --hold succeeds.");
  return lines.map(escapeControls).join("\n");
}

function linesOf(stream: StreamReport): string[] {
  const { name, messages, last_seq, copied, removed, consumers, verified, held, error } = stream;
  const outcome =
    error === undefined
      ? `${counted(messages, "message")} through ${last_seq} (${copied} copied, ${removed} removed), ${counted(consumers.length, "consumer")}, ${verified === "messages" ? "verified" : "counted"}`
      : `FAILED: ${error}`;
  const notes = [...stream.notes, ...consumers.flatMap((consumer) => notesOf(consumer, last_seq))];
  return [`${name}${held ? " (held)" : ""}: ${outcome}.`, ...notes.map((note) => `  ${note}`)];
}

function notesOf(
  { name, was_ahead_at, repeats, stream_seq }: ConsumerReport,
  lastSequence: number,
): string[] {
  if (was_ahead_at !== undefined)
    return [
      `Consumer ${name} was at ${was_ahead_at}, ahead of its stream at ${lastSequence}. It starts again from the first message.`,
    ];
  return repeats === undefined
    ? []
    : [
        `Consumer ${name} goes on after ${stream_seq}, and so repeats about ${counted(repeats, "acknowledged message")}.`,
      ];
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
