// The part of a checkpoint that holds the rows. Segments describe themselves. In format 2 a record is small, and is
// written only when it has changed: a part of a session, a page of a queue or of retained topics, a gateway, an outbox.
// Format 1 has one record for a whole session or outbox, and is written for as long as a member may know no other.
import type { RecordChanges } from "../../../../store/group-files.js";
import { assert } from "../../../../support/assert.js";
import { ByteReader, ByteWriter, unshared } from "../../../../support/bytes.js";
import { decodeJson, encodeJson } from "../../../../support/stored-json.js";
import { SILENCE_MS_DEFAULT } from "../sessions.js";
import {
  readCount,
  readFlag,
  readList,
  readOptional,
  readSubscription,
  readWill,
  writeCount,
  writeList,
  writeOptional,
  writeSubscription,
  writeWill,
} from "./commands.js";
import { addSession, schedule } from "./lifecycle.js";
import { type PageWriter, PagedQueue } from "./paged-queue.js";
import { setCapture } from "./publishing.js";
import { addFlight, addReceived, countEntry, push } from "./queues.js";
import { type Retained, format1PageOf } from "./retained.js";
import {
  GatewayRow,
  type MessageRef,
  type OutboxRow,
  type QueueEntry,
  SESSION_RECORDS,
  type Session,
  SessionPart,
  readMessageRef,
  variantOf,
  writeMessageRef,
} from "./rows.js";
import type { SessionState } from "./state.js";
import { NO_IDS } from "./subscriptions.js";

const HEAD_KEY = "sessions";
const ENDED_KEY = "ended";
const GATEWAY = "gateway/";
const OUTBOX = "outbox/";
const TOPICS = "topics/";
const FORMAT_1_RETAINED = "retained/";
const [{ prefix: SESSION }, { prefix: FLIGHTS }, { prefix: SUBSCRIPTIONS }] = SESSION_RECORDS;

// The flags of an entry, above its QoS.
const QOS_MASK = 3;
const RETAIN = 4;
const DETAILED = 8;
const REPLAYED = 16;

const HEAD_FIELDS = ["version", "limits", "nowMs", "lastSequence"] as const;
const FORMAT_2_HEAD_FIELDS = [
  ...HEAD_FIELDS,
  "format",
  "incarnations",
  "memoryBytesMax",
  "releasesPerEntry",
  "clockOffsetMs",
  "lastQueueId",
] as const;

/** Describes the rows that have changed since the last call. */
export function freezeSessions(state: SessionState, changes: RecordChanges): void {
  const { format, tuning } = state;
  const pages = format < 2 ? undefined : { tuning, changes, newQueueId: () => ++state.lastQueueId };
  const save = <Row>(key: string, row: Row | undefined, write: (writer: ByteWriter, row: Row) => void) => {
    const writer = new ByteWriter(64);
    if (row !== undefined) write(writer, row);
    changes.set(key, row === undefined ? undefined : writer.view());
  };
  // These go first, since a client id may have a new session by now.
  for (const key of state.obsoleteKeys.splice(0)) changes.set(key, undefined);
  for (const node of state.unsavedGateways) save(GATEWAY + node, state.gateways.get(node), writeGateway);
  for (const stream of state.unsavedOutboxes)
    save(OUTBOX + stream, state.outboxes.get(stream), (writer, outbox) => writeOutbox(writer, outbox, pages));
  for (const session of state.unsavedSessions) {
    if (pages !== undefined) freezeSession(session, pages);
    else save(SESSION + session.clientId, session, writeFormat1Session);
    session.savedParts |= SessionPart.queue;
  }
  if (pages === undefined) freezeFormat1Retained(state.retained, changes);
  else {
    freezeRetained(state.retained, changes);
    save(ENDED_KEY, [...state.endedQueues], (writer, queues) =>
      writeList(writer, queues, (_, queue) => writeQueue(writer, queue, pages)),
    );
  }
  const fields = format < 2 ? HEAD_FIELDS : FORMAT_2_HEAD_FIELDS;
  changes.set(HEAD_KEY, encodeJson(Object.fromEntries(fields.map((field) => [field, state[field]]))));
  noteSaved(state);
}

export function restoreSessions(state: SessionState, records: ReadonlyMap<string, Buffer>): void {
  const head = records.get(HEAD_KEY);
  if (head === undefined) return;
  Object.assign(state, decodeJson<Partial<SessionState>>(head));
  new RowsReader(state, records).readAll();
  noteSaved(state);
}

function noteSaved(state: SessionState): void {
  for (const session of state.unsavedSessions) session.unsavedParts = 0;
  state.unsavedSessions.clear();
  state.unsavedGateways.clear();
  state.unsavedOutboxes.clear();
  const { format1Pages } = state.retained;
  for (const page of format1Pages?.keys() ?? []) format1Pages!.set(page, false);
}

function freezeRetained(retained: Retained, changes: RecordChanges): void {
  for (const page of retained.format1Pages?.keys() ?? []) changes.set(FORMAT_1_RETAINED + page, undefined);
  retained.format1Pages = undefined;
  for (const [id, page] of retained.unsavedPages)
    changes.set(TOPICS + id, page && unshared(page.bytes.subarray(0, page.length)));
  retained.unsavedPages.clear();
}

/** Its pages go by sequence, so finding what is in one takes a look at every topic. */
function freezeFormat1Retained(retained: Retained, changes: RecordChanges): void {
  const pages = new Map<number, { key: Buffer; message: MessageRef }[]>();
  for (const [page, hasChanged] of retained.format1Pages!) if (hasChanged) pages.set(page, []);
  if (pages.size > 0)
    retained.forEach((key, message) => pages.get(format1PageOf(message))?.push({ key, message }));
  for (const [page, topics] of pages) {
    const writer = new ByteWriter();
    topics.sort((a, b) => a.message.sequence - b.message.sequence);
    writeList(writer, topics, (_, { key, message }) => writeMessageRef(writer.bytes(key), message));
    changes.set(FORMAT_1_RETAINED + page, topics.length === 0 ? undefined : writer.view());
    if (topics.length === 0) retained.format1Pages!.delete(page);
  }
}

function freezeSession(session: Session, pages: PageWriter): void {
  const { will, subscriptions, received, flights, presence } = session;
  for (const { part, prefix } of SESSION_RECORDS) {
    if ((session.unsavedParts & part) === 0) continue;
    const writer = new ByteWriter(64);
    if (part === SessionPart.queue) {
      writeCounters(writer, session);
      writePresence(writer, session);
      if (presence !== undefined) writer.count(presence.silenceMsMax);
      writeQueue(writer.byte(Number(session.isDamaged)), session.queue, pages);
    } else if (part === SessionPart.flights && received.size + flights.size > 0) {
      writeList(writer, [...received], writeCount);
      writeFlights(writer, session, new Map());
    } else if (part === SessionPart.subscriptions && (subscriptions.size > 0 || will !== undefined)) {
      writeWill(writer, will);
      writeSubscriptions(writer, session);
    }
    const isEmpty = writer.length === 0;
    if (!isEmpty || session.savedParts & part)
      pages.changes.set(prefix + session.clientId, isEmpty ? undefined : writer.view());
    session.savedParts = isEmpty ? session.savedParts & ~part : session.savedParts | part;
  }
}

function writeFormat1Session(writer: ByteWriter, session: Session): void {
  const shares = new Map<string, number>();
  writeCounters(writer, session);
  writeWill(writer, session.will);
  writePresence(writer, session);
  writeList(writer, [...session.received], writeCount);
  writeSubscriptions(writer, session);
  writeFlights(writer, session, shares);
  writeList(writer, [...session.queue], (_, entry) => writeEntry(writer, entry, shares));
}

function writeCounters(writer: ByteWriter, session: Session): void {
  writer.count(session.expirySeconds).count(session.leftAtMs);
  writer.count(session.lastOrdinal).count(session.lastPacketId);
}

function writePresence(writer: ByteWriter, { presence }: Session): void {
  writeOptional(writer, presence?.connection);
  if (presence === undefined) return;
  writer.text(presence.gateway.node).byte(presence.version);
  writer.count(presence.receiveMaximum).count(presence.resumedThrough);
}

function writeSubscriptions(writer: ByteWriter, { subscriptions }: Session): void {
  writeList(writer, [...subscriptions.values()], (_, { options, lastTurn }) =>
    writeSubscription(writer.count(lastTurn), options),
  );
}

function writeFlights(writer: ByteWriter, { flights }: Session, shares: Map<string, number>): void {
  writeList(writer, [...flights.values()], (_, { packetId, ordinal, entry }) => {
    writer.count(packetId).count(ordinal);
    writer.byte(Number(entry !== undefined));
    if (entry !== undefined) writeEntry(writer, entry, shares);
  });
}

function writeQueue(record: ByteWriter, queue: PagedQueue<QueueEntry>, pages: PageWriter): void {
  queue.save(record, pages, (writer, from, to) => {
    const shares = new Map<string, number>();
    writer.count(to - from);
    for (let at = from; at < to; at++) writeEntry(writer, queue.at(at)!, shares);
  });
}

/** A shared filter may be long, so a list of entries spells it out once, and after that gives its number. */
function writeEntry(writer: ByteWriter, entry: QueueEntry, shares: Map<string, number>): void {
  const { message, qos, retain, replayed, subscriptionIds, share } = entry;
  const isDetailed = subscriptionIds.length > 0 || share !== "";
  writeMessageRef(writer, message);
  writer.byte(qos | (retain ? RETAIN : 0) | (replayed ? REPLAYED : 0) | (isDetailed ? DETAILED : 0));
  if (!isDetailed) return;
  writer.count(shares.get(share) ?? shares.size);
  if (!shares.has(share)) {
    shares.set(share, shares.size);
    writer.text(share);
  }
  writeList(writer, subscriptionIds, writeCount);
}

function writeGateway(writer: ByteWriter, { token, applied, answers, silentMs }: GatewayRow): void {
  writer.count(token).count(applied);
  writeList(writer, [...answers], (_, [number, answer]) => writer.count(number).bytes(answer));
  if (silentMs > 0) writer.count(silentMs);
}

function writeOutbox(record: ByteWriter, outbox: OutboxRow, pages: PageWriter | undefined): void {
  const { subjects, queue, limits } = outbox;
  const write = (writer: ByteWriter, from: number, to: number): void => {
    writer.count(to - from);
    for (let at = from; at < to; at++) writeMessageRef(writer, queue.at(at)!);
  };
  writeList(record, subjects, (_, subject) => record.text(subject));
  if (pages === undefined) return write(record, 0, queue.length);
  record.byte(Number(limits !== undefined));
  if (limits !== undefined) {
    const { messageBytesMax, storedBytesMax, transform } = limits;
    record.count(messageBytesMax).count(storedBytesMax);
    record.byte(Number(transform !== undefined));
    if (transform !== undefined) record.text(transform.src).text(transform.dest);
  }
  queue.save(record, pages, write);
}

/** Fills a state from the records of a checkpoint, and keeps none of their bytes. */
class RowsReader {
  readonly #state: SessionState;
  readonly #records: ReadonlyMap<string, Buffer>;
  /** Each message is one object, however many records name it. */
  readonly #messages = new Map<number, MessageRef>();
  /** Sessions that take a message alike share an entry, or a fleet's queues would need more memory after a start. */
  readonly #entries = new Map<number, QueueEntry>();

  constructor(state: SessionState, records: ReadonlyMap<string, Buffer>) {
    this.#state = state;
    this.#records = records;
  }

  readAll(): void {
    const state = this.#state;
    this.#each(GATEWAY, (node, reader) => this.#readGateway(node, reader));
    this.#each(SESSION, (clientId, reader) => {
      const session = addSession(state, clientId);
      session.savedParts = SessionPart.queue;
      if (state.format < 2) this.#readFormat1Session(session, reader);
      else this.#readSession(session, reader);
      schedule(state, session);
    });
    this.#each(OUTBOX, (stream, reader) => this.#readOutbox(Number(stream), reader));
    if (state.format >= 2) this.#readEnded(new ByteReader(this.#records.get(ENDED_KEY)!));
    this.#readRetained();
    state.heldCount = this.#messages.size;
  }

  #each(prefix: string, read: (name: string, reader: ByteReader) => void): void {
    for (const [key, value] of this.#records)
      if (key.startsWith(prefix)) read(key.slice(prefix.length), new ByteReader(value));
  }

  #readRetained(): void {
    const { retained, heldRetained, format } = this.#state;
    if (format < 2) {
      this.#each(FORMAT_1_RETAINED, (_, reader) =>
        readList(reader, () => retained.set(reader.bytes(), readMessageRef(reader, true))),
      );
    } else {
      const pages: [number, Buffer][] = [];
      this.#each(TOPICS, (id, { buffer }) => pages.push([Number(id), buffer]));
      retained.format1Pages = undefined;
      retained.restore(pages);
    }
    if (this.#messages.size === 0) return;
    retained.forEach((_, { sequence }) => {
      const message = this.#messages.get(sequence);
      if (message === undefined) return;
      message.isRetained = true;
      heldRetained.set(sequence, message);
    });
  }

  #readGateway(node: string, reader: ByteReader): void {
    const gateway = new GatewayRow(node, reader.count());
    gateway.applied = reader.count();
    readList(reader, () => gateway.answers.set(reader.count(), Buffer.from(reader.bytes())));
    if (!reader.done) gateway.silentMs = reader.count();
    this.#state.gateways.set(node, gateway);
  }

  #readSession(session: Session, reader: ByteReader): void {
    const state = this.#state;
    const records = this.#records;
    this.#readCounters(session, reader);
    this.#readPresence(session, reader);
    if (session.presence !== undefined) session.presence.silenceMsMax = reader.count();
    session.isDamaged = readFlag(reader);
    this.#readQueue(session.queue, reader, (entry) => push(state, session, entry));

    const partOf = (part: number, prefix: string): ByteReader | undefined => {
      const bytes = records.get(prefix + session.clientId);
      if (bytes !== undefined) session.savedParts |= part;
      return bytes && new ByteReader(bytes);
    };
    const flights = partOf(SessionPart.flights, FLIGHTS);
    if (flights !== undefined) {
      readList(flights, () => addReceived(state, session, flights.count()));
      this.#readFlights(session, flights, []);
    }
    const subscriptions = partOf(SessionPart.subscriptions, SUBSCRIPTIONS);
    if (subscriptions !== undefined) {
      state.setWill(session, readWill(subscriptions));
      this.#readSubscriptions(session, subscriptions);
    }
  }

  #readFormat1Session(session: Session, reader: ByteReader): void {
    const state = this.#state;
    const shares: string[] = [];
    this.#readCounters(session, reader);
    state.setWill(session, readWill(reader));
    this.#readPresence(session, reader);
    readList(reader, () => addReceived(state, session, reader.count()));
    this.#readSubscriptions(session, reader);
    this.#readFlights(session, reader, shares);
    readList(reader, () => push(state, session, this.#hold(readEntry(reader, shares))));
  }

  #readCounters(session: Session, reader: ByteReader): void {
    session.expirySeconds = reader.count();
    session.leftAtMs = reader.count();
    session.lastOrdinal = reader.count();
    session.lastPacketId = reader.count();
  }

  #readPresence(session: Session, reader: ByteReader): void {
    const connection = readOptional(reader);
    if (connection === undefined) return;
    const gateway = this.#state.gateways.get(reader.text());
    assert(gateway !== undefined, "a connected session has a gateway");
    session.presence = {
      gateway,
      connection,
      version: reader.byte() === 5 ? 5 : 4,
      receiveMaximum: reader.count(),
      resumedThrough: reader.count(),
      silenceMsMax: SILENCE_MS_DEFAULT,
    };
    gateway.connections.set(connection, session);
  }

  #readSubscriptions(session: Session, reader: ByteReader): void {
    readList(reader, () =>
      this.#state.subscriptions.add({ session, lastTurn: reader.count(), options: readSubscription(reader) }),
    );
  }

  #readFlights(session: Session, reader: ByteReader, shares: string[]): void {
    readList(reader, () =>
      addFlight(this.#state, session, {
        packetId: reader.count(),
        ordinal: reader.count(),
        entry: readFlag(reader) ? this.#hold(readEntry(reader, shares)) : undefined,
      }),
    );
  }

  #readEnded(reader: ByteReader): void {
    readList(reader, () => {
      const queue = new PagedQueue<QueueEntry>();
      this.#state.endedQueues.push(queue);
      this.#readQueue(queue, reader, (entry) => {
        queue.push(entry);
        countEntry(this.#state, entry, +1);
      });
    });
  }

  #readQueue(queue: PagedQueue<QueueEntry>, record: ByteReader, add: (entry: QueueEntry) => void): void {
    queue.restore(record, this.#records, (reader, goneCount) => {
      const shares: string[] = [];
      for (let at = 0, count = reader.count(); at < count; at++) {
        const entry = readEntry(reader, shares);
        if (at >= goneCount) add(this.#hold(entry));
      }
    });
  }

  #readOutbox(stream: number, record: ByteReader): void {
    const isPaged = this.#state.format >= 2;
    const subjects = readList(record, () => record.text());
    const limits =
      isPaged && readFlag(record)
        ? {
            messageBytesMax: record.count(),
            storedBytesMax: record.count(),
            transform: readFlag(record) ? { src: record.text(), dest: record.text() } : undefined,
          }
        : undefined;
    const outbox = setCapture(this.#state, stream, subjects, limits);
    const read = (reader: ByteReader, goneCount: number): void => {
      for (let at = 0, count = reader.count(); at < count; at++) {
        const message = readMessageRef(reader, false);
        if (at < goneCount) continue;
        outbox.queue.push(this.#holdMessage(message));
        outbox.bytes += message.bytes;
      }
    };
    if (isPaged) outbox.queue.restore(record, this.#records, read);
    else read(record, 0);
  }

  #holdMessage(read: MessageRef): MessageRef {
    const message = this.#messages.get(read.sequence) ?? read;
    if (message.holders++ === 0) this.#messages.set(message.sequence, message);
    return message;
  }

  #hold(read: QueueEntry): QueueEntry {
    const { qos, retain, replayed, subscriptionIds, share } = read;
    const message = this.#holdMessage(read.message);
    if (message === read.message) return read;
    const entry = { message, qos, retain, replayed, subscriptionIds, share };
    if (replayed || share !== "" || subscriptionIds.length > 0) return entry;
    const key = 8 * message.sequence + variantOf(entry);
    if (!this.#entries.has(key)) this.#entries.set(key, entry);
    return this.#entries.get(key)!;
  }
}

function readEntry(reader: ByteReader, shares: string[]): QueueEntry {
  const message = readMessageRef(reader, false);
  const flags = reader.byte();
  const share = flags & DETAILED ? (shares[reader.count()] ??= reader.text()) : "";
  const ids = flags & DETAILED ? readList(reader, readCount) : NO_IDS;
  const level = flags & QOS_MASK;
  return {
    message,
    qos: level === 2 ? 2 : level === 1 ? 1 : 0,
    retain: (flags & RETAIN) !== 0,
    replayed: (flags & REPLAYED) !== 0,
    subscriptionIds: ids.length === 0 ? NO_IDS : ids.slice(),
    share,
  };
}
