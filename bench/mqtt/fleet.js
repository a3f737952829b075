import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { withMqttCluster } from "./cluster.js";
import { RawDevice } from "./raw-device.js";

const PUBLISHES_PER_SECOND = 10;
const JOINING_AT_ONCE = 50;
const HEALTH_INTERVAL_MS = 500;
const RETRY_MS = 250;
const PHASE_MS_MAX = 120_000;
const SETTLE_MS = 3000;

const topicsOf = (id) => [`fleet/${id}/command`, `fleet/${id}/config`];
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
const sum = (values) => values.reduce((a, b) => a + b, 0);

/**
 * A nearly idle fleet on three nodes: each device has a lasting session and two QoS 2 subscriptions. It joins,
 * publishes slowly, and then drops every connection and comes back at once, each device to another node.
 */
export function measureFleet({ size, steadyMs, dir }, print) {
  return withMqttCluster(dir, async (nodes) => {
    const fleet = new Fleet(nodes, size);
    const phase = async (title, run) => {
      print(title, "");
      await watched(nodes, run, (figure, value) => print(`  ${figure}`, value));
    };
    try {
      await phase(`${size} devices join`, (report) => fleet.join(report));
      await sleep(1000);
      await phase(`${PUBLISHES_PER_SECOND} publishes a second`, (report) => fleet.publish(steadyMs, report));
      await phase("all reconnect at once", (report) => fleet.reconnect(report));
    } finally {
      fleet.close();
    }
  });
}

/** Reports what the cluster did and used while `run` ran. */
async function watched(nodes, run, report) {
  const sample = async () => {
    const usages = await Promise.all(nodes.map((node) => node.usage()));
    const total = (key) => sum(usages.map((usage) => usage[key]));
    return { total, atMs: performance.now() };
  };
  const checks = [];
  const check = () => checks.push(...nodes.map((node) => node.isHealthy()));
  const before = await sample();
  const timer = setInterval(check, HEALTH_INTERVAL_MS);
  await run(report).finally(() => clearInterval(timer));
  const after = await sample();
  const perMs = (key) => (after.total(key) - before.total(key)) / (after.atMs - before.atMs);
  const failed = (await Promise.all(checks)).filter((healthy) => !healthy).length;
  report("failed health checks", `${failed} of ${checks.length}`);
  report("changes of leader", after.total("elections") - before.total("elections"));
  report("processor, all nodes", `${(perMs("cpuMs") * 100).toFixed(1)}% of a core`);
  report("memory, all nodes", `${Math.round(after.total("residentBytes") / 2 ** 20)} MiB`);
  report("traffic between nodes", `${perMs("linkBytes").toFixed(1)} kB/s`);
}

class Fleet {
  #devices = [];
  #retries = 0;
  /** Indexed by the number in the payload. */
  #sent = [];

  constructor(nodes, size) {
    this.nodes = nodes;
    this.size = size;
  }

  async join(report) {
    const startedMs = performance.now();
    let next = 0;
    const enrol = async () => {
      while (next < this.size) {
        const id = next++;
        await this.#connect(id, id, startedMs, (device) => device.subscribe(topicsOf(id), 2));
      }
    };
    await inTime(Promise.all(Array.from({ length: JOINING_AT_ONCE }, enrol)));
    report("all subscribed in", `${seconds(performance.now() - startedMs)}, ${this.#retries} retries`);
  }

  async publish(durationMs, report) {
    const startedMs = performance.now();
    for (let number = 0; number < (durationMs / 1000) * PUBLISHES_PER_SECOND; number++) {
      this.#sent.push({ atMs: performance.now(), latencyMs: Infinity, copies: 0 });
      this.#devices[randomInt(this.size)].publish(topicsOf(randomInt(this.size))[number % 2], `${number}`, 2);
      await sleep(Math.max(startedMs + ((number + 1) * 1000) / PUBLISHES_PER_SECOND - performance.now(), 0));
    }
    const count = (test) => this.#sent.filter(({ copies }) => test(copies)).length;
    const settledMs = performance.now() + SETTLE_MS;
    while (count((copies) => copies === 0) > 0 && performance.now() < settledMs) await sleep(50);

    const latencies = Float64Array.from(this.#sent, ({ latencyMs }) => latencyMs).sort();
    const percentile = (share) => `${latencies[Math.ceil(latencies.length * share) - 1].toFixed(1)} ms`;
    report("latency, median and p99", `${percentile(0.5)}, ${percentile(0.99)}`);
    report("lost, and repeated", `${count((n) => n === 0)}, ${count((n) => n > 1)} of ${latencies.length}`);
    report("devices disconnected", this.#devices.filter((device) => device.isClosed).length);
  }

  async reconnect(report) {
    this.close();
    this.#retries = 0;
    const startedMs = performance.now();
    await inTime(Promise.all(this.#devices.map((_, id) => this.#connect(id, id + 1, startedMs, () => {}))));
    report("all connected in", `${seconds(performance.now() - startedMs)}, ${this.#retries} retries`);
    report("sessions forgotten", this.#devices.filter((device) => !device.sessionPresent).length);
  }

  close() {
    for (const device of this.#devices) device?.close();
  }

  /** A device that is turned away tries again, as real ones do. */
  async #connect(id, node, startedMs, prepare) {
    for (; ; this.#retries++) {
      try {
        const device = await RawDevice.connect(this.nodes[node % this.nodes.length].port, `device-${id}`);
        device.onMessage = (bytes, start, end) => this.#arrived(Number(bytes.toString("latin1", start, end)));
        this.#devices[id] = device;
        return await prepare(device);
      } catch (error) {
        if (error.code === "EMFILE") throw new Error("Raise the limit on open files, with ulimit -n");
        if (performance.now() - startedMs > PHASE_MS_MAX) throw error;
        await sleep(RETRY_MS);
      }
    }
  }

  #arrived(number) {
    const message = this.#sent[number];
    if (message.copies++ === 0) message.latencyMs = performance.now() - message.atMs;
  }
}

async function inTime(promise) {
  const isLate = await Promise.race([promise.then(() => false), sleep(PHASE_MS_MAX, true, { ref: false })]);
  if (isLate) throw new Error(`The devices were not all served within ${seconds(PHASE_MS_MAX)}`);
}
