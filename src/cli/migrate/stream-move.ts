// Moves one stream: hold the target's, fill it, and let it go. All that a later run needs to know is in the target.
import { REMOVALS_MAX } from "../../streams/features/migration/wire.js";
import { HELD_KEY } from "../../streams/machine/config.js";
import { ApiError, STREAM_NOT_FOUND, unless } from "../client/api-error.js";
import type { Api } from "./api.js";
import { compareMessages, Divergence } from "./compare.js";
import { type ConsumerReport, migrateConsumers, readConsumers } from "./consumers.js";
import { copyMessages } from "./copy.js";
import { caughtUpThrough, OriginMarks } from "./origins.js";
import { readMessages } from "./reader.js";
import type { StreamInfo, StreamSettings } from "./shapes.js";

const INVALID_CONFIG = 10052;
/** In a list in a request, with room to spare for what surrounds the list. */
const SEQUENCE_BYTES = 32;

export interface MoveContext {
  readonly source: Api;
  readonly target: Api;
  /** For every stream, in place of the source's. */
  readonly replicas: number | undefined;
  /** Whether equal counts may stand in for comparing the messages. */
  readonly quick: boolean;
  /** So many more messages have been copied or compared. */
  readonly onProgress: (count: number) => void;
}

export interface StreamReport {
  readonly name: string;
  messages: number;
  last_seq: number;
  copied: number;
  /** From the target, since the source no longer has them. */
  removed: number;
  /** `messages` if each was compared. */
  verified: "messages" | "counts" | "no";
  /** It was written to during the run, so another run would have more to do. */
  source_changed: boolean;
  /** It takes no publishes until a run lets it go. */
  held: boolean;
  consumers: ConsumerReport[];
  readonly notes: string[];
  error?: string;
}

export function blankReport(name: string): StreamReport {
  const counts = { messages: 0, last_seq: 0, copied: 0, removed: 0 };
  return { name, ...counts, verified: "no", source_changed: false, held: false, consumers: [], notes: [] };
}

export class StreamMove {
  /** How many messages it expects to copy and to compare, once the target is held. */
  workload = 0;
  readonly #name: string;
  readonly #settings: StreamSettings;
  /** Set if the stream was in service at the target when this run held it. */
  #unheld: StreamSettings | undefined;

  constructor(
    private readonly context: MoveContext,
    /** As it was when the run began. */
    readonly original: StreamInfo,
    readonly report: StreamReport,
  ) {
    this.#name = original.config.name;
    this.#settings = this.#translate(original.config);
  }

  /** With `replace`, whatever the target has under the name is deleted first. */
  async hold(replace: boolean): Promise<void> {
    const { target, quick } = this.context;
    const { state } = this.original;
    let existing = await target.streamInfo(this.#name).catch(unless(STREAM_NOT_FOUND));
    if (existing && this.#isSource(existing))
      throw new Error("the source and the target are the same stream");
    if (existing && replace) {
      await target.request(`STREAM.DELETE.${this.#name}`).catch(unless(STREAM_NOT_FOUND));
      existing = undefined;
    }
    if (existing) await this.#checkExisting(existing);

    const metadata = { ...this.#settings.metadata, [HELD_KEY]: "true" };
    const config = { ...this.#settings, sealed: existing?.config.sealed === true, metadata };
    await target
      .request(`STREAM.${existing ? "UPDATE" : "CREATE"}.${this.#name}`, config)
      .catch((error: unknown) => {
        throw existing && error instanceof ApiError && error.code === INVALID_CONFIG
          ? new Divergence(error.message)
          : error;
      });
    this.report.held = true;
    if (existing && existing.config.metadata?.[HELD_KEY] === undefined)
      this.#unheld = { ...config, metadata: this.#settings.metadata };
    const missing = Math.min(state.messages, Math.max(0, state.last_seq - (existing?.state.last_seq ?? 0)));
    this.workload = missing + (quick ? 0 : state.messages);
  }

  async fill(): Promise<void> {
    const { source, target } = this.context;
    const { report } = this;
    // Read before the messages, so that a position is never newer than they are.
    const consumers = await readConsumers(source, this.#name);
    const from = await source.streamInfo(this.#name);
    const before = await target.streamInfo(this.#name);
    if (!before.config.sealed) await this.#catchUp(from, before);
    await this.#verify(from, await target.streamInfo(this.#name));

    const replicas = this.#settings.num_replicas;
    const isWorkQueue = from.config.retention === "workqueue";
    const destination = {
      target,
      stream: this.#name,
      replicas,
      isWorkQueue,
      lastSequence: from.state.last_seq,
    };
    report.consumers = await migrateConsumers(destination, consumers);
  }

  async release(): Promise<void> {
    await this.context.target.request(`STREAM.UPDATE.${this.#name}`, this.#settings);
    this.report.held = false;
  }

  /** After a failure. It may be that clients have moved to the target already, and they should not be shut out. */
  async giveUp(): Promise<void> {
    if (this.#unheld === undefined) return;
    await this.context.target.request(`STREAM.UPDATE.${this.#name}`, this.#unheld);
    this.report.held = false;
  }

  #translate({ placement, ...config }: StreamSettings): StreamSettings {
    const { notes } = this.report;
    const isClustered = Boolean(this.context.target.connection.info?.cluster);
    const num_replicas = this.context.replicas ?? (isClustered ? config.num_replicas : 1);
    if (num_replicas < config.num_replicas && this.context.replicas === undefined)
      notes.push(`It had ${config.num_replicas} replicas, and has 1, since the target is no cluster.`);
    if (Object.values(placement ?? {}).some(Boolean))
      notes.push("Its placement is left out, since that describes the source's servers.");
    const metadata = Object.fromEntries(
      Object.entries(config.metadata ?? {}).filter(([key]) => key !== HELD_KEY),
    );
    return { ...config, template_owner: undefined, num_replicas, metadata };
  }

  #isSource(existing: StreamInfo): boolean {
    const [one, other] = [this.context.source.connection.info, this.context.target.connection.info];
    const isSameSystem = one?.cluster ? one.cluster === other?.cluster : one?.server_id === other?.server_id;
    return isSameSystem && existing.created === this.original.created;
  }

  /** Before it is held, so that a run after the cut-over disturbs no stream that is being published to. */
  async #checkExisting({ state, config }: StreamInfo): Promise<void> {
    const { target } = this.context;
    const { written } = await target.import(this.#name, { step: "status" });
    if (written) throw new Divergence("the target has stored messages of its own");
    const isInService = config.metadata?.[HELD_KEY] === undefined;
    for (const { name } of isInService ? await readConsumers(target, this.#name) : []) {
      if (await target.hasDelivered(this.#name, name))
        throw new Divergence(
          `consumer ${name} has been used at the target, and would deliver those messages again`,
        );
    }
    if (state.last_seq > this.original.state.last_seq && !config.mirror)
      throw new Divergence(
        `the target has reached ${state.last_seq}, and the source only ${this.original.state.last_seq}`,
      );
  }

  async #catchUp(from: StreamInfo, before: StreamInfo): Promise<void> {
    const { source, target, onProgress } = this.context;
    const name = this.#name;
    const { first_seq, last_seq, last_ts } = from.state;
    if (before.state.messages > 0 && first_seq > before.state.first_seq) {
      await target.import(name, { step: "trim", below: first_seq });
      this.report.removed += before.state.messages - (await target.streamInfo(name)).state.messages;
    }
    const messages = readMessages(source, from, before.state.last_seq + 1, last_seq);
    this.report.copied = await copyMessages(target, name, messages, onProgress);
    await target.import(name, { step: "end", last_seq, last_ts });
    const mirrored = Math.max(last_seq, before.state.last_seq);
    if (from.config.mirror && mirrored > 0)
      await target.import(name, { step: "origin", index: 0, seq: mirrored });
  }

  /** Also removes what the source has deleted since an earlier run, which only a comparison can find. */
  async #verify(from: StreamInfo, copy: StreamInfo): Promise<void> {
    const { source, target, quick, onProgress } = this.context;
    const { report } = this;
    const { last_seq, messages } = from.state;
    const sources = from.config.sources ?? [];
    Object.assign(report, { messages: copy.state.messages, last_seq: copy.state.last_seq });
    if (copy.state.last_seq < last_seq)
      throw new Divergence(`the target is sealed at ${copy.state.last_seq}`);

    if (quick && copy.state.messages === messages && sources.length === 0) report.verified = "counts";
    else {
      const marks = new OriginMarks();
      const found = await compareMessages(
        from.config,
        readMessages(source, from, 1, last_seq),
        readMessages(target, copy, 1, last_seq),
        (round) => {
          if (sources.length > 0) marks.note(round);
          if (!quick) onProgress(round.length);
        },
      );
      report.source_changed = await this.#hasChanged(from);
      // Checked before anything is removed: a message that a damaged source cannot find may be whole in the target.
      if (found.read < messages && !report.source_changed)
        throw new Error(
          `the source counts ${messages} messages, but gives only ${found.read}; restart it to rebuild its index`,
        );
      await this.#remove(found.surplus);
      if (!copy.config.sealed) await this.#placeSources(from, marks);
      report.verified = "messages";
    }
    report.source_changed ||= await this.#hasChanged(from);
  }

  async #hasChanged({ state: before }: StreamInfo): Promise<boolean> {
    const { state } = await this.context.source.streamInfo(this.#name);
    return state.messages !== before.messages || state.last_seq !== before.last_seq;
  }

  async #remove(sequences: readonly number[]): Promise<void> {
    const { target } = this.context;
    const countMax = Math.min(
      REMOVALS_MAX,
      Math.ceil((target.connection.info?.max_payload ?? Infinity) / SEQUENCE_BYTES),
    );
    for (let at = 0; at < sequences.length; at += countMax)
      await target.import(this.#name, { step: "remove", seqs: sequences.slice(at, at + countMax) });
    this.report.removed += sequences.length;
    this.report.messages -= sequences.length;
  }

  async #placeSources(from: StreamInfo, marks: OriginMarks): Promise<void> {
    const { source, target } = this.context;
    const sources = this.#settings.sources ?? [];
    for (const [index, origin] of sources.entries()) {
      const seq = Math.max(marks.of(origin, sources), await caughtUpThrough(source, from, origin));
      if (seq > 0) await target.import(this.#name, { step: "origin", index, seq });
      else if (from.state.messages < from.state.last_seq)
        this.report.notes.push(
          `Nothing tells how far it had got in its source ${origin.name}, so it may take messages again.`,
        );
    }
  }
}
