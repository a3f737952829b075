import { expect } from "vitest";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { Server } from "../../src/server/server.js";
import { NatsClient } from "../sim/client/nats-client.js";
import { World } from "../sim/platform/index.js";

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const STORE = "/data";

/** Sizes at which a hundred messages fill several segments. No timer starts a checkpoint. */
export const SMALL = {
  firstJournalFileBytes: 64 * KIB,
  journalFileBytes: 64 * KIB,
  checkpointJournalBytes: 512 * KIB,
  checkpointDelayMs: 600_000,
  reclaimBytesMin: 2 * KIB,
  blockBytes: KIB,
  unwrittenBytes: 2 * KIB,
  segmentBytes: 8 * KIB,
  marginBytes: 384 * KIB,
  ballastBytes: 192 * KIB,
};

export function range(first, last) {
  return Array.from({ length: last - first + 1 }, (_, at) => first + at);
}

/** The real server on a simulated machine, with one client and a record of what it was promised. */
export class Bench {
  /** Payloads by the sequence that the stream "S" acknowledged them with. */
  acknowledged = new Map();
  complaints = [];
  failures = [];
  server;
  client;
  #count = 0;

  constructor(tuning = SMALL, seed = 1) {
    this.tuning = tuning;
    this.world = new World(seed);
    this.machine = this.world.machine("server");
    this.disk = this.machine.disk;
    this.network = this.world.machine("client").boot().network;
  }

  static async withStream(config = {}, tuning = SMALL, seed = 1) {
    const bench = new Bench(tuning, seed);
    await bench.start();
    await bench.createStream(config);
    return bench;
  }

  launch(platform, port = DEFAULT_OPTIONS.port) {
    const ignore = () => {};
    const complain = (line) => this.complaints.push(line);
    const starting = Server.start({
      platform,
      logger: { tracing: false, trace: ignore, debug: ignore, info: ignore, warn: complain, error: complain },
      options: { ...DEFAULT_OPTIONS, port, storeDir: STORE, maxPayloadBytes: 8 * MIB },
      tuning: this.tuning,
      onFailure: (error) => this.failures.push(error),
    });
    return this.run(starting);
  }

  async start() {
    this.complaints = [];
    this.platform = this.machine.boot();
    this.server = await this.launch(this.platform);
    this.client = await this.connect();
  }

  connect() {
    const address = { host: "server", port: DEFAULT_OPTIONS.port };
    return this.run(NatsClient.connect(this.network, address, `inbox.${++this.#count}`));
  }

  async stop() {
    await this.run(this.server.close());
    expect([this.machine.liveTimers, this.disk.openFiles.size]).toEqual([0, 0]);
    this.machine.kill();
  }

  async restart() {
    await this.stop();
    await this.start();
  }

  /** Long enough after the last batch for an empty one to vouch for it. */
  async cutPowerWhenQuiet() {
    await this.world.advance(200);
    this.machine.powerCut();
  }

  run(promise) {
    return this.world.run(promise, 30_000);
  }

  async api(subject, body) {
    const payload = body === undefined ? "" : JSON.stringify(body);
    const reply = await this.run(this.client.request({ subject: `$JS.API.${subject}`, payload }));
    return JSON.parse(reply.payload.toString());
  }

  async createStream(config = {}, name = "S") {
    const reply = await this.api(`STREAM.CREATE.${name}`, { name, subjects: [`${name}.>`], ...config });
    expect(reply.error).toBeUndefined();
  }

  async createConsumer(config = {}) {
    const settings = { durable_name: "C", ack_policy: "explicit", max_ack_pending: -1, ...config };
    const reply = await this.api("CONSUMER.CREATE.S.C", { stream_name: "S", config: settings });
    expect(reply.error).toBeUndefined();
  }

  async state() {
    return (await this.api("STREAM.INFO.S")).state;
  }

  /** Gives the reply, or undefined if the connection closes first. No two payloads are the same. */
  async send({ bytes = 200, subject = "S.a", headers = {} } = {}) {
    const payload = `<${++this.#count}>`.padEnd(bytes, ".");
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${String(value)}\r\n`);
    const headerBlock = Buffer.from(lines.length === 0 ? "" : `NATS/1.0\r\n${lines.join("")}\r\n`);
    const received = await this.client.request({ subject, headerBlock, payload });
    const reply = received && JSON.parse(received.payload.toString());
    if (reply?.stream === "S" && reply.error === undefined && reply.duplicate !== true) {
      expect(this.acknowledged.has(reply.seq), `sequence ${reply.seq} is given out twice`).toBe(false);
      this.acknowledged.set(reply.seq, payload);
    }
    return reply;
  }

  publish(message) {
    return this.run(this.send(message));
  }

  /** Each in a batch of its own. */
  async publishEach(count, messageAt = () => ({})) {
    for (const at of range(1, count)) await this.publish(messageAt(at));
  }

  publishTogether(messages) {
    return this.run(Promise.all(messages.map((message) => this.send(message))));
  }

  /** Up to `batch` of what the consumer has now. */
  async fetch(batch, name = "C") {
    const inbox = this.client.newInbox();
    const deliveries = [];
    const ended = new Promise((resolve) => {
      this.client.subscribe(inbox, ({ reply, payload }) => {
        if (reply !== "") deliveries.push({ sequence: Number(reply.split(".")[5]), reply, payload });
        if (reply === "" || deliveries.length === batch) resolve();
      });
    });
    const payload = JSON.stringify({ batch, no_wait: true });
    this.client.publish({ subject: `$JS.API.CONSUMER.MSG.NEXT.S.${name}`, payload }, inbox);
    await this.run(ended);
    return deliveries;
  }

  /** Fetches and acknowledges, with confirmation. Gives the sequences. */
  async consume(batch) {
    const deliveries = await this.fetch(batch);
    await this.run(
      Promise.all(deliveries.map(({ reply }) => this.client.request({ subject: reply, payload: "+ACK" }))),
    );
    return deliveries.map(({ sequence }) => sequence);
  }

  async get(seq) {
    const { message } = await this.api("STREAM.MSG.GET.S", { seq });
    return message && Buffer.from(message.data, "base64").toString();
  }

  /** The acknowledged sequences that are gone. Every other must have the payload that it was given for. */
  async missing() {
    const missing = [];
    for (const [sequence, payload] of this.acknowledged) {
      const found = await this.get(sequence);
      if (found === undefined) missing.push(sequence);
      else expect(found === payload, `sequence ${sequence} holds another message`).toBe(true);
    }
    return missing.sort((a, b) => a - b);
  }

  /** Gives what is missing, having checked that its loss is reported and that sequences go on above it. */
  async audit() {
    const missing = await this.missing();
    if (missing.length > 0) {
      expect((await this.state()).lost.msgs).toEqual(expect.arrayContaining(missing));
      expect(this.complaints.join("\n")).toMatch(/> S': damage/);
    }
    const highest = Math.max(0, ...this.acknowledged.keys());
    expect((await this.publish()).seq).toBeGreaterThan(highest);
    return missing;
  }

  files(suffix) {
    return this.disk.list(STORE).filter((path) => path.endsWith(suffix) && !path.includes("/damaged/"));
  }

  /** Where an acknowledged message's payload lies, in the files of one kind. */
  locate(suffix, sequence) {
    const marker = /^<\d+>/.exec(this.acknowledged.get(sequence))[0];
    const places = this.files(suffix).map((path) => ({ path, at: this.disk.read(path).indexOf(marker) }));
    return places.find(({ at }) => at >= 0);
  }

  flipMessage(suffix, sequence) {
    const { path, at } = this.locate(suffix, sequence);
    this.disk.flipBit(path, at + 20);
  }
}
