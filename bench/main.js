import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { Argument, Command, InvalidArgumentError } from "commander";
import { BURDENS, measureBurdens } from "./burdens.js";
import { measureCatchUp } from "./catch-up.js";
import { ratioChart } from "./chart.js";
import { clientWorkloads } from "./clients.js";
import { compare } from "./comparison.js";
import { COSTS, measureCosts } from "./costs.js";
import { COUNTED, measureCounts } from "./counts.js";
import { measureDisk } from "./disk.js";
import { FLOORS, measureFloor } from "./floor.js";
import { measureLatency, TRIALS } from "./latency.js";
import { linkWorkloads, measureLeafFleet } from "./leaves.js";
import { measureMany, SPREADS } from "./many.js";
import { measureFleet } from "./mqtt/fleet.js";
import { asMqtt, mosquitto, mqttWorkloads } from "./mqtt/throughput.js";
import { attempt } from "./report.js";
import { measureRestart } from "./restart.js";
import { holdfast, peers, useNode } from "./servers.js";
import { measureSoak } from "./soak.js";
import { workloads } from "./workloads.js";

/** Rates by workload, Holdfast's first, for the chart and the disk's share. */
const results = new Map();

/** In the order they run. Each of a group's `parts` can also be run alone. */
const GROUPS = {
  throughput: { parts: workloads, run: (parts) => compareWith(natsServers(), parts) },
  disk: { run: () => measureDisk(options, results) },
  floor: { parts: FLOORS, run: (parts) => measureFloor(parts, options) },
  counts: { parts: COUNTED, run: (parts) => measureCounts(parts, options) },
  clients: {
    parts: clientWorkloads(() => options.cli),
    run: (parts) => compareWith(natsServers().slice(0, 2), runnable(parts)),
  },
  restart: { run: () => measureRestart(natsServers().slice(0, 2), options) },
  "catch-up": { run: () => measureCatchUp(natsServers().slice(0, 2), options) },
  burdens: { parts: BURDENS, run: (parts) => measureBurdens(parts, options) },
  costs: { parts: COSTS, run: (parts) => measureCosts(parts, natsServers().slice(0, 2), options) },
  many: { parts: SPREADS, run: (parts) => measureMany(parts, options) },
  latency: { parts: TRIALS, run: (parts) => measureLatency(parts, { rate: 10_000, ...options }) },
  mqtt: { parts: mqttWorkloads, run: (parts) => compare(parts, mqttServers(), options) },
  "mqtt-fleet": { run: runFleet },
  link: { parts: linkWorkloads, run: (parts) => compare(parts, natsServers().slice(0, 2), options) },
  "leaf-fleet": { run: () => measureLeafFleet(natsServers().slice(0, 2), options) },
  soak: { run: () => measureSoak({ rate: 2000, ...options }) },
};
const NAMES = Object.entries(GROUPS).flatMap(([name, { parts }]) => [name, ...(parts?.keys() ?? [])]);

const program = new Command("npm run bench --")
  .description("Measures Holdfast, beside nats-server and Mosquitto where they are found.")
  .addArgument(new Argument("[names...]", "groups or parts of them; all but soak by default").choices(NAMES))
  .option("--peer <path>", "the nats-server executable", "nats-server")
  .option("--cli <path>", "the nats executable", "nats")
  .option("--mosquitto <path>", "the Mosquitto executable", "mosquitto")
  .option("--node <path>", "the Node.js executable that runs Holdfast, if not the one that runs this")
  .option("--dir <path>", "a folder on the disk to measure", tmpdir())
  .option("--seconds <number>", "the length of each measurement of a rate", positive, 2)
  .option("--warm <seconds>", "how long a server first carries a compared or counted workload", zeroOrMore, 3)
  .option("--rounds <number>", "how many measurements to take the median of", count, 3)
  .option("--chart <path>", "write an SVG of the ratios to nats-server")
  .option("--messages <number>", "how many messages restart stores", count, 3_000_000)
  .option("--subjects <number>", "on how many subjects", count, 1_000_000)
  .option("--behind <MB>", "how far behind the follower of catch-up is", positive, 800)
  .option("--delay <ms>", "the delay each way on its links, in the second of its runs", count, 3)
  .option("--backlog <MiB>", "the size of the backlog among the burdens", positive, 2048)
  .option("--scale <number>", "a factor for the messages and subjects that costs stores", positive, 1)
  .option("--streams <number>", "how many streams many makes, with ten times the consumers", count, 5000)
  .option("--rate <number>", "publishes a second, for latency (10000) and soak (2000)", positive)
  .option("--minutes <number>", "the length of soak", positive, 30)
  .option("--devices <number>", "how many devices mqtt-fleet connects", count, 5000)
  .option("--steady <number>", "for how many seconds they publish", positive, 10)
  .option("--leaves <number>", "how many leaves leaf-fleet links to a hub", count, 1000)
  .parse();
const options = program.opts();

function positive(text) {
  if (!(Number(text) > 0 && Number(text) < Infinity))
    throw new InvalidArgumentError("It must be a number above 0.");
  return Number(text);
}

function zeroOrMore(text) {
  if (!(Number(text) >= 0 && Number(text) < Infinity))
    throw new InvalidArgumentError("It must be a number, 0 or above.");
  return Number(text);
}

function count(text) {
  return Math.ceil(positive(text));
}

/** A program that was asked for by its path must be there. */
function doWithout(option, name) {
  const problem = `Cannot run ${options[option]}. Put ${name} on PATH, or give its path with --${option}.`;
  if (program.getOptionValueSource(option) === "cli") program.error(problem);
  console.error(`${problem} Measuring without it.`);
}

function natsServers() {
  const found = peers(options.peer);
  if (found.length === 0) doWithout("peer", "nats-server");
  return [holdfast, ...found];
}

function mqttServers() {
  const found = mosquitto(options.mosquitto);
  if (found.length === 0) doWithout("mosquitto", "mosquitto");
  return [...natsServers().map(asMqtt), ...found];
}

function runnable(parts) {
  if (spawnSync(options.cli, ["--version"]).status === 0) return parts;
  doWithout("cli", "nats");
  return parts.filter(([name]) => !name.startsWith("nats-bench"));
}

async function compareWith(servers, parts) {
  for (const [name, rates] of await compare(parts, servers, options)) results.set(name, rates);
}

function runFleet() {
  const print = (figure, value) => console.log(figure.padEnd(44) + value);
  console.log();
  return measureFleet({ size: options.devices, steadyMs: options.steady * 1000, dir: options.dir }, print);
}

function writeChart() {
  const compared = [...results].filter(([, rates]) => rates.length > 1);
  if (compared.length === 0) throw new Error("No workload was measured beside nats-server");
  writeFileSync(options.chart, ratioChart(compared));
}

if (options.node !== undefined) {
  if (spawnSync(options.node, ["--version"]).status !== 0) program.error(`Cannot run ${options.node}.`);
  useNode(options.node);
}
const chosen = program.args.length > 0 ? program.args : Object.keys(GROUPS).filter((name) => name !== "soak");
for (const [group, { parts = [], run }] of Object.entries(GROUPS)) {
  const wanted = [...parts].filter(([name]) => chosen.includes(group) || chosen.includes(name));
  if (chosen.includes(group) || wanted.length > 0) await attempt(group, () => run(wanted));
}
if (options.chart) await attempt("The chart", writeChart);
