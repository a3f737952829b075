// Servers and devices on loopback, which are stopped when the calling test ends.

import { once } from "node:events";
import { connect, type Socket } from "node:net";
import mqtt, { type IClientOptions } from "mqtt";
import { generate, parser } from "mqtt-packet";
import { expect, onTestFinished } from "vitest";
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import { launch } from "../../src/server/launch.js";
import type { Server } from "../../src/server/server.js";
import { testCluster } from "../support/cluster.js";
import { temporaryFolder, until } from "../support/server.js";

export const VERSIONS = [4, 5] as const;
export type Version = (typeof VERSIONS)[number];

interface Node {
  readonly server: Server;
}

export async function mqttServer(overrides: Overrides = {}) {
  const log: string[] = [];
  const note = (line: string) => void log.push(line);
  const options = { ...DEFAULT_OPTIONS, port: 0, mqttPort: 0, storeDir: temporaryFolder(), ...overrides };
  const launched = await launch(options, { ...silentLogger, warn: note, error: note });
  onTestFinished(() => launched.close());
  const url = `nats://127.0.0.1:${launched.server.address.port}`;
  return { ...launched, url, log, storeDir: options.storeDir };
}

export function mqttCluster() {
  return testCluster(3, () => ({ mqttPort: 0 }));
}

/** What makes a session outlast its connection. */
export function lasting(version: Version, clientId: string) {
  return { clientId, clean: false, ...(version === 5 && { properties: { sessionExpiryInterval: 3600 } }) };
}

/** MQTT.js, which neither reconnects nor subscribes again by itself. */
export async function device({ server }: Node, protocolVersion: Version, options: IClientOptions = {}) {
  const { port } = server.mqttAddress!;
  const base = { host: "127.0.0.1", port, protocolVersion, reconnectPeriod: 0, resubscribe: false };
  const client = mqtt.connect({ ...base, ...options }).on("error", () => {});
  onTestFinished(() => void client.end(true));
  const messages = [];
  client.on("message", (_, payload, packet) => messages.push({ ...packet, text: String(payload) }));
  const connack = await new Promise((resolve, reject) => {
    client.once("connect", resolve).once("close", () => reject(new Error("the connection was refused")));
  });
  const received = async (count: number) => (await until(() => messages.length >= count)) && messages;
  const texts = async (count: number) => (await received(count)).map(({ text }) => text);
  return { client, connack, messages, received, texts };
}

/** A device that sends only what it is told to. */
export class RawDevice {
  readonly packets = [];
  bytes = Buffer.alloc(0);
  isClosed = false;

  private constructor(
    readonly socket: Socket,
    readonly version: Version,
  ) {
    const reader = parser({ protocolVersion: version }).on("packet", (packet) => this.packets.push(packet));
    socket.on("error", () => {}).on("close", () => (this.isClosed = true));
    socket.on("data", (bytes) => {
      this.bytes = Buffer.concat([this.bytes, bytes]).subarray(-1024);
      reader.parse(bytes);
    });
    onTestFinished(() => void socket.destroy());
  }

  static async open({ server }: Node, version: Version) {
    const socket = connect({ host: "127.0.0.1", port: server.mqttAddress!.port, noDelay: true });
    await once(socket, "connect");
    return new RawDevice(socket, version);
  }

  static async connected(node: Node, version: Version, fields = {}) {
    const raw = await RawDevice.open(node, version);
    const connack = await raw.sendConnect(fields).next();
    expect(connack).toMatchObject({ cmd: "connack", [version === 5 ? "reasonCode" : "returnCode"]: 0 });
    return Object.assign(raw, { connack });
  }

  sendConnect(fields = {}) {
    return this.send({ cmd: "connect", protocolVersion: this.version, clientId: "", clean: true, ...fields });
  }

  send(...packets) {
    const options = { protocolVersion: this.version };
    const encoded = packets.map((each) => (Buffer.isBuffer(each) ? each : generate(each, options)));
    this.socket.write(Buffer.concat(encoded));
    return this;
  }

  async subscribe(topic: string, qos = 0) {
    const suback = await this.send({
      cmd: "subscribe",
      messageId: 1,
      subscriptions: [{ topic, qos }],
    }).next();
    expect(suback).toMatchObject({ cmd: "suback", granted: [qos] });
  }

  async next() {
    await until(() => this.packets.length > 0 || this.isClosed);
    return this.packets.shift();
  }

  /** Waits for the server to close the connection, and gives the packets that were not yet taken. */
  async closed() {
    await until(() => this.isClosed);
    return this.packets;
  }
}

export function publish(topic: string, payload: string | Buffer, fields = {}) {
  return { cmd: "publish", topic, payload, qos: 0, ...fields };
}

/** A packet of under 128 bytes. A string part goes after its length, and a list of bytes as it is. */
export function packet(firstByte: number, ...parts: (string | number[])[]) {
  const body = parts.flatMap((part) =>
    typeof part === "string" ? [0, Buffer.byteLength(part), ...Buffer.from(part)] : part,
  );
  return Buffer.from([firstByte, body.length, ...body]);
}
