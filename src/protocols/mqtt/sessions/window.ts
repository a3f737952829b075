import type { Allocation, Budget } from "../../../platform/budget.js";
import type { Clock, Timer } from "../../../platform/clock.js";
import type { Endpoint } from "../../../routing/message.js";
import { Queue } from "../../../support/queue.js";
import { Reason } from "../reasons.js";
import type { DeviceDelivery } from "./sessions.js";

/** What a delivery that waits costs in memory beyond its topic and payload. */
const DELIVERY_OVERHEAD_BYTES = 256;
const RESEND_BUDGET_PARTS = 32;

/**
 * A connection, as its session sees it. Answers come in the order of the requests, once a majority has synced
 * them, and never within the call that asked. Nothing is called after `close` or `SessionConnection.disconnect`.
 */
export interface Device extends Endpoint {
  /** CONNACK. It comes before anything else but `close`. */
  connected(sessionPresent: boolean): void;
  /** PUBACK or PUBREC. An MQTT 3.1.1 device is closed instead of being given a reason of 0x80 or more. */
  published(packetId: number, qos: 1 | 2, reason: number): void;
  /** PUBCOMP. */
  completed(packetId: number, reason: number): void;
  /**
   * PUBLISH. False if it is larger than the device takes, and then it counts as delivered. The publisher is held
   * for a moment if the device is far behind.
   */
  deliver(delivery: DeviceDelivery, publisher?: Endpoint): boolean;
  /** Counts against `max_pending` the bytes that wait for the device elsewhere; or, if negative, that no longer do. */
  weigh(bytes: number, publisher?: Endpoint): void;
  /** PUBREL. */
  release(packetId: number, reason: number): void;
  /** The connection must end: with a CONNACK that refuses it, if `connected` has not been called. */
  close(reason: number, explanation: string): void;
}

/** A message from the router, which waits for the session's flights through an ordinal. */
interface Live {
  readonly delivery: DeviceDelivery;
  readonly after: number;
  readonly bytes: number;
}

interface Unfinished {
  /** What is sent again: the PUBLISH, a PUBREL, or nothing on this connection. */
  resend: DeviceDelivery | "release" | undefined;
  sentAtMs: number;
}

/**
 * Counts the buffers that deliveries keep alive while they may have to be sent again. A payload is a view of a frame
 * from the leader, which many deliveries share. One that does not fit is sent again only on the next connection.
 */
export class ResendBuffers {
  readonly #users = new Map<ArrayBufferLike, number>();
  readonly #memory: Allocation;
  readonly #bytesMax: number;

  constructor(budget: Budget) {
    this.#memory = budget.allocation("resends");
    this.#bytesMax = budget.share(RESEND_BUDGET_PARTS);
  }

  keep({ payload: { buffer } }: DeviceDelivery): boolean {
    const users = this.#users.get(buffer) ?? 0;
    if (users === 0 && this.#memory.useBytes >= this.#bytesMax) return false;
    this.#memory.draw(DELIVERY_OVERHEAD_BYTES + (users === 0 ? buffer.byteLength : 0));
    this.#users.set(buffer, users + 1);
    return true;
  }

  release({ payload: { buffer } }: DeviceDelivery): void {
    const users = this.#users.get(buffer)! - 1;
    this.#memory.release(DELIVERY_OVERHEAD_BYTES + (users === 0 ? buffer.byteLength : 0));
    if (users === 0) this.#users.delete(buffer);
    else this.#users.set(buffer, users);
  }
}

interface WindowSetup {
  readonly resendBuffers: ResendBuffers;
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
  readonly #setup: WindowSetup;
  readonly #unfinished = new Map<number, Unfinished>();
  /** A session may bring more from its last connection than this one takes at once. */
  readonly #waiting: DeviceDelivery[] = [];
  #timer: Timer | undefined;
  /** Of the last flight that the connection has been given, and of the last that the router's messages must follow. */
  #lastOrdinal = 0;
  #backlogThrough = 0;
  #live: Queue<Live> | undefined;

  constructor(setup: WindowSetup) {
    this.#setup = setup;
  }

  /** A new leader sends every flight again, and this connection may have had some of them. */
  isNew(ordinal: number): boolean {
    if (ordinal <= this.#lastOrdinal) return false;
    this.#lastOrdinal = ordinal;
    return true;
  }

  deliver(delivery: DeviceDelivery): void {
    if (this.#waiting.length === 0 && this.#hasRoomFor(delivery)) this.#send(delivery);
    else this.#waiting.push(delivery);
    this.#sendLive();
  }

  /** It must not overtake a retained message, or the device would end on the older value. */
  deliverLive(delivery: DeviceDelivery, publisher: Endpoint | undefined): void {
    const { device } = this.#setup;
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
    const resend = this.#unfinished.get(packetId)?.resend;
    // Nor may PUBREL be sent, until the PUBREC is safe.
    if (typeof resend === "object" && resend.qos === 2) this.#track(packetId, undefined);
    this.#stopWaiting(packetId);
  }

  release(packetId: number, reason: number): void {
    this.#setup.device.release(packetId, reason);
    if (reason === Reason.success && this.#setup.ackWaitMs !== undefined) this.#track(packetId, "release");
  }

  finish(packetId: number): void {
    this.#forget(packetId);
    this.#stopWaiting(packetId);
    while (this.#waiting.length > 0 && this.#hasRoomFor(this.#waiting[0]!))
      this.#send(this.#waiting.shift()!);
    this.#sendLive();
  }

  close(): void {
    this.#timer?.cancel();
    for (const packetId of this.#unfinished.keys()) this.#forget(packetId);
    this.#waiting.length = 0;
    this.#live = undefined;
  }

  #isDue(after: number): boolean {
    if (Math.min(after, this.#backlogThrough) > this.#lastOrdinal) return false;
    return this.#waiting.length === 0 || !this.#waiting.some(({ qos, retain }) => retain || qos === 0);
  }

  #sendLive(): void {
    const { device } = this.#setup;
    while (this.#live !== undefined && this.#isDue(this.#live.peek()!.after)) {
      const { delivery, bytes } = this.#live.shift()!;
      if (this.#live.length === 0) this.#live = undefined;
      device.weigh(-bytes);
      device.deliver(delivery);
    }
  }

  #hasRoomFor({ qos }: DeviceDelivery): boolean {
    return qos === 0 || this.#unfinished.size < this.#setup.receiveMaximum;
  }

  #stopWaiting(packetId: number): void {
    const at = this.#waiting.findIndex((delivery) => delivery.packetId === packetId);
    if (at >= 0) this.#waiting.splice(at, 1);
  }

  #send(delivery: DeviceDelivery): void {
    const { device, onDiscard, ackWaitMs, resendBuffers } = this.#setup;
    const { packetId, qos } = delivery;
    if (qos > 0)
      this.#track(packetId, ackWaitMs !== undefined && resendBuffers.keep(delivery) ? delivery : undefined);
    if (device.deliver(qos === 0 ? { ...delivery, packetId: 0 } : delivery) && qos > 0) return;
    this.#forget(packetId);
    // Only as the device reads, which is what paces a long run of QoS 0.
    if (device.congested) device.whenDrained(() => onDiscard(packetId));
    else onDiscard(packetId);
  }

  #forget(packetId: number): void {
    const resend = this.#unfinished.get(packetId)?.resend;
    if (typeof resend === "object") this.#setup.resendBuffers.release(resend);
    this.#unfinished.delete(packetId);
  }

  #track(packetId: number, resend: Unfinished["resend"]): void {
    const { clock, ackWaitMs } = this.#setup;
    this.#forget(packetId);
    this.#unfinished.set(packetId, { resend, sentAtMs: clock.monotonicMs() });
    if (ackWaitMs !== undefined) this.#timer ??= clock.after(ackWaitMs, () => this.#resend(ackWaitMs));
  }

  #resend(ackWaitMs: number): void {
    const { clock, device } = this.#setup;
    const nowMs = clock.monotonicMs();
    let oldestMs = nowMs;
    for (const [packetId, unfinished] of this.#unfinished) {
      const { resend, sentAtMs } = unfinished;
      if (nowMs - sentAtMs < ackWaitMs) oldestMs = Math.min(oldestMs, sentAtMs);
      else if (resend !== undefined && !device.congested) {
        unfinished.sentAtMs = nowMs;
        if (resend === "release") device.release(packetId, Reason.success);
        else device.deliver({ ...resend, duplicate: true });
      }
    }
    const delayMs = Math.max(1, oldestMs + ackWaitMs - nowMs);
    this.#timer =
      this.#unfinished.size === 0 ? undefined : clock.after(delayMs, () => this.#resend(ackWaitMs));
  }
}
