import { MACHINE_LIMITS } from "../../src/config/stream-tuning.js";
import { parseRequest } from "../../src/streams/api/json.js";
import { streamConfigRequest } from "../../src/streams/api/requests.js";
import { resolveStreamConfig } from "../../src/streams/api/stream-config.js";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
// A server imports it as it starts, which would otherwise take real time in the middle of simulated time.
import "../../src/server/mqtt.js";
import { Device, MQTT_PORT } from "../sim/client/device.js";
import { NatsClient } from "../sim/client/nats-client.js";
import { Cluster } from "../sim/cluster/cluster.js";
import { World } from "../sim/platform/index.js";
import { Trace } from "../sim/trace.js";
import { Violation } from "../sim/violation.js";

const PATIENCE_MS = 60_000;

export const numbers = (count) => Array.from({ length: count }, (_, at) => String(at + 1));

/** Real servers that take MQTT connections, and the devices that use them, on the simulated platform. */
export class Fleet {
  #lastClient = 0;

  constructor(seed, size, { options = {}, tuning, budgetBytes, onLine } = {}) {
    const world = (this.world = new World(seed));
    this.trace = new Trace(world, onLine);
    const cluster = (this.cluster = new Cluster(world, this.trace, size));
    cluster.configure({ mqttPort: MQTT_PORT, ...options });
    this.network = cluster.clientNetwork;
    this.hosts = cluster.nodes.map(({ host }) => host);
    for (const host of this.hosts) {
      // Scripts count on how much a device that does not acknowledge is sent.
      Object.assign(host.tuning, { sessionFlightBytesMax: MACHINE_LIMITS.sessionFlightBytesMax }, tuning);
      host.machine.budgetBytes = budgetBytes ?? host.machine.budgetBytes;
    }
  }

  /** Starts the servers, and lets simulated time pass for as long as the script takes. */
  run(script) {
    const started = Promise.all(this.hosts.map((host) => host.start()));
    const isWell = (host) => host.server.store.unhealthy() === undefined;
    const formed = started.then(() => this.until("the servers are healthy", () => this.hosts.every(isWell)));
    return this.world.run(formed.then(() => script(this)));
  }

  get running() {
    return this.hosts.filter((host) => host.machine.running && host.server !== undefined);
  }

  get leader() {
    return this.running.find((host) => host.server.parts.sessions.served.size > 0);
  }

  device(clientId, options) {
    return new Device(this.world, this.network, clientId, options);
  }

  async connected(clientId, host, options) {
    const device = this.device(clientId, options);
    await this.until(`${clientId} is connected`, () => device.connect(host.machine.name));
    return device;
  }

  /** A device with a lasting session and one subscription, which has gone away. */
  async absent(clientId, filter, qos = 2, host = this.hosts[0]) {
    const device = await this.connected(clientId, host);
    await device.subscribe(filter, qos);
    device.drop();
    await this.world.sleep(200);
    return device;
  }

  async publishAll(device, topic, payloads, { qos = 2, ...options } = {}) {
    for (const payload of payloads) device.publish(topic, payload, qos, options);
    await this.until("the publishes are finished", () => device.unfinished === 0);
  }

  natsClient(host) {
    return NatsClient.connect(this.network, host.address, `_INBOX.${++this.#lastClient}`);
  }

  async api(client, subject, body) {
    const { payload } = await client.request({
      subject: `$JS.API.${subject}`,
      payload: JSON.stringify(body),
    });
    return JSON.parse(payload);
  }

  /** As a reload of `max_file` or `max_memory` does. */
  limitAccount(limits) {
    for (const { server } of this.hosts) {
      const account = server.parts.accounts.global;
      const { jetstream } = account.settings;
      const bytesMax = { ...jetstream.bytesMax, ...limits };
      account.configure({ ...account.settings, jetstream: { ...jetstream, bytesMax } });
    }
  }

  async addStream(name, subjects, more = {}) {
    const request = Buffer.from(JSON.stringify({ name, subjects, num_replicas: this.hosts.length }));
    const defaults = resolveStreamConfig(parseRequest(streamConfigRequest, request), true);
    const config = Object.assign(defaults, { duplicate_window: 0n }, more);
    for (const { server } of this.hosts) await server.directory.putStream(GLOBAL_ACCOUNT_NAME, () => config);
    await this.until(`${name} is served`, () => this.stream(name) !== undefined);
    await this.world.sleep(500);
  }

  stream(name) {
    return this.running
      .map(({ server }) => server.directory.streams(GLOBAL_ACCOUNT_NAME).get(name))
      .find(Boolean);
  }

  async payloadsIn(name) {
    const stream = this.stream(name);
    const messages = await stream.messages.read(
      Array.from({ length: stream.state().lastSequence }, (_, at) => at + 1),
    );
    return messages.map(({ bytes, start, end, headerBytes }) =>
      bytes.toString("utf8", start + headerBytes, end),
    );
  }

  async until(what, holds) {
    const endMs = this.world.nowMs + PATIENCE_MS;
    while (!(await holds())) {
      if (this.world.nowMs > endMs) throw new Violation(`it never came about that ${what}`);
      await this.world.sleep(50);
    }
  }
}
