import { tmpdir } from "node:os";
import { Argument, Command, InvalidArgumentError } from "commander";
import { measureFleet } from "./mqtt/fleet.js";
import { asMqtt, mosquitto, mqttWorkloads } from "./mqtt/throughput.js";
import { holdfast, peers, withServer } from "./servers.js";
import { workloads } from "./workloads.js";

const FLEET = "mqtt-fleet";
const NAMES = [...workloads.keys(), ...mqttWorkloads.keys(), FLEET];

const program = new Command("npm run bench --")
  .description("Measures Holdfast beside nats-server and Mosquitto, in messages a second.")
  .addArgument(new Argument("[workloads...]", "what to measure; all by default").choices(NAMES))
  .option("--peer <path>", "the nats-server executable", "nats-server")
  .option("--mosquitto <path>", "the Mosquitto executable", "mosquitto")
  .option("--devices <number>", `how many devices ${FLEET} connects`, positive, 5000)
  .option("--steady <number>", `for how many seconds ${FLEET} publishes`, positive, 30)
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

/** Gives the servers that were found. One that was asked for by its path must be. */
function found(servers, option, name) {
  if (servers.length > 0) return servers;
  const problem = `Cannot run ${options[option]}. Put ${name} on PATH, or give its path with --${option}.`;
  if (program.getOptionValueSource(option) === "cli") program.error(problem);
  console.error(`${problem} Measuring without it.`);
  return servers;
}

async function attempt(name, run) {
  try {
    await run();
  } catch (error) {
    console.error(`${name} failed. ${error.message}`);
    process.exitCode = 1;
  }
}

/** The first of the servers is Holdfast. */
async function printTable(table, findServers) {
  const names = chosen.filter((name) => table.has(name));
  if (names.length === 0) return;
  const servers = findServers();
  const format = (rate) => Math.round(rate).toLocaleString("en");
  printRow("messages a second", [
    holdfast.label,
    ...servers.slice(1).flatMap(({ label }) => [label, "ratio"]),
  ]);
  for (const name of names) {
    await attempt(name, async () => {
      const [own, ...rest] = await measure(table.get(name), servers);
      printRow(name, [format(own), ...rest.flatMap((rate) => [format(rate), (own / rate).toFixed(2)])]);
    });
  }
}

const chosen = program.args.length > 0 ? program.args : NAMES;
const natsServers = () => [holdfast, ...found(peers(options.peer), "peer", "nats-server")];
await printTable(workloads, natsServers);
await printTable(mqttWorkloads, () => [
  ...natsServers().map(asMqtt),
  ...found(mosquitto(options.mosquitto), "mosquitto", "mosquitto"),
]);
if (chosen.includes(FLEET)) {
  const size = Math.ceil(options.devices);
  const print = (figure, value) => console.log(figure.padEnd(44) + value);
  await attempt(FLEET, () =>
    measureFleet({ size, steadyMs: options.steady * 1000, dir: options.dir }, print),
  );
}
