import { fork } from "node:child_process";
import { fileURLToPath } from "node:url";
import { Argument, Command, InvalidArgumentError } from "commander";
import { CORE, FEATURES, type Run, simulate } from "./catalogue.js";
import { Undecided } from "./model/possibilities.js";
import { type Outcome, Summary } from "./summary.js";

const PROGRESS_EVERY_SEEDS = 500;

interface Flags {
  readonly seeds: number;
  readonly from: number;
  readonly jobs: number;
  readonly seed?: number;
  readonly cluster?: boolean;
  readonly verbose?: boolean;
  readonly keepGoing?: boolean;
}

/** Runs one seed at a time. */
interface Job {
  attempt(run: Run): Promise<Outcome>;
  end(): void;
}

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("Give a whole number of up to nine digits.");
  return Number(text);
}

/** Each seed is one run. Unless names are given, the core has two seeds in three, and the features take turns. */
function nameFor(seed: number, names: readonly string[]): string {
  if (names.length > 0) return names[seed % names.length]!;
  return seed % 3 > 0 ? CORE : nameFor(seed / 3, Object.keys(FEATURES));
}

/** Text written to a file passes through Node.js's pool of buffers, which would change the run that it tells of. */
function printLine(line: string): void {
  process.stdout.write(new TextEncoder().encode(`${line}\n`));
}

async function attempt(run: Run, { verbose, seed }: Flags): Promise<Outcome> {
  const before = process.cpuUsage();
  const outcome = await simulate(run, verbose ? printLine : undefined).then(
    ({ reached, peaks }) => ({ verdict: "passed" as const, reached: [...reached], peaks: [...peaks] }),
    (error: Error) => {
      const isUndecided = error.cause instanceof Undecided;
      if (isUndecided) console.log(`Seed ${run.seed} of ${run.name} is undecided: ${String(error.cause)}`);
      else console.log(seed === undefined ? error.message : error);
      return { verdict: isUndecided ? ("undecided" as const) : ("failed" as const), reached: [], peaks: [] };
    },
  );
  const { user, system } = process.cpuUsage(before);
  return { ...outcome, name: run.name, processorMs: (user + system) / 1000 };
}

/** The child runs this file with the same arguments. */
function forkJob(): Job {
  const child = fork(fileURLToPath(import.meta.url), process.argv.slice(2));
  return {
    attempt: (run) =>
      new Promise((resolve, reject) => {
        const onExit = (): void =>
          reject(new Error(`The process that ran seed ${run.seed} of ${run.name} died`));
        child.once("exit", onExit).send(run);
        child.once("message", (outcome: Outcome) => {
          child.off("exit", onExit);
          resolve(outcome);
        });
      }),
    end: () => child.disconnect(),
  };
}

async function runSeeds(names: readonly string[], flags: Flags): Promise<void> {
  const first = flags.seed ?? flags.from;
  const count = flags.seed === undefined ? flags.seeds : 1;
  const summary = new Summary();
  let begun = 0;
  const work = async (job: Job): Promise<void> => {
    while (begun < count && (summary.verdicts.failed === 0 || flags.keepGoing)) {
      const seed = first + begun++;
      summary.add(await job.attempt({ name: nameFor(seed, names), seed, cluster: flags.cluster }));
      if (summary.runs % PROGRESS_EVERY_SEEDS === 0 && summary.runs < count)
        console.log(`${summary.runs} of ${count} seeds run`);
    }
    job.end();
  };
  const here: Job = { attempt: (run) => attempt(run, flags), end: () => {} };
  const jobs = Math.min(flags.jobs, count);
  await Promise.all((jobs > 1 ? Array.from({ length: jobs }, forkJob) : [here]).map(work));
  console.log(summary.toString());
  process.exitCode = summary.verdicts.failed === 0 ? 0 : 1;
}

const command = new Command("npm run simulate --")
  .description(
    "Runs the server on a simulated disk, network and clock, under faults, and checks its promises.",
  )
  .addArgument(
    new Argument("[names...]", "the workloads; all by default").choices([CORE, ...Object.keys(FEATURES)]),
  )
  .option("--cluster", "on a cluster, and not one server")
  .option("--seeds <count>", "how many seeds to run, shared among the workloads", wholeNumber, 1000)
  .option("--from <seed>", "the first of them", wholeNumber, 1)
  .option("--seed <seed>", "run this seed alone", wholeNumber)
  .option("--jobs <count>", "how many processes share the seeds", wholeNumber, 1)
  .option("--verbose", "print the story of each run: requests, answers, faults and logs")
  .option("--keep-going", "run the remaining seeds after a failure")
  .parse();
const flags = command.opts<Flags>();

// Faults raise many errors, and a stack is shown only for a seed that is run alone.
if (flags.seed === undefined) Error.stackTraceLimit = 0;
if (process.send === undefined) await runSeeds(command.args, flags);
else process.on("message", (run: Run) => void attempt(run, flags).then((outcome) => process.send!(outcome)));
