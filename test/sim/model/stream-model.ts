import * as answers from "./answers.js";
import { type Delivery, ErrorCode } from "./answers.js";
import { accepts, ConsumerModel, type Entry } from "./consumer-model.js";
import { matches, type Message, storedBytes } from "./message.js";
import type { Acknowledge, ConsumerSettings, Purge, StreamSettings } from "./operations.js";
import { toTicks } from "./ticks.js";

/** A stream as a plain list of messages. It shares no code with the server and makes no attempt at speed. */
export class StreamModel {
  entries: Entry[] = [];
  lastSequence = 0;
  lastId = "";
  consumers = new Map<string, ConsumerModel>();
  private ids = new Map<string, Entry>();

  constructor(
    public settings: StreamSettings,
    public tick: number,
  ) {}

  clone(): StreamModel {
    const copy = new StreamModel(this.settings, this.tick);
    copy.entries = [...this.entries];
    copy.lastSequence = this.lastSequence;
    copy.lastId = this.lastId;
    copy.ids = new Map(this.ids);
    copy.consumers = new Map([...this.consumers].map(([name, consumer]) => [name, consumer.clone()]));
    return copy;
  }

  fingerprint(): string {
    return JSON.stringify([
      this.settings,
      this.lastSequence,
      this.lastId,
      [...this.ids].map(([id, { sequence }]) => [id, sequence]),
      this.entries.map(({ sequence, message }) => [sequence, message.digest]),
      [...this.consumers].map(([name, consumer]) => [name, consumer.fingerprint()]),
    ]);
  }

  info(): string {
    const summary = {
      messages: this.entries.length,
      bytes: this.bytesOf(this.entries),
      first_seq: this.entries[0]?.sequence ?? (this.lastSequence === 0 ? 0 : this.lastSequence + 1),
      last_seq: this.lastSequence,
      num_subjects: new Set(this.entries.map(({ message }) => message.subject)).size,
      consumer_count: this.consumers.size,
    };
    return answers.streamInfo(summary, this.settings);
  }

  matching(filter: string): Entry[] {
    return this.entries.filter(({ message }) => matches(filter, message.subject));
  }

  /** Gives every answer that would be right: where there are several reasons to refuse, any will do. */
  publish(message: Message): string[] {
    const original = this.ids.get(message.headers.get("Nats-Msg-Id") ?? "");
    const objections = this.objections(message).map(answers.refused);
    if (original !== undefined) return [answers.duplicate(original.sequence), ...objections];
    if (objections.length > 0) return objections;
    const readers = [...this.consumers.values()].filter(({ settings }) => accepts(settings, message));
    const kept = this.settings.retention !== "interest" || readers.length > 0;
    if (kept && this.isFullFor(message)) return [answers.refused(ErrorCode.storeFailed)];

    const entry = { sequence: ++this.lastSequence, tick: this.tick, message };
    this.lastId = message.headers.get("Nats-Msg-Id") ?? "";
    if (this.lastId !== "") this.ids.set(this.lastId, entry);
    if (kept) this.append(entry, readers);
    return [answers.stored(entry.sequence)];
  }

  purge({ filter = ">", seq = Infinity, keep = 0 }: Purge["request"]): number {
    const candidates = this.matching(filter).filter(({ sequence }) => sequence < seq);
    return this.remove(allButLast(candidates, keep));
  }

  deleteMessage(sequence: number): boolean {
    return this.remove(this.entries.filter((entry) => entry.sequence === sequence)) > 0;
  }

  update(settings: StreamSettings): void {
    this.settings = settings;
    this.enforceLimits();
  }

  putConsumer(name: string, settings: ConsumerSettings): void {
    const consumer = this.consumers.get(name) ?? ConsumerModel.create(settings, this.entries);
    consumer.settings = settings;
    this.consumers.set(name, consumer);
  }

  resetConsumer(name: string, sequence: number): string {
    const consumer = this.consumers.get(name);
    if (consumer === undefined) return answers.refused(ErrorCode.consumerNotFound);
    if (!consumer.reset(this.entries, sequence, this.settings.retention !== "limits"))
      return answers.refused(ErrorCode.invalidReset);
    this.release([]);
    return answers.DONE;
  }

  deleteConsumer(name: string): boolean {
    const existed = this.consumers.delete(name);
    this.release([]);
    return existed;
  }

  deliver(name: string): Delivery | undefined {
    const consumer = this.consumers.get(name);
    const delivery = consumer?.deliver(this.entries, this.tick);
    if (delivery !== undefined && consumer?.settings.ack_policy === "none") this.release([delivery.sequence]);
    return delivery;
  }

  /** Of the latest delivery that has not been handed back. */
  handBack(name: string, sequence: number): void {
    const entry = this.entries.find((each) => each.sequence === sequence);
    if (entry !== undefined) this.consumers.get(name)?.handBack(entry, this.tick);
  }

  acknowledge(ack: Acknowledge): void {
    this.release(this.consumers.get(ack.consumer)?.acknowledge(ack, this.tick) ?? []);
  }

  passTime(tick: number): void {
    this.tick = tick;
    const windowTicks = toTicks(this.settings.duplicate_window);
    for (const [id, entry] of this.ids) if (entry.tick + windowTicks <= tick) this.ids.delete(id);
    for (const consumer of this.consumers.values()) consumer.passTime(tick);
    this.enforceLimits();
  }

  private objections({ subject, headers, headerBlock, payload }: Message): number[] {
    const { max_msg_size, allow_rollup_hdrs } = this.settings;
    const differs = (header: string, actual: string | number): boolean =>
      headers.has(header) && headers.get(header) !== String(actual);
    const lastOfSubject = this.entries.findLast(({ message }) => message.subject === subject)?.sequence ?? 0;
    const checks: [boolean, number][] = [
      [differs("Nats-Expected-Last-Sequence", this.lastSequence), ErrorCode.wrongLastSequence],
      [differs("Nats-Expected-Last-Subject-Sequence", lastOfSubject), ErrorCode.wrongLastSequence],
      [differs("Nats-Expected-Last-Msg-Id", this.lastId), ErrorCode.wrongLastId],
      [headers.has("Nats-Rollup") && !allow_rollup_hdrs, ErrorCode.rollupFailed],
      [max_msg_size > 0 && headerBlock.length + payload.length > max_msg_size, ErrorCode.messageTooLarge],
    ];
    return checks.filter(([fails]) => fails).map(([, code]) => code);
  }

  private isFullFor(message: Message): boolean {
    const { discard, discard_new_per_subject, max_msgs, max_bytes, max_msgs_per_subject } = this.settings;
    if (discard === "old") return false;
    const siblings = this.matching(message.subject);
    const replaced =
      max_msgs_per_subject > 0 && siblings.length >= max_msgs_per_subject ? [siblings[0]!] : [];
    if (replaced.length > 0 && discard_new_per_subject && !message.headers.has("Nats-Rollup")) return true;
    if (max_msgs > 0 && replaced.length === 0 && this.entries.length >= max_msgs) return true;
    const bytes = storedBytes(message, this.settings.storage);
    const growth = bytes - this.bytesOf(replaced);
    return max_bytes > 0 && growth > 0 && this.bytesOf(this.entries) + growth > max_bytes;
  }

  private append(entry: Entry, readers: readonly ConsumerModel[]): void {
    this.entries.push(entry);
    for (const reader of readers) reader.undelivered.push(entry);
    const rollup = entry.message.headers.get("Nats-Rollup");
    if (rollup !== undefined) this.purge({ filter: rollup === "sub" ? entry.message.subject : ">", keep: 1 });
    this.enforceLimits();
  }

  private enforceLimits(): void {
    const { max_msgs, max_bytes, max_msgs_per_subject, max_age } = this.settings;
    if (max_msgs_per_subject > 0) {
      for (const subject of new Set(this.entries.map(({ message }) => message.subject))) {
        const siblings = this.entries.filter(({ message }) => message.subject === subject);
        this.remove(allButLast(siblings, max_msgs_per_subject));
      }
    }
    if (this.settings.discard === "old") {
      if (max_msgs > 0) this.remove(allButLast(this.entries, max_msgs));
      while (max_bytes > 0 && this.bytesOf(this.entries) > max_bytes) this.remove(this.entries.slice(0, 1));
    }
    if (max_age > 0) this.remove(this.entries.filter(({ tick }) => tick + toTicks(max_age) <= this.tick));
  }

  /** Applies retention, after a consumer has gone or finished with the `settled` sequences. */
  private release(settled: readonly number[]): void {
    if (this.settings.retention === "workqueue") {
      this.remove(this.entries.filter(({ sequence }) => settled.includes(sequence)));
    } else if (this.settings.retention === "interest") {
      const needed = new Set([...this.consumers.values()].flatMap((consumer) => consumer.needed()));
      this.remove(this.entries.filter(({ sequence }) => !needed.has(sequence)));
    }
  }

  private remove(entries: readonly Entry[]): number {
    if (entries.length === 0) return 0;
    const removed = new Set(entries.map(({ sequence }) => sequence));
    this.entries = this.entries.filter(({ sequence }) => !removed.has(sequence));
    for (const consumer of this.consumers.values()) consumer.forget(removed);
    return removed.size;
  }

  private bytesOf(entries: readonly Entry[]): number {
    return entries.reduce((sum, { message }) => sum + storedBytes(message, this.settings.storage), 0);
  }
}

function allButLast(entries: readonly Entry[], keep: number): Entry[] {
  return entries.slice(0, Math.max(0, entries.length - keep));
}
