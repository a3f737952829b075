// Moves one stream: hold the target's, fill it, and let it go. All that a later run needs to know is in the target.
import { HEADER_BYTES_MAX, isStorableSubject } from "../../store/segments/record.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { encodeRun, REMOVALS_MAX } from "../../streams/features/migration/wire.js";
import { digestOf } from "../../streams/features/mirrors/config.js";
import { HELD_KEY } from "../../streams/machine/config.js";
import { NANOSECONDS_PER_SECOND, parseTime } from "../../support/time.js";
import { ApiError, STREAM_NOT_FOUND_CODE, unless } from "../client/connection.js";
import {
  type Api,
  type CopiedMessage,
  messageReply,
  type OriginInfo,
  persistently,
  type StreamInfo,
  type StreamSettings,
} from "./api.js";
import { compareMessages, Divergence, headersOf } from "./compare.js";
import { type ConsumerReport, migrateConsumers, readConsumers } from "./consumers.js";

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
  readonly #context: MoveContext;
  readonly #name: string;
  readonly #settings: StreamSettings;
  /** Set if the stream was in service at the target when this run held it. */
  #unheld: StreamSettings | undefined;

  constructor(
    context: MoveContext,
    /** As it was when the run began. */
    readonly original: StreamInfo,
    readonly report: StreamReport,
  ) {
    this.#context = context;
    this.#name = original.config.name;
    this.#settings = this.#translate(original.config);
  }

  /** With `replace`, whatever the target has under the name is deleted first. */
  async hold(replace: boolean): Promise<void> {
    const { target, quick } = this.#context;
    const { state } = this.original;
    let existing = await target.streamInfo(this.#name).catch(unless(STREAM_NOT_FOUND_CODE));
    if (existing && this.#isSource(existing))
      throw new Error("the source and the target are the same stream");
    if (existing && replace) {
      await target.request(`STREAM.DELETE.${this.#name}`).catch(unless(STREAM_NOT_FOUND_CODE));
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
    const { source, target } = this.#context;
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
    await this.#context.target.request(`STREAM.UPDATE.${this.#name}`, this.#settings);
    this.report.held = false;
  }

  /** After a failure. It may be that clients have moved to the target already, and they should not be shut out. */
  async giveUp(): Promise<void> {
    if (this.#unheld === undefined) return;
    await this.#context.target.request(`STREAM.UPDATE.${this.#name}`, this.#unheld);
    this.report.held = false;
  }

  #translate({ placement, ...config }: StreamSettings): StreamSettings {
    const { notes } = this.report;
    const isClustered = Boolean(this.#context.target.connection.info?.cluster);
    const num_replicas = this.#context.replicas ?? (isClustered ? config.num_replicas : 1);
    if (num_replicas < config.num_replicas && this.#context.replicas === undefined)
      notes.push(`It had ${config.num_replicas} replicas, and has 1, since the target is no cluster.`);
    if (Object.values(placement ?? {}).some(Boolean))
      notes.push("Its placement is left out, since that describes the source's servers.");
    const metadata = Object.fromEntries(
      Object.entries(config.metadata ?? {}).filter(([key]) => key !== HELD_KEY),
    );
    return { ...config, template_owner: undefined, num_replicas, metadata };
  }

  #isSource(existing: StreamInfo): boolean {
    const [one, other] = [this.#context.source.connection.info, this.#context.target.connection.info];
    const isSameSystem = one?.cluster ? one.cluster === other?.cluster : one?.server_id === other?.server_id;
    return isSameSystem && existing.created === this.original.created;
  }

  /** Before it is held, so that a run after the cut-over disturbs no stream that is being published to. */
  async #checkExisting({ state, config }: StreamInfo): Promise<void> {
    const { target } = this.#context;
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
    const { source, target, onProgress } = this.#context;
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
    const { source, target, quick, onProgress } = this.#context;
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
    const { state } = await this.#context.source.streamInfo(this.#name);
    return state.messages !== before.messages || state.last_seq !== before.last_seq;
  }

  async #remove(sequences: readonly number[]): Promise<void> {
    const { target } = this.#context;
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
    const { source, target } = this.#context;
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

// How far a stream has got in each of its sources. nats-server keeps that nowhere but in the headers of the copies.

const SOURCE_HEADER = /\r\nNats-Stream-Source:[ \t]*([^\r]*)/;
/** A source has surely caught up if it reported no lag this long after its origin's last message. */
const SETTLED_MS = 1000;

/** What a header says. Before 2.10 it has no filters. */
interface Label {
  readonly name: string;
  readonly isExternal: boolean;
  readonly digest: string;
  readonly filters: string | undefined;
  readonly sequence: number;
}

class OriginMarks {
  /** By all of a label but its sequence. */
  readonly #newest = new Map<string, Label>();

  /** In the stream's order. */
  note(messages: readonly CopiedMessage[]): void {
    for (const message of messages) {
      const label = labelOf(SOURCE_HEADER.exec(headersOf(message))?.[1] ?? "");
      if (label) this.#newest.set(`${label.name}:${label.digest} ${label.filters}`, label);
    }
  }

  /** The last sequence taken from the origin; 0 if no copy says. */
  of(origin: OriginInfo, all: readonly OriginInfo[]): number {
    const namesakes = all.filter(
      (other) => other.name === origin.name && isExternal(other) === isExternal(origin),
    );
    const labels = [...this.#newest.values()].filter(
      ({ name, isExternal: external }) => name === origin.name && external === isExternal(origin),
    );
    const own = labels.filter((label) => namesakes.length === 1 || isOf(origin, label));
    return Math.max(0, ...own.map(({ sequence }) => sequence));
  }
}

/**
 * For a stream whose newest copies may have been consumed: its origin's last sequence, if the server says that it
 * has caught up with that. Otherwise 0, and what was consumed is taken again rather than anything skipped.
 */
async function caughtUpThrough(source: Api, taker: StreamInfo, origin: OriginInfo): Promise<number> {
  const reports = taker.sources?.filter(({ name }) => name === origin.name) ?? [];
  const isHealthy =
    reports.length > 0 && reports.every(({ lag, active, error }) => lag === 0 && active >= 0 && !error);
  if (!isHealthy || isExternal(origin) || taker.state.messages === taker.state.last_seq || !taker.ts)
    return 0;
  const state = (await source.streamInfo(origin.name).catch(unless(STREAM_NOT_FOUND_CODE)))?.state;
  const heardAtMs = Date.parse(taker.ts) - Math.max(...reports.map(({ active }) => Number(active) / 1e6));
  return state && Date.parse(state.last_ts) + SETTLED_MS < heardAtMs ? state.last_seq : 0;
}

function isExternal(origin: OriginInfo): boolean {
  return Boolean(origin.external?.api);
}

/** Two sources of one name differ in their filters, or in where they are. */
function isOf(origin: OriginInfo, { filters, digest }: Label): boolean {
  const own =
    origin.subject_transforms?.map(({ src }) => src || ">").join("\f") ?? (origin.filter_subject || ">");
  const api = origin.external?.api ?? "";
  return filters === own && (api === "" || digestsOf(api).includes(digest));
}

/** How Holdfast and nats-server shorten an API prefix. The latter writes each byte of the hash as a digit in base 62. */
function digestsOf(api: string): string[] {
  const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  const hash = Buffer.from(digestOf(api, 16), "hex");
  return [digestOf(api, 8), Array.from(hash, (byte) => digits[byte % digits.length]).join("")];
}

/** `NAME[:digest] sequence [filters destinations [subject]]`, or from the oldest servers an ack subject. */
function labelOf(header: string): Label | undefined {
  const ack = header.startsWith("$JS.ACK.") ? header.split(".") : undefined;
  const [source = "", sequence = "", filters] = ack ? [ack[2], ack[5]] : header.split(" ");
  const [name = "", digest = ""] = source.split(/:(?=\w{8}$)/);
  return /^\d{1,15}$/.test(sequence)
    ? { name, digest, isExternal: digest !== "", filters, sequence: Number(sequence) }
    : undefined;
}

const RUN_BYTES = 2 * 1024 * 1024;
/** A request's body may have 1 MiB, or less where `max_payload` says so. */
const REQUEST_BYTES_MAX = 1024 * 1024;
const ENVELOPE_BYTES = 128;

/** Stores them in the target, each run while the next is being read. Gives how many there were. */
async function copyMessages(
  target: Api,
  stream: string,
  rounds: AsyncIterable<CopiedMessage[]>,
  onCopied: (count: number) => void,
): Promise<number> {
  let count = 0;
  let storing: Promise<void> = Promise.resolve();
  for await (const messages of rounds) {
    await storing;
    storing = store(target, stream, messages.map(toStored)).then(() => onCopied(messages.length));
    // It is awaited in the next turn, unless reading fails first.
    storing.catch(() => {});
    count += messages.length;
  }
  await storing;
  return count;
}

async function store(target: Api, stream: string, messages: readonly StoredMessage[]): Promise<void> {
  for (let start = 0, end = 0; start < messages.length; start = end) {
    for (let bytes = 0; end < messages.length && bytes < RUN_BYTES; end++) bytes += messages[end]!.end;
    const run = encodeRun(messages.slice(start, end));
    await persistently(() => sendRun(target, stream, run));
  }
}

async function sendRun(target: Api, stream: string, run: Buffer): Promise<void> {
  const requestBytes = Math.min(REQUEST_BYTES_MAX, target.connection.info?.max_payload ?? Infinity);
  const partBytes = 3 * Math.max(1, Math.floor((requestBytes - ENVELOPE_BYTES) / 4));
  for (let offset = 0; offset < run.length; offset += partBytes) {
    const records = run.toString("base64", offset, offset + partBytes);
    const more = offset + partBytes < run.length;
    await target.once(`STREAM.IMPORT.${stream}`, { step: "messages", offset, records, more });
  }
}

function toStored({ seq, subject, time, hdrs, data }: CopiedMessage): StoredMessage {
  const headers = Buffer.from(hdrs, "base64");
  const stamp = parseTime(time) ?? -1n;
  if (stamp < 0n) throw new Error(`message ${seq} has no valid time`);
  if (headers.length > HEADER_BYTES_MAX || !isStorableSubject(subject))
    throw new Error(`message ${seq} has headers or a subject of over ${HEADER_BYTES_MAX} bytes`);
  const bytes = Buffer.concat([headers, Buffer.from(data, "base64")]);
  return {
    sequence: seq,
    seconds: Number(stamp / NANOSECONDS_PER_SECOND),
    nanoseconds: Number(stamp % NANOSECONDS_PER_SECOND),
    subject,
    bytes,
    start: 0,
    end: bytes.length,
    headerBytes: headers.length,
  };
}

// Reads a stream with gets alone. A consumer would be quicker, but would change a work queue or an interest stream.
// A get finds the next message wherever it is, so gaps are crossed by several lanes of gets, each in its own stretch.

const NO_MESSAGE = 10037;
const LANES_MAX = 128;
/** A lane is given a stretch that should hold this many messages, and gives up at twice that. */
const LANE_MESSAGES = 8;
/** Replies are not paced, so this has to stay well below a server's `max_pending`. */
const ROUND_BYTES = 16 * 1024 * 1024;
/** Of a message in the first round, whatever the stream's average is. */
const FIRST_GUESS_BYTES = 1024 * 1024;

interface Stretch {
  readonly messages: CopiedMessage[];
  /** The stream has nothing else before this. */
  readonly next: number;
}

/** Gives the messages from `first` through `last` in order, some at a time. */
async function* readMessages(
  api: Api,
  { config, state }: StreamInfo,
  first: number,
  last: number,
): AsyncGenerator<CopiedMessage[]> {
  let next = Math.max(first, state.first_seq, 1);
  let width = LANE_MESSAGES;
  let largestBytes = FIRST_GUESS_BYTES;
  while (next <= last) {
    const lanes = Math.min(LANES_MAX, Math.ceil(ROUND_BYTES / (LANE_MESSAGES * largestBytes)));
    const starts = Array.from({ length: lanes }, (_, lane) => next + lane * width).filter(
      (start) => start <= last,
    );
    const stretches = await Promise.all(
      starts.map((start) => readStretch(api, config.name, start, Math.min(last, start + width - 1))),
    );
    const messages: CopiedMessage[] = [];
    let spanned = 0;
    for (const [lane, stretch] of stretches.entries()) {
      // The lane before this one gave up, which leaves a hole.
      if (starts[lane]! > next) break;
      messages.push(...stretch.messages);
      spanned += Math.min(width, stretch.next - starts[lane]!);
      next = stretch.next;
    }
    width = Math.min(last, Math.ceil((LANE_MESSAGES * spanned) / Math.max(messages.length, 1)));
    largestBytes = messages.reduce(
      (largest, { hdrs, data }) => Math.max(largest, hdrs.length + data.length),
      largestBytes / 4,
    );
    if (messages.length > 0) yield messages;
  }
}

async function readStretch(api: Api, stream: string, first: number, last: number): Promise<Stretch> {
  const messages: CopiedMessage[] = [];
  let next = first;
  while (next <= last && messages.length < 2 * LANE_MESSAGES) {
    const query = { seq: next, next_by_subj: ">" };
    const reply = await api.request(`STREAM.MSG.GET.${stream}`, query, JSON.parse).catch(unless(NO_MESSAGE));
    if (reply === undefined) return { messages, next: Infinity };
    const { message } = messageReply.parse(reply);
    if (message.seq < next)
      throw new Error(`the ${api.role} gave message ${message.seq} for one from ${next} on`);
    if (message.seq > last) return { messages, next: message.seq };
    messages.push(message);
    next = message.seq + 1;
  }
  return { messages, next };
}
