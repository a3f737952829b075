import { Argument, Command, InvalidArgumentError } from "commander";
import { CORE, FEATURES, simulate } from "./catalogue.js";
import { Undecided } from "./model/possibilities.js";

const PROGRESS_EVERY_SEEDS = 500;

interface Flags {
  readonly seeds: number;
  readonly from: number;
  readonly seed?: number;
  readonly cluster?: boolean;
  readonly verbose?: boolean;
  readonly keepGoing?: boolean;
}

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("Give a whole number of up to nine digits.");
  return Number(text);
}

/** Each seed is one run. Unless names are given, the core has every other seed, and the features take turns. */
function nameFor(seed: number, names: readonly string[]): string {
  if (names.length > 0) return names[seed % names.length]!;
  return seed % 2 === 1 ? CORE : nameFor(seed / 2, Object.keys(FEATURES));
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
  .option("--verbose", "print the story of each run: requests, answers, faults and logs")
  .option("--keep-going", "run the remaining seeds after a failure")
  .parse();
const flags = command.opts<Flags>();

const first = flags.seed ?? flags.from;
const count = flags.seed === undefined ? flags.seeds : 1;
let ran = 0;
let failed = 0;
let undecided = 0;
while (ran < count && (failed === 0 || flags.keepGoing)) {
  const run = { name: nameFor(first + ran, command.args), seed: first + ran, cluster: flags.cluster };
  await simulate(run, flags.verbose ? console.log : undefined).catch((error: Error) => {
    if (error.cause instanceof Undecided) {
      undecided++;
      return console.log(`Seed ${run.seed} of ${run.name} is undecided: ${error.cause.message}`);
    }
    failed++;
    console.log(count === 1 ? error : error.message);
  });
  if (++ran % PROGRESS_EVERY_SEEDS === 0 && ran < count) console.log(`${ran} of ${count} seeds run`);
}
console.log(`${ran - failed - undecided} passed, ${failed} failed, ${undecided} undecided`);
process.exitCode = failed === 0 ? 0 : 1;
