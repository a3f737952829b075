import { backUp, restore } from "../client/backup.js";
import type { Session } from "../client/session.js";
import type { Operation, Publish, Purge } from "../model/operations.js";
import type { StreamModel } from "../model/stream-model.js";
import type { SeededRandom } from "../platform/index.js";
import { demand } from "../violation.js";
import { drawAcks, isLeased, outstandingAcks } from "./acks.js";
import { drawPublishes } from "./publishes.js";
import {
  drawAckLimit,
  drawCompression,
  drawConsumerSettings,
  drawFilter,
  drawLimits,
  drawStreamSettings,
  GROUPS,
} from "./settings.js";

type Step = (stream: StreamModel) => Promise<void>;

const BURST_MAX = 24;
/** When any publish may be refused, the outcomes of an unanswered burst double with each one. */
const BURST_MAX_WITHOUT_ROOM = 4;

/** What one stream's client does. Each client favours different steps, so that seeds differ in kind. */
export class Workload {
  /** No fault is under way. */
  isCalm = false;
  private readonly random: SeededRandom;
  private readonly steps: [weight: number, step: Step][];

  constructor(private readonly session: Session) {
    this.random = session.world.random;
    const usual: [number, Step][] = [
      [25, (stream) => session.perform(...this.drawPublishes(stream, false))],
      [20, (stream) => this.consume(stream)],
      [6, (stream) => this.acknowledge(stream)],
      [6, (stream) => this.putConsumer(stream)],
      [2, (stream) => this.resetConsumer(stream)],
      [1, () => session.perform({ kind: "deleteConsumer", consumer: this.random.pick(GROUPS) })],
      [4, () => session.perform({ kind: "consumerInfo", consumer: this.random.pick(GROUPS) })],
      [3, () => session.perform({ kind: "why", consumer: this.random.pick(GROUPS) })],
      [6, () => session.perform({ kind: "streamInfo" })],
      [4, (stream) => session.perform(this.drawRead(stream))],
      [2, (stream) => session.perform({ kind: "purge", request: this.drawPurge(stream) })],
      [4, (stream) => this.deleteMessage(stream)],
      [1, (stream) => this.backUpAndRestore(stream)],
      [1.5, (stream) => this.updateStream(stream)],
      [0.4, () => session.perform({ kind: "deleteStream" })],
      [3, () => session.world.sleep(this.random.spread(1, 500))],
    ];
    this.steps = usual.map(([weight, step]) => [weight * this.random.spread(0.25, 2), step]);
  }

  step(): Promise<void> {
    const [stream] = this.session.model.streams;
    if (stream !== undefined) return this.random.weighted(this.steps)(stream);
    return this.session.perform({ kind: "createStream", settings: drawStreamSettings(this.random) });
  }

  /** Without room an erasure is put off, which the model does not follow. */
  private deleteMessage(stream: StreamModel): Promise<void> {
    const erase = !this.session.model.roomInDoubt && this.random.chance(0.5);
    return this.session.perform({ kind: "deleteMessage", sequence: this.drawSequence(stream), erase });
  }

  /** The restored stream has to go on exactly as the old one would have after a restart. */
  private async backUpAndRestore({ settings }: StreamModel): Promise<void> {
    const { client, stream, model } = this.session;
    if (!this.isCalm || model.streams.length > 1 || settings.storage === "memory") return;
    const backup = await backUp(client, stream, { chunk_size: this.random.integer(1024, 8192) });
    demand(typeof backup === "object", `${stream}: the backup failed: ${JSON.stringify(backup)}`);
    await this.session.request({ kind: "deleteStream" });
    const state = await restore(client, backup, this.random.integer(100, 8192));
    demand(typeof state === "object", `${stream}: the restore failed: ${JSON.stringify(state)}`);
    model.serverRestarted();
    await this.session.perform({ kind: "streamInfo" });
  }

  private updateStream(stream: StreamModel): Promise<void> {
    const settings = {
      ...stream.settings,
      compression: drawCompression(this.random),
      ...drawLimits(this.random),
    };
    return this.session.perform({ kind: "updateStream", settings });
  }

  private putConsumer(stream: StreamModel): Promise<void> {
    const consumer = this.random.pick(GROUPS);
    let settings = stream.consumers.get(consumer)?.settings;
    if (settings === undefined) {
      settings = drawConsumerSettings(this.random, { stream: this.session.stream, consumer }, stream);
    } else if (settings.ack_policy !== "none") {
      settings = { ...settings, max_ack_pending: drawAckLimit(this.random) };
    }
    return this.session.perform({ kind: "putConsumer", consumer, settings });
  }

  private resetConsumer(stream: StreamModel): Promise<void> {
    const sequence = this.random.chance(0.5) ? 0 : this.drawSequence(stream);
    return this.session.perform({ kind: "resetConsumer", consumer: this.random.pick(GROUPS), sequence });
  }

  private async consume(stream: StreamModel): Promise<void> {
    if (stream.consumers.size === 0) return this.putConsumer(stream);
    const consumer = this.random.pick([...stream.consumers.keys()]);
    const batch = Math.round(this.random.spread(1, 40));
    await this.session.receive(consumer, batch, this.drawMeanwhile(stream, consumer));
    if (this.random.chance(0.7)) await this.session.perform(...drawAcks(this.session, consumer));
  }

  private async acknowledge(stream: StreamModel): Promise<void> {
    if (stream.consumers.size === 0) return;
    await this.session.perform(...drawAcks(this.session, this.random.pick([...stream.consumers.keys()])));
  }

  /** Publishes or acks that must wake a waiting consumer, where racing with it cannot change the outcome. */
  private drawMeanwhile(stream: StreamModel, consumer: string): Operation[] {
    const { max_msgs, max_bytes, max_msgs_per_subject } = stream.settings;
    const unlimited = Math.max(max_msgs, max_bytes, max_msgs_per_subject) < 0;
    if (unlimited && this.random.chance(0.4)) return this.drawPublishes(stream, true);
    const { settings, order } = stream.consumers.get(consumer)!;
    if (settings.ack_policy !== "explicit" || order !== undefined || this.random.chance(0.6)) return [];
    return outstandingAcks(this.session, consumer)
      .filter((ack) => isLeased(this.session, ack))
      .slice(0, BURST_MAX);
  }

  private drawPublishes(stream: StreamModel, plain: boolean): Publish[] {
    const countMax = this.session.model.roomInDoubt ? BURST_MAX_WITHOUT_ROOM : BURST_MAX;
    return drawPublishes(this.random, this.session.stream, stream, { countMax, plain });
  }

  private drawRead(stream: StreamModel): Operation {
    const sequence = this.drawSequence(stream);
    const filter = drawFilter(this.random, this.session.stream);
    return this.random.pick<Operation>([
      { kind: "get", sequence },
      { kind: "getNext", sequence, filter },
      { kind: "getLast", filter },
    ]);
  }

  private drawPurge(stream: StreamModel): Purge["request"] {
    const filter = this.random.chance(0.6) ? { filter: drawFilter(this.random, this.session.stream) } : {};
    const bound = this.random.pick([
      {},
      { seq: this.drawSequence(stream) },
      { keep: this.random.integer(1, 10) },
    ]);
    return { ...filter, ...bound };
  }

  private drawSequence({ entries, lastSequence }: StreamModel): number {
    if (entries.length > 0 && this.random.chance(0.8)) return this.random.pick(entries).sequence;
    return this.random.integer(1, lastSequence + 1);
  }
}
