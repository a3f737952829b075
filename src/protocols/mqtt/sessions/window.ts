import type { Clock, Timer } from "../../../platform/clock.js";
import type { Endpoint } from "../../../routing/message.js";
import { Queue } from "../../../support/queue.js";
import { Reason } from "../reasons.js";
import type { Delivery, Device } from "./sessions.js";

/** What a delivery that waits costs in memory beyond its topic and payload. */
const DELIVERY_OVERHEAD_BYTES = 256;

/** A message from the router, which waits for the session's flights through an ordinal. */
interface Live {
  readonly delivery: Delivery;
  readonly after: number;
  readonly bytes: number;
}

interface Unfinished {
  /** Undefined once it is released, and where nothing is ever sent again. */
  delivery: Delivery | undefined;
  sentAtMs: number;
}

export interface WindowSetup {
  readonly clock: Clock;
  readonly device: Device;
  readonly receiveMaximum: number;
  /** Undefined in MQTT 5, which forbids sending again on a live connection. */
  readonly ackWaitMs: number | undefined;
  /** No acknowledgement of the delivery is to come from the device. */
  readonly onDiscard: (packetId: number) => void;
}

/** The deliveries that one connection has been sent and has not finished. It has a timer only while there are some. */
export class Window {
  readonly #unfinished = new Map<number, Unfinished>();
  /** A session may bring more from its last connection than this one takes at once. */
  readonly #waiting: Delivery[] = [];
  #timer: Timer | undefined;
  /** Of the last flight that the connection has been given, and of the last that the router's messages must follow. */
  #lastOrdinal = 0;
  #backlogThrough = 0;
  #live: Queue<Live> | undefined;

  constructor(private readonly setup: WindowSetup) {}

  /** A new leader sends every flight again, and this connection may have had some of them. */
  isNew(ordinal: number): boolean {
    if (ordinal <= this.#lastOrdinal) return false;
    this.#lastOrdinal = ordinal;
    return true;
  }

  deliver(delivery: Delivery): void {
    if (this.#waiting.length === 0 && this.#hasRoomFor(delivery)) this.#send(delivery);
    else this.#waiting.push(delivery);
    this.#sendLive();
  }

  /** It must not overtake a retained message, or the device would end on the older value. */
  deliverLive(delivery: Delivery, publisher: Endpoint | undefined): void {
    const { device } = this.setup;
    if (this.#live === undefined && this.#isDue(this.#backlogThrough))
      return void device.deliver(delivery, publisher);
    const bytes = delivery.topic.length + delivery.payload.length + DELIVERY_OVERHEAD_BYTES;
    const kept = { ...delivery, payload: Buffer.from(delivery.payload) };
    (this.#live ??= new Queue()).push({ delivery: kept, after: this.#backlogThrough, bytes });
    device.weigh(bytes, publisher);
  }

  setBacklog(through: number): void {
    this.#backlogThrough = through;
    this.#sendLive();
  }

  /** The device has the message, so its PUBLISH must never be sent again. */
  received(packetId: number): void {
    const unfinished = this.#unfinished.get(packetId);
    if (unfinished?.delivery?.qos === 2) {
      unfinished.delivery = undefined;
      // Nor may PUBREL be sent, until the PUBREC is safe.
      unfinished.sentAtMs = Infinity;
    }
    this.#stopWaiting(packetId);
  }

  release(packetId: number, reason: number): void {
    this.setup.device.release(packetId, reason);
    if (reason === Reason.success && this.setup.ackWaitMs !== undefined) this.#track(packetId, undefined);
  }

  finish(packetId: number): void {
    this.#unfinished.delete(packetId);
    this.#stopWaiting(packetId);
    while (this.#waiting.length > 0 && this.#hasRoomFor(this.#waiting[0]!))
      this.#send(this.#waiting.shift()!);
    this.#sendLive();
  }

  close(): void {
    this.#timer?.cancel();
    this.#unfinished.clear();
    this.#waiting.length = 0;
    this.#live = undefined;
  }

  #isDue(after: number): boolean {
    if (Math.min(after, this.#backlogThrough) > this.#lastOrdinal) return false;
    return this.#waiting.length === 0 || !this.#waiting.some(({ qos, retain }) => retain || qos === 0);
  }

  #sendLive(): void {
    const { device } = this.setup;
    while (this.#live !== undefined && this.#isDue(this.#live.peek()!.after)) {
      const { delivery, bytes } = this.#live.shift()!;
      if (this.#live.length === 0) this.#live = undefined;
      device.weigh(-bytes);
      device.deliver(delivery);
    }
  }

  #hasRoomFor({ qos }: Delivery): boolean {
    return qos === 0 || this.#unfinished.size < this.setup.receiveMaximum;
  }

  #stopWaiting(packetId: number): void {
    const at = this.#waiting.findIndex((delivery) => delivery.packetId === packetId);
    if (at >= 0) this.#waiting.splice(at, 1);
  }

  #send(delivery: Delivery): void {
    const { device, onDiscard, ackWaitMs } = this.setup;
    const { packetId, qos } = delivery;
    if (qos > 0) this.#track(packetId, ackWaitMs === undefined ? undefined : delivery);
    if (device.deliver(qos === 0 ? { ...delivery, packetId: 0 } : delivery) && qos > 0) return;
    this.#unfinished.delete(packetId);
    // Only as the device reads, which is what paces a long run of QoS 0.
    if (device.congested) device.whenDrained(() => onDiscard(packetId));
    else onDiscard(packetId);
  }

  #track(packetId: number, delivery: Delivery | undefined): void {
    const { clock, ackWaitMs } = this.setup;
    this.#unfinished.set(packetId, { delivery, sentAtMs: clock.monotonicMs() });
    if (ackWaitMs !== undefined) this.#timer ??= clock.after(ackWaitMs, () => this.#resend(ackWaitMs));
  }

  #resend(ackWaitMs: number): void {
    const { clock, device } = this.setup;
    const nowMs = clock.monotonicMs();
    let oldestMs = nowMs;
    for (const [packetId, unfinished] of this.#unfinished) {
      const { delivery, sentAtMs } = unfinished;
      if (nowMs - sentAtMs < ackWaitMs) oldestMs = Math.min(oldestMs, sentAtMs);
      else if (!device.congested) {
        unfinished.sentAtMs = nowMs;
        if (delivery === undefined) device.release(packetId, Reason.success);
        else device.deliver({ ...delivery, duplicate: true });
      }
    }
    const delayMs = Math.max(1, oldestMs + ackWaitMs - nowMs);
    this.#timer =
      this.#unfinished.size === 0 ? undefined : clock.after(delayMs, () => this.#resend(ackWaitMs));
  }
}
