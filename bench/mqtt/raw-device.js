import { connect } from "node:net";
import { generate } from "mqtt-packet";

const [CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK] = [2, 3, 4, 5, 6, 7, 9];
/** Every device reads into this, and keeps only the end of a packet that is cut short. */
const INPUT = Buffer.allocUnsafe(256 * 1024);
const NO_BYTES = Buffer.alloc(0);

/** The least MQTT 3.1.1 client that can load a server, and small enough for thousands in one process. */
export class RawDevice {
  /** Gets a buffer and the bounds of a payload. They hold only until it returns. */
  onMessage = () => {};
  /** Called after each read. */
  onRead = () => {};
  /** Rejects when the server refuses something or hangs up. */
  failed;
  sessionPresent = false;
  /** Publishes at QoS 1 or 2 whose exchange is over. */
  completed = 0;
  #fail;
  #socket;
  #rest = NO_BYTES;
  #answers = [];
  #onAnswer = () => {};
  #packetId = 0;

  /** Its session lasts. */
  static async connect(port, clientId) {
    const device = new RawDevice(port);
    await device.#ask({ cmd: "connect", clientId, clean: false, keepalive: 0 });
    return device;
  }

  constructor(port) {
    this.failed = new Promise((_, reject) => (this.#fail = reject));
    this.failed.catch(() => this.close());
    const onread = { buffer: INPUT, callback: (length) => this.#read(INPUT.subarray(0, length)) };
    this.#socket = connect({ host: "127.0.0.1", port, noDelay: true, onread });
    this.#socket.on("error", this.#fail).on("close", () => this.#fail(new Error("The server hung up")));
  }

  get isClosed() {
    return this.#socket.destroyed;
  }

  subscribe(topics, qos) {
    const subscriptions = topics.map((topic) => ({ topic, qos }));
    return this.#ask({ cmd: "subscribe", messageId: this.#nextPacketId(), subscriptions });
  }

  publish(topic, payload, qos, count = 1) {
    const packet = generate({ cmd: "publish", topic, payload, qos, messageId: 1 });
    const batch = Buffer.alloc(packet.length * count, packet);
    const idAt = packet.length - Buffer.byteLength(payload) - 2;
    for (let at = idAt; qos > 0 && at < batch.length; at += packet.length) {
      batch.writeUInt16BE(this.#nextPacketId(), at);
    }
    this.#socket.write(batch);
  }

  /** At QoS 1. */
  retain(topics, payload) {
    const packetOf = (topic) =>
      generate({ cmd: "publish", topic, payload, qos: 1, retain: true, messageId: this.#nextPacketId() });
    if (topics.length > 0) this.#socket.write(Buffer.concat(topics.map(packetOf)));
  }

  /** With a reset, so that a fleet leaves no ports waiting out their time. */
  close() {
    if (!this.#socket.destroyed) this.#socket.resetAndDestroy();
  }

  #nextPacketId() {
    return (this.#packetId = (this.#packetId % 65_535) + 1);
  }

  #ask(packet) {
    this.#socket.write(generate(packet));
    return Promise.race([new Promise((resolve) => (this.#onAnswer = resolve)), this.failed]);
  }

  #read(fresh) {
    const bytes = this.#rest.length === 0 ? fresh : Buffer.concat([this.#rest, fresh]);
    let start = 0;
    for (let next = this.#frame(bytes, start); next > start; next = this.#frame(bytes, start)) start = next;
    this.#rest = start === bytes.length ? NO_BYTES : Buffer.from(bytes.subarray(start));
    if (this.#answers.length > 0) this.#socket.write(Buffer.from(this.#answers.splice(0)));
    this.onRead();
  }

  /** Handles the packet at `start` and gives its end, or gives `start` if it has not all come. */
  #frame(bytes, start) {
    let [at, length] = [start + 1, 0];
    for (let shift = 0; shift === 0 || bytes[at - 1] > 127; shift += 7) {
      if (at >= bytes.length) return start;
      length |= (bytes[at++] & 127) << shift;
    }
    if (at + length > bytes.length) return start;
    this.#handle(bytes[start], bytes, at, at + length);
    return at + length;
  }

  #handle(firstByte, bytes, at, end) {
    const type = firstByte >> 4;
    if (type === PUBLISH) {
      const qos = (firstByte >> 1) & 3;
      const idAt = at + 2 + bytes.readUInt16BE(at);
      if (qos > 0) this.#answer(qos === 1 ? PUBACK : PUBREC, bytes, idAt);
      this.onMessage(bytes, qos > 0 ? idAt + 2 : idAt, end);
    } else if (type === PUBREC || type === PUBREL) this.#answer(type + 1, bytes, at);
    else if (type === PUBACK || type === PUBCOMP) this.completed++;
    else if (type === CONNACK || type === SUBACK) {
      const isRefusal = type === CONNACK ? bytes[at + 1] !== 0 : bytes.subarray(at + 2, end).includes(0x80);
      if (isRefusal) return this.#fail(new Error("The server refused a request"));
      if (type === CONNACK) this.sessionPresent = bytes[at] === 1;
      this.#onAnswer();
    }
  }

  #answer(type, bytes, idAt) {
    this.#answers.push((type << 4) | (type === PUBREL ? 2 : 0), 2, bytes[idAt], bytes[idAt + 1]);
  }
}
