import { tmpdir } from "node:os";
import { Argument, Command, InvalidArgumentError } from "commander";
import { holdfast, peers, withServer } from "./servers.js";
import { workloads } from "./workloads.js";

const program = new Command("npm run bench --")
  .description("Measures Holdfast beside nats-server, in messages a second.")
  .addArgument(
    new Argument("[workloads...]", "what to measure; all by default").choices([...workloads.keys()]),
  )
  .option("--peer <path>", "the nats-server executable", "nats-server")
  .option("--seconds <number>", "the length of each measurement", positive, 2)
  .option("--rounds <number>", "how many measurements to take the median of", positive, 3)
  .option("--dir <path>", "a folder on the disk to measure", tmpdir())
  .parse();
const options = program.opts();

function positive(text) {
  if (!(Number(text) > 0)) throw new InvalidArgumentError("It must be a number above 0.");
  return Number(text);
}

function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

function printRow(name, cells) {
  console.log(name.padEnd(22) + cells.map((cell) => cell.padStart(13)).join(""));
}

/** The servers take turns within each round, so that a busy spell on the machine falls on them alike. */
async function measure(workload, servers) {
  const rates = servers.map(() => []);
  for (let round = 0; round < options.rounds; round++) {
    for (const [index, server] of servers.entries()) {
      const run = (port) => workload(port, options.seconds * 1000);
      const { count, elapsedMs } = await withServer(server, options.dir, run);
      rates[index].push((count / elapsedMs) * 1000);
    }
  }
  return rates.map(median);
}

const others = peers(options.peer);
if (others.length === 0) {
  const problem = `Cannot run ${options.peer}. Put nats-server on PATH, or give its path with --peer.`;
  if (program.getOptionValueSource("peer") === "cli") program.error(problem);
  console.error(`${problem} Measuring Holdfast alone.`);
}

const format = (rate) => Math.round(rate).toLocaleString("en");
printRow("messages a second", [holdfast.label, ...others.flatMap(({ label }) => [label, "ratio"])]);
for (const name of program.args.length > 0 ? program.args : workloads.keys()) {
  try {
    const [own, ...rest] = await measure(workloads.get(name), [holdfast, ...others]);
    printRow(name, [format(own), ...rest.flatMap((rate) => [format(rate), (own / rate).toFixed(2)])]);
  } catch (error) {
    console.error(`${name} failed. ${error.message}`);
    process.exitCode = 1;
  }
}
