import { Command, InvalidArgumentError } from "commander";
import type { RunSeed } from "./replay.js";

const PROGRESS_EVERY_SEEDS = 500;

interface Flags {
  readonly seeds: number;
  readonly from: number;
  readonly seed?: number;
  readonly verbose?: boolean;
  readonly keepGoing?: boolean;
}

function wholeNumber(text: string): number {
  if (!/^\d{1,9}$/.test(text)) throw new InvalidArgumentError("Give a whole number of up to nine digits.");
  return Number(text);
}

/** Runs the seeds that the command line names. */
export async function runSeeds(script: string, description: string, runSeed: RunSeed): Promise<void> {
  const flags = new Command(`npm run ${script} --`)
    .description(description)
    .option("--seeds <count>", "how many seeds to run", wholeNumber, 1000)
    .option("--from <seed>", "the first of them", wholeNumber, 1)
    .option("--seed <seed>", "run this seed alone", wholeNumber)
    .option("--verbose", "print every request, answer, fault and disk operation")
    .option("--keep-going", "run the remaining seeds after a failure")
    .parse()
    .opts<Flags>();

  const first = flags.seed ?? flags.from;
  const count = flags.seed === undefined ? flags.seeds : 1;
  let ran = 0;
  let failed = 0;
  while (ran < count && (failed === 0 || flags.keepGoing)) {
    await runSeed(first + ran, flags.verbose ? console.log : undefined).catch((error: Error) => {
      failed++;
      console.log(count === 1 ? error : error.message);
    });
    if (++ran % PROGRESS_EVERY_SEEDS === 0 && ran < count) console.log(`${ran} of ${count} seeds run`);
  }
  console.log(`${ran - failed} passed, ${failed} failed`);
  process.exitCode = failed === 0 ? 0 : 1;
}
