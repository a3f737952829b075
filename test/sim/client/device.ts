import {
  generate,
  type IConnackPacket,
  type IConnectPacket,
  type IPublishPacket,
  type IPubrelPacket,
  type ISubscription,
  type Packet,
  parser,
  type QoS,
} from "mqtt-packet";
import type { Connection, Network } from "../../../src/platform/network.js";
import type { World } from "../platform/index.js";
import { Violation } from "../violation.js";

export const MQTT_PORT = 1883;

export interface DeviceOptions extends Pick<IConnectPacket, "clean" | "properties" | "will" | "keepalive"> {
  readonly version?: 4 | 5;
}

type Publish = IPublishPacket & { readonly payload: string };

/** A small MQTT client on the simulated network, which keeps its half of a session as the specification asks. */
export class Device {
  readonly clean: boolean;
  /** As handed to the application. */
  received: IPublishPacket[] = [];
  /** The payloads of its publishes that are done with, and the reasons of those that were refused. */
  acknowledged: string[] = [];
  refusals: number[] = [];
  /** The payloads that it may itself have sent more than once. */
  resent = new Set<string>();
  sessionPresent: boolean | undefined;
  /** The last reason that the server gave for refusing or ending a connection. */
  closedFor: number | undefined;
  reasonString: string | undefined;
  ready = false;
  host: string | undefined;
  heardAtMs = 0;
  /** Whether it leaves deliveries unacknowledged. */
  deaf = false;

  readonly #connect: IConnectPacket;
  #connection: Connection | undefined;
  #lastPacketId = 0;
  #outgoing = new Map<number, Publish | IPubrelPacket>();
  #incoming = new Set<number>();
  #sentOnThisConnection = new Set<number>();
  #answers = new Map<number | "connack", (reason?: number) => void>();

  constructor(
    private readonly world: World,
    private readonly network: Network,
    readonly clientId: string,
    { version = 5, clean = false, properties, will, keepalive = 0 }: DeviceOptions = {},
  ) {
    this.clean = clean;
    properties = { sessionExpiryInterval: clean ? 0 : 0xffffffff, ...properties };
    this.#connect = {
      cmd: "connect",
      protocolVersion: version,
      clientId,
      clean,
      keepalive,
      properties,
      will,
    };
  }

  get connection(): Connection | undefined {
    return this.#connection;
  }

  get unfinished(): number {
    return this.#outgoing.size;
  }

  get payloads(): string[] {
    return this.received.map(({ payload }) => payload.toString());
  }

  /** Leaves its last connection open and unread, as a device that has changed networks does. False if it fails. */
  async connect(host: string): Promise<boolean> {
    const { world } = this;
    const { protocolVersion, keepalive } = this.#connect;
    this.#forget();
    const late = world.sleep(2000);
    const connection = await Promise.race([
      this.network.connect({ host, port: MQTT_PORT }).catch(() => {}),
      late,
    ]);
    if (connection === undefined) return false;
    this.#connection = connection;
    this.host = host;
    const answered = new Promise((resolve) => this.#answers.set("connack", resolve));
    const packets = parser({ protocolVersion });
    packets.on("packet", (packet) => this.#connection === connection && this.#onPacket(packet));
    connection.start({
      onData: (bytes) => packets.parse(bytes),
      onClose: () => this.#connection === connection && this.#forget(),
    });
    this.#send(this.#connect);
    if (keepalive !== 0) this.#pingWhile(connection);
    await Promise.race([answered, world.sleep(3000)]);
    return this.ready;
  }

  /** Without a DISCONNECT. */
  drop(): void {
    const connection = this.#connection;
    this.#forget();
    connection?.destroy();
  }

  /** With a DISCONNECT. */
  leave(): void {
    this.#send({ cmd: "disconnect" });
    const connection = this.#connection;
    this.#forget();
    connection?.end();
  }

  unsubscribe(topic: string): Promise<unknown> {
    const messageId = this.#nextPacketId();
    this.#send({ cmd: "unsubscribe", messageId, unsubscriptions: [topic] });
    return new Promise((resolve) => this.#answers.set(messageId, resolve));
  }

  /** Acknowledges the QoS 1 deliveries that it was deaf to, and all from here on. */
  listen(): void {
    this.deaf = false;
    for (const messageId of this.#sentOnThisConnection) this.#send({ cmd: "puback", messageId });
    this.#sentOnThisConnection.clear();
  }

  /** Gives the reason, or undefined if the connection ends first. */
  subscribe(topic: string, qos: QoS, options: Partial<ISubscription> = {}): Promise<number | undefined> {
    const messageId = this.#nextPacketId();
    this.#send({ cmd: "subscribe", messageId, subscriptions: [{ topic, qos, ...options }] });
    return new Promise((resolve) => this.#answers.set(messageId, resolve));
  }

  publish(topic: string, payload: string, qos: QoS, options: Partial<Publish> = {}): void {
    const messageId = this.#nextPacketId();
    const packet: Publish = {
      cmd: "publish",
      topic,
      payload,
      qos,
      messageId,
      dup: false,
      retain: false,
      ...options,
    };
    if (qos > 0) this.#outgoing.set(packet.messageId!, packet);
    if (this.ready) this.#send(packet);
  }

  #pingWhile(connection: Connection): void {
    this.world.schedule(this.#connect.keepalive! * 1000, () => {
      if (this.#connection !== connection) return;
      this.#send({ cmd: "pingreq" });
      this.#pingWhile(connection);
    });
  }

  #forget(): void {
    this.#connection = undefined;
    this.ready = false;
    this.#sentOnThisConnection.clear();
    for (const resolve of this.#answers.values()) resolve(undefined);
    this.#answers.clear();
  }

  #onPacket(packet: Packet & { readonly reasonCode?: number; readonly returnCode?: number }): void {
    const { cmd, messageId = 0, reasonCode = packet.returnCode ?? 0 } = packet;
    this.heardAtMs = this.world.nowMs;
    if (cmd === "connack" || cmd === "disconnect") this.reasonString = packet.properties?.reasonString;
    if (cmd === "connack") this.#onConnack(packet, reasonCode);
    else if (cmd === "disconnect") this.closedFor = reasonCode;
    else if (cmd === "suback") this.#answers.get(messageId)!(packet.granted[0] as number);
    else if (cmd === "unsuback") this.#answers.get(messageId)!();
    else if (cmd === "pingresp") return;
    else if (cmd === "publish") this.#onPublish(packet);
    else if (cmd === "pubrel") {
      this.#incoming.delete(messageId);
      this.#sentOnThisConnection.delete(messageId);
      this.#send({ cmd: "pubcomp", messageId });
    } else this.#onAcknowledgement(cmd, messageId, reasonCode);
  }

  #onConnack({ sessionPresent }: IConnackPacket, reason: number): void {
    this.#answers.get("connack")!();
    if (reason !== 0) return void (this.closedFor = reason);
    this.ready = true;
    this.sessionPresent = sessionPresent;
    if (!sessionPresent) this.#incoming.clear();
    for (const packet of this.#outgoing.values()) {
      if (packet.cmd === "publish") this.resent.add(packet.payload);
      this.#send(packet.cmd === "publish" ? { ...packet, dup: true } : packet);
    }
  }

  #onPublish(packet: IPublishPacket): void {
    const { qos, messageId = 0 } = packet;
    const { protocolVersion, properties } = this.#connect;
    if (qos > 0 && protocolVersion === 5) {
      if (this.#sentOnThisConnection.has(messageId))
        throw new Violation(`${this.clientId} was sent packet ${messageId} twice on one connection`);
      if (this.#sentOnThisConnection.add(messageId).size > (properties?.receiveMaximum ?? Infinity))
        throw new Violation(`${this.clientId} was sent more than its Receive Maximum`);
    }
    if (qos < 2 || !this.#incoming.has(messageId)) this.received.push(packet);
    if (qos === 2) this.#incoming.add(messageId);
    if (qos === 0 || this.deaf) return;
    if (qos === 1) this.#sentOnThisConnection.delete(messageId);
    this.#send({ cmd: qos === 1 ? "puback" : "pubrec", messageId });
  }

  #onAcknowledgement(cmd: string, messageId: number, reason: number): void {
    const sent = this.#outgoing.get(messageId);
    if (sent?.cmd !== (cmd === "pubcomp" ? "pubrel" : "publish"))
      throw new Violation(`${this.clientId} was sent a ${cmd} for ${messageId} out of turn`);
    if (cmd !== "pubcomp" && reason >= 0x80) this.refusals.push(reason);
    else if (sent.cmd === "publish") this.acknowledged.push(sent.payload);
    if (cmd !== "pubrec" || reason >= 0x80) return void this.#outgoing.delete(messageId);
    this.#outgoing.set(messageId, { cmd: "pubrel", messageId });
    this.#send({ cmd: "pubrel", messageId });
  }

  /** Few ids, so that they are soon used again. */
  #nextPacketId(): number {
    do this.#lastPacketId = (this.#lastPacketId % Math.max(16, this.#outgoing.size + 2)) + 1;
    while (this.#outgoing.has(this.#lastPacketId));
    return this.#lastPacketId;
  }

  #send(packet: Packet): void {
    this.#connection?.write(generate(packet, { protocolVersion: this.#connect.protocolVersion }));
  }
}
