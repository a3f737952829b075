// `holdfast redrive DEAD_STREAM`
import { Command } from "commander";
import { isValidName } from "../../streams/api/config.js";
import { isValidSubject } from "../../subject/syntax.js";
import { describeError } from "../../support/errors.js";
import { UsageError } from "../arguments/flags.js";
import { escapeControls } from "../output/log.js";
import { connectionCommand, type ConnectionFlags, withConnection } from "./connection.js";
import { type Handled, redriveLetters, type Selection } from "./redriver.js";

const EXIT_SOME_LEFT = 3;

interface Options extends Selection, ConnectionFlags {
  readonly dryRun?: true;
  readonly json?: true;
}

/** Gives the exit code. */
export async function redrive(args: readonly string[]): Promise<number> {
  const { name, options } = parse(args);
  const dryRun = options.dryRun === true;
  const counts = { redriven: 0, left: 0 };
  await withConnection(options, async (connection) => {
    try {
      for await (const handled of redriveLetters(connection, name, options, dryRun)) {
        counts[handled.problem === undefined ? "redriven" : "left"]++;
        if (options.json) print(JSON.stringify(viewOf(handled, dryRun)));
        else if (dryRun || handled.problem !== undefined) print(escapeControls(describe(handled)));
      }
    } catch (cause) {
      const done =
        counts.redriven === 0 || dryRun ? "" : `; ${counts.redriven} went back, and it is safe to run again`;
      throw new Error(`cannot redrive ${name}: ${describeError(cause)}${done}`, { cause });
    }
  });
  if (!options.json)
    print(`${counts.redriven} ${dryRun ? "would go" : "went"} back, ${counts.left} could not.`);
  return counts.left === 0 ? 0 : EXIT_SOME_LEFT;
}

function parse(args: readonly string[]): { name: string; options: Options } {
  const command = connectionCommand(new Command("holdfast redrive"))
    .description(
      "Puts a stream's dead letters back on their subjects, and deletes each once it is stored there.",
    )
    .argument("<dead_stream>")
    .option("--stream <name>", "only those that died in this stream")
    .option("--consumer <name>", "only those that died in this consumer")
    .option("--subject <filter>", "only those whose own subject matches")
    .option("--allow-volatile", "also those whose stream could lose them in a restart")
    .option("--dry-run", "list them, and change nothing")
    .option("--json", "print a line of JSON for each")
    .addHelpText("after", `\nExits with ${EXIT_SOME_LEFT} if any could not go back.`)
    .exitOverride()
    .parse(args, { from: "user" });
  const options = command.opts<Options>();
  const [name = ""] = command.args;
  for (const each of [name, options.stream, options.consumer]) {
    if (each !== undefined && (each === "" || !isValidName(each)))
      throw new UsageError(`${JSON.stringify(each)} cannot name a stream or a consumer`);
  }
  if (options.subject !== undefined && !isValidSubject(options.subject))
    throw new UsageError(`${JSON.stringify(options.subject)} is not a valid subject`);
  return { name, options };
}

function viewOf({ sequence, death, problem }: Handled, dryRun: boolean): object {
  const success = dryRun ? "would_redrive" : "redriven";
  return {
    sequence,
    stream: death.Stream,
    consumer: death.Consumer,
    subject: death.Subject,
    reason: death.Reason,
    outcome: problem === undefined ? success : "left",
    problem,
  };
}

function describe({ sequence, death, problem }: Handled): string {
  const letter = `${sequence}: ${death.Subject}, from ${death.Stream} > ${death.Consumer} (${death.Reason})`;
  return problem === undefined ? letter : `${letter}, is left: ${problem}`;
}

function print(line: string): void {
  process.stdout.write(`${line}\n`);
}
