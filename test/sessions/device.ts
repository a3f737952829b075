import { generate, parser } from "mqtt-packet";
import { Violation } from "../sim/violation.js";

export const MQTT_PORT = 1883;

/** A small MQTT client on the simulated network, which keeps its half of a session as the specification asks. */
export class Device {
  /** As handed to the application. */
  received = [];
  /** The payloads of its publishes that are done with, and the reasons of those that were refused. */
  acknowledged = [];
  refusals = [];
  /** The payloads that it may itself have sent more than once. */
  resent = new Set();
  sessionPresent;
  /** The last reason that the server gave for refusing or ending a connection. */
  closedFor;
  ready = false;
  host;
  heardAtMs = 0;
  /** Whether it leaves deliveries unacknowledged. */
  deaf = false;

  #connection;
  #lastPacketId = 0;
  #outgoing = new Map();
  #incoming = new Set();
  #sentOnThisConnection = new Set();
  #answers = new Map();

  constructor(
    world,
    network,
    clientId,
    { version = 5, clean = false, properties = {}, will, keepalive = 0 } = {},
  ) {
    Object.assign(this, { world, network, clientId, version, clean, will, keepalive });
    this.properties = { sessionExpiryInterval: clean ? 0 : 0xffffffff, ...properties };
  }

  get connection() {
    return this.#connection;
  }

  get unfinished() {
    return this.#outgoing.size;
  }

  get payloads() {
    return this.received.map(({ payload }) => payload.toString());
  }

  /** Leaves its last connection open and unread, as a device that has changed networks does. False if it fails. */
  async connect(host) {
    const { world, version: protocolVersion, clientId, clean, properties, will, keepalive } = this;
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
    this.#send({ cmd: "connect", protocolVersion, clientId, clean, keepalive, properties, will });
    if (keepalive > 0) this.#pingWhile(connection);
    await Promise.race([answered, world.sleep(3000)]);
    return this.ready;
  }

  /** Without a DISCONNECT. */
  drop() {
    const connection = this.#connection;
    this.#forget();
    connection?.destroy();
  }

  /** With a DISCONNECT. */
  leave() {
    this.#send({ cmd: "disconnect" });
    const connection = this.#connection;
    this.#forget();
    connection?.end();
  }

  unsubscribe(topic) {
    const messageId = this.#nextPacketId();
    this.#send({ cmd: "unsubscribe", messageId, unsubscriptions: [topic] });
    return new Promise((resolve) => this.#answers.set(messageId, resolve));
  }

  /** Acknowledges the QoS 1 deliveries that it was deaf to, and all from here on. */
  listen() {
    this.deaf = false;
    for (const messageId of this.#sentOnThisConnection) this.#send({ cmd: "puback", messageId });
    this.#sentOnThisConnection.clear();
  }

  /** Gives the reason, or undefined if the connection ends first. */
  subscribe(topic, qos, options = {}) {
    const messageId = this.#nextPacketId();
    this.#send({ cmd: "subscribe", messageId, subscriptions: [{ topic, qos, ...options }] });
    return new Promise((resolve) => this.#answers.set(messageId, resolve));
  }

  publish(topic, payload, qos, options = {}) {
    const packet = { cmd: "publish", topic, payload, qos, messageId: this.#nextPacketId(), ...options };
    if (qos > 0) this.#outgoing.set(packet.messageId, packet);
    if (this.ready) this.#send(packet);
  }

  #pingWhile(connection) {
    this.world.schedule(this.keepalive * 1000, () => {
      if (this.#connection !== connection) return;
      this.#send({ cmd: "pingreq" });
      this.#pingWhile(connection);
    });
  }

  #forget() {
    this.#connection = undefined;
    this.ready = false;
    this.#sentOnThisConnection.clear();
    for (const resolve of this.#answers.values()) resolve(undefined);
    this.#answers.clear();
  }

  #onPacket(packet) {
    const { cmd, messageId, reasonCode = packet.returnCode ?? 0 } = packet;
    this.heardAtMs = this.world.nowMs;
    if (cmd === "connack") this.#onConnack(packet, reasonCode);
    else if (cmd === "disconnect") this.closedFor = reasonCode;
    else if (cmd === "suback") this.#answers.get(messageId)(packet.granted[0]);
    else if (cmd === "unsuback") this.#answers.get(messageId)();
    else if (cmd === "pingresp") return;
    else if (cmd === "publish") this.#onPublish(packet);
    else if (cmd === "pubrel") {
      this.#incoming.delete(messageId);
      this.#sentOnThisConnection.delete(messageId);
      this.#send({ cmd: "pubcomp", messageId });
    } else this.#onAcknowledgement(cmd, messageId, reasonCode);
  }

  #onConnack({ sessionPresent }, reason) {
    this.#answers.get("connack")();
    if (reason !== 0) return void (this.closedFor = reason);
    this.ready = true;
    this.sessionPresent = sessionPresent;
    for (const { payload } of this.#outgoing.values()) this.resent.add(payload);
    for (const packet of this.#outgoing.values()) this.#send({ ...packet, dup: packet.cmd === "publish" });
  }

  #onPublish(packet) {
    const { qos, messageId } = packet;
    if (qos > 0 && this.version === 5) {
      if (this.#sentOnThisConnection.has(messageId))
        throw new Violation(`${this.clientId} was sent packet ${messageId} twice on one connection`);
      if (this.#sentOnThisConnection.add(messageId).size > (this.properties.receiveMaximum ?? Infinity))
        throw new Violation(`${this.clientId} was sent more than its Receive Maximum`);
    }
    if (qos < 2 || !this.#incoming.has(messageId)) this.received.push(packet);
    if (qos === 2) this.#incoming.add(messageId);
    if (qos === 0 || this.deaf) return;
    if (qos === 1) this.#sentOnThisConnection.delete(messageId);
    this.#send({ cmd: qos === 1 ? "puback" : "pubrec", messageId });
  }

  #onAcknowledgement(cmd, messageId, reason) {
    const sent = this.#outgoing.get(messageId);
    if (sent?.cmd !== (cmd === "pubcomp" ? "pubrel" : "publish"))
      throw new Violation(`${this.clientId} was sent a ${cmd} for ${messageId} out of turn`);
    if (cmd !== "pubcomp" && reason >= 0x80) this.refusals.push(reason);
    else if (cmd !== "pubcomp") this.acknowledged.push(sent.payload);
    if (cmd !== "pubrec" || reason >= 0x80) return void this.#outgoing.delete(messageId);
    this.#outgoing.set(messageId, { cmd: "pubrel", messageId });
    this.#send({ cmd: "pubrel", messageId });
  }

  /** Few ids, so that they are soon used again. */
  #nextPacketId() {
    do this.#lastPacketId = (this.#lastPacketId % Math.max(16, this.#outgoing.size + 2)) + 1;
    while (this.#outgoing.has(this.#lastPacketId));
    return this.#lastPacketId;
  }

  #send(packet) {
    this.#connection?.write(generate(packet, { protocolVersion: this.version }));
  }
}
