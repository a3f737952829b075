import type { Endpoint } from "../../routing/message.js";
import type { Delivery, Device } from "./sessions/sessions.js";
import { OutboundAliases } from "./aliases.js";
import type { Connect, Version } from "./wire/decode.js";
import {
  connack,
  PINGRESP,
  PublishPacket,
  suback,
  unsuback,
  writeAcknowledgement,
  type Terms,
} from "./wire/encode.js";
import { PacketType } from "./wire/framer.js";
import type { MqttLink, LinkContext } from "./link.js";
import { FAILURE_MIN, Reason, Violation } from "./wire/reasons.js";
import { quote } from "./topic-rules.js";

export interface DeviceOwner {
  /** The session has let go of the connection. */
  onDismissed(reason: number, explanation: string): void;
  fail(violation: Violation): void;
  log(level: "trace" | "warn", text: string): void;
}

/** Turns what a session says into packets, on the terms that its connection's CONNECT set. */
export class ConnectedDevice implements Device {
  readonly packetBytesMax: number;
  readonly #version: Version;
  readonly #aliases: OutboundAliases | undefined;
  /** Until CONNACK has said them. */
  #terms: Terms | undefined;
  /** Nothing may go before CONNACK. */
  #pingsOwed = 0;
  /** The ids of an MQTT 5 device's QoS 2 publishes that await PUBCOMP. */
  #unfinished: Set<number> | undefined = undefined;
  #warnedOfSize = false;

  constructor(
    private readonly link: MqttLink,
    private readonly context: LinkContext,
    private readonly owner: DeviceOwner,
    connect: Connect,
    terms: Terms,
  ) {
    const aliasesMax = Math.min(connect.topicAliasesMax, context.settings.topicAliasesMax);
    this.packetBytesMax = connect.packetBytesMax;
    this.#version = connect.version;
    this.#aliases = aliasesMax > 0 ? new OutboundAliases(aliasesMax) : undefined;
    this.#terms = terms;
  }

  /** CONNACK has been sent. */
  get accepted(): boolean {
    return this.#terms === undefined;
  }

  get congested(): boolean {
    return this.link.congested;
  }

  whenDrained(callback: () => void): void {
    this.link.whenDrained(callback);
  }

  holdReads(): () => void {
    return this.link.holdReads();
  }

  pinged(): void {
    if (this.accepted) this.link.nextPacket()?.add(PINGRESP);
    else this.#pingsOwed++;
  }

  /**
   * Throws `Violation`. QoS 1 is not counted: it leaves nothing behind once it is answered, so a client that
   * ignores the Receive Maximum, as popular ones do, is only slowed.
   */
  beginQos2(packetId: number): void {
    if (this.#version === 4) return;
    const { receiveMaximum } = this.context.settings;
    if ((this.#unfinished ??= new Set()).add(packetId).size <= receiveMaximum) return;
    const text = `more than the receive_maximum of ${receiveMaximum} publishes are unfinished`;
    throw new Violation(Reason.receiveMaximumExceeded, text, "receiveMaximum");
  }

  connected(sessionPresent: boolean): void {
    if (!this.#send(connack(this.#version, sessionPresent, this.#terms ?? {}))) return;
    this.#terms = undefined;
    for (; this.#pingsOwed > 0; this.#pingsOwed--) this.pinged();
  }

  subscribed(packetId: number, reasons: readonly number[]): void {
    this.#send(suback(this.#version, packetId, reasons));
  }

  unsubscribed(packetId: number, reasons: readonly number[]): void {
    this.#send(unsuback(this.#version, packetId, reasons));
  }

  published(packetId: number, qos: 1 | 2, reason: number): void {
    if (qos === 2 && reason >= FAILURE_MIN) this.#finishQos2(packetId);
    this.#acknowledge(qos === 1 ? PacketType.puback : PacketType.pubrec, packetId, reason);
  }

  completed(packetId: number, reason: number): void {
    this.#finishQos2(packetId);
    this.#acknowledge(PacketType.pubcomp, packetId, reason);
  }

  weigh(bytes: number, publisher?: Endpoint): void {
    if (bytes < 0 || this.link.nextPacket() !== undefined) this.link.countQueued(bytes);
    if (publisher !== undefined) this.link.pace(publisher);
  }

  deliver(delivery: Delivery, publisher?: Endpoint): boolean {
    const { counters, logger } = this.context;
    const packet =
      this.#aliases?.abbreviate(delivery, this.packetBytesMax) ??
      new PublishPacket(delivery, this.#version, delivery.topic, 0);
    if (!packet.fits(this.packetBytesMax)) {
      this.#noteOversized(delivery);
      return false;
    }
    const out = this.link.nextPacket();
    // Not false, which would count as delivered. The session is about to hear that the device is gone.
    if (out === undefined) return true;
    if (logger.tracing) this.owner.log("trace", `->> PUBLISH ${quote(delivery.topic)} QoS ${delivery.qos}`);
    packet.writeTo(out);
    this.link.stats.outMessages++;
    this.link.stats.outBytes += delivery.payload.length;
    counters.outMessages++;
    counters.outBytes += delivery.payload.length;
    if (publisher !== undefined) this.link.pace(publisher);
    return true;
  }

  release(packetId: number, reason: number): void {
    this.#acknowledge(PacketType.pubrel, packetId, reason);
  }

  close(reason: number, explanation: string): void {
    this.owner.onDismissed(reason, explanation);
  }

  #send(packet: Buffer): boolean {
    const fits = packet.length <= this.packetBytesMax;
    if (fits) this.link.nextPacket()?.add(packet);
    else {
      const text = `an answer exceeds the ${this.packetBytesMax} bytes that it takes`;
      this.owner.fail(new Violation(Reason.packetTooLarge, text, "packetSize"));
    }
    return fits;
  }

  #acknowledge(type: number, packetId: number, reason: number): void {
    const out = this.link.nextPacket();
    if (out) writeAcknowledgement(out, type, packetId, this.#version === 5 ? reason : Reason.success);
  }

  #finishQos2(packetId: number): void {
    if (this.#unfinished?.delete(packetId) && this.#unfinished.size === 0) this.#unfinished = undefined;
  }

  #noteOversized({ topic }: Delivery): void {
    this.context.counters.oversizedDeliveries++;
    if (this.#warnedOfSize) return;
    this.#warnedOfSize = true;
    this.owner.log("warn", `Not sent a message on ${quote(topic)}, which is larger than it takes`);
  }
}
