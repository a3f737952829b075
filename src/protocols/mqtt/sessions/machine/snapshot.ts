// The part of a checkpoint that holds the rows: a record for each session, gateway and outbox, and for each page of
// retained messages or of a long queue. What format 2 adds to a record is at its end. Segments describe themselves.
import type { RecordChanges } from "../../../../store/group-files.js";
import { ByteReader, ByteWriter } from "../../../../support/bytes.js";
import { decodeJson, encodeJson } from "../../../../support/stored-json.js";
import { SILENCE_MS_DEFAULT } from "../sessions.js";
import { schedule } from "./lifecycle.js";
import { setCapture } from "./publishing.js";
import { PAGE_PARCELS, push } from "./queues.js";
import {
  readCount,
  readFlag,
  readLevel,
  readList,
  readOptional,
  readSubscription,
  readWill,
  writeCount,
  writeList,
  writeOptional,
  writeSubscription,
  writeWill,
} from "./requests.js";
import type { RetainedRow } from "./retained.js";
import { GatewayRow, type Held, type Outbox, type Parcel, Session } from "./rows.js";
import type { SessionState } from "./state.js";

const HEAD_KEY = "sessions";
const GATEWAY = "gateway/";
const SESSION = "session/";
const RETAINED = "retained/";
const OUTBOX = "outbox/";
const QUEUE = "queue/";

// The flags of a parcel, above its QoS.
const QOS_MASK = 3;
const RETAIN = 4;
const DETAILED = 8;
const REPLAYED = 16;
const NO_IDS: readonly number[] = [];

type Head = Pick<SessionState, "version" | "limits" | "nowMs" | "lastSequence"> &
  Partial<Pick<SessionState, "format" | "incarnations" | "memoryBytesMax" | "clockOffsetMs">>;

/** Describes the rows that have changed since the last call. */
export function freezeState(state: SessionState, changes: RecordChanges): void {
  const { version, limits, nowMs, lastSequence, format, incarnations, memoryBytesMax, retained } = state;
  const added = format >= 2 && { format, incarnations, memoryBytesMax, clockOffsetMs: state.clockOffsetMs };
  changes.set(HEAD_KEY, encodeJson({ version, limits, nowMs, lastSequence, ...added } satisfies Head));
  for (const page of state.emptiedPages.splice(0)) changes.set(QUEUE + page, undefined);
  const save = <Key extends string | number, Value>(
    prefix: string,
    unsaved: Set<Key>,
    rows: ReadonlyMap<Key, Value>,
    write: (writer: ByteWriter, row: Value) => void,
  ): void => {
    for (const key of unsaved) {
      const row = rows.get(key);
      const writer = new ByteWriter(128);
      if (row !== undefined) write(writer, row);
      changes.set(prefix + key, row === undefined ? undefined : writer.view());
    }
    unsaved.clear();
  };
  save(GATEWAY, state.unsavedGateways, state.gateways, writeGateway);
  save(SESSION, state.unsavedSessions, state.sessions, (writer, session) => {
    if (format >= 2) writeQueuePages(state, session, changes);
    writeSession(writer, session);
  });
  save(RETAINED, retained.unsavedPages, retained.pages, writePage);
  save(OUTBOX, state.unsavedOutboxes, state.outboxes, writeOutbox);
}

export function restoreState(state: SessionState, records: ReadonlyMap<string, Buffer>): void {
  const head = records.get(HEAD_KEY);
  if (head === undefined) return;
  Object.assign(state, decodeJson<Head>(head));
  const held = new HeldMessages();
  const each = (prefix: string, read: (name: string, reader: ByteReader) => void): void => {
    for (const [key, value] of records)
      if (key.startsWith(prefix)) read(key.slice(prefix.length), new ByteReader(value));
  };
  each(GATEWAY, (node, reader) => state.gateways.set(node, readGateway(node, reader)));
  each(SESSION, (clientId, reader) => readSession(state, clientId, reader, held, records));
  each(RETAINED, (_, reader) => readList(reader, () => state.retained.add(reader.text(), held.read(reader))));
  each(OUTBOX, (stream, reader) => readOutbox(state, Number(stream), reader, held));
  state.heldCount = held.count;
  state.unsavedSessions.clear();
  state.unsavedOutboxes.clear();
  state.retained.unsavedPages.clear();
}

function writeGateway(writer: ByteWriter, { token, applied, answers, silentMs }: GatewayRow): void {
  writer.count(token).count(applied);
  writeList(writer, [...answers], (_, [number, answer]) => writer.count(number).bytes(answer));
  if (silentMs > 0) writer.count(silentMs);
}

function readGateway(node: string, reader: ByteReader): GatewayRow {
  const gateway = new GatewayRow(node, reader.count());
  gateway.applied = reader.count();
  readList(reader, () => gateway.answers.set(reader.count(), reader.bytes()));
  if (!reader.done) gateway.silentMs = reader.count();
  return gateway;
}

function writeSession(writer: ByteWriter, session: Session): void {
  const { presence } = session;
  const shares = new Map<string, number>();
  writer
    .count(session.expirySeconds)
    .count(session.leftAtMs)
    .count(session.lastOrdinal)
    .count(session.lastPacketId);
  writeWill(writer, session.will);
  writeOptional(writer, presence?.connection);
  if (presence !== undefined) {
    writer.text(presence.gateway.node).byte(presence.version);
    writer.count(presence.receiveMaximum).count(presence.resumedThrough);
  }
  writeList(writer, [...session.received], writeCount);
  writeList(writer, [...session.subscriptions.values()], (_, { options, lastTurn }) =>
    writeSubscription(writer.count(lastTurn), options),
  );
  writeList(writer, [...session.flights.values()], (_, { packetId, ordinal, parcel }) => {
    writer
      .count(packetId)
      .count(ordinal)
      .byte(Number(parcel !== undefined));
    if (parcel !== undefined) writeParcel(writer, parcel, shares);
  });
  writeParcels(writer, session, pagedCountOf(session), session.queue.length, shares);
  const silenceMsMax = presence?.silenceMsMax ?? SILENCE_MS_DEFAULT;
  if (session.pages === undefined && silenceMsMax === SILENCE_MS_DEFAULT && !session.isDamaged) return;
  writer.byte(Number(session.isDamaged));
  writeList(writer.count(silenceMsMax).count(session.pageOffset), session.pages ?? [], writeCount);
}

/** A page is written once, when the queue has that many parcels in none, and deleted when the last has left. */
function writeQueuePages(state: SessionState, session: Session, changes: RecordChanges): void {
  for (let from = pagedCountOf(session); from + PAGE_PARCELS <= session.queue.length; from += PAGE_PARCELS) {
    const writer = new ByteWriter();
    writeParcels(writer, session, from, from + PAGE_PARCELS, new Map());
    (session.pages ??= []).push(++state.lastPage);
    changes.set(QUEUE + state.lastPage, writer.view());
  }
}

function pagedCountOf({ pages, pageOffset }: Session): number {
  return (pages?.length ?? 0) * PAGE_PARCELS - pageOffset;
}

function writeParcels(
  writer: ByteWriter,
  { queue }: Session,
  from: number,
  to: number,
  shares: Map<string, number>,
): void {
  writer.count(to - from);
  for (let at = from; at < to; at++) writeParcel(writer, queue.at(at)!, shares);
}

function readSession(
  state: SessionState,
  clientId: string,
  reader: ByteReader,
  held: HeldMessages,
  records: ReadonlyMap<string, Buffer>,
): void {
  const session = new Session(clientId);
  const shares: string[] = [];
  session.expirySeconds = reader.count();
  session.leftAtMs = reader.count();
  session.lastOrdinal = reader.count();
  session.lastPacketId = reader.count();
  session.will = readWill(reader);
  const connection = readOptional(reader);
  if (connection !== undefined) {
    const gateway = state.gateways.get(reader.text())!;
    const version = reader.byte() === 5 ? 5 : 4;
    session.presence = {
      gateway,
      connection,
      version,
      receiveMaximum: reader.count(),
      resumedThrough: reader.count(),
      silenceMsMax: SILENCE_MS_DEFAULT,
    };
    gateway.connections.set(connection, session);
  }
  readList(reader, () => session.received.add(reader.count()));
  readList(reader, () =>
    state.subscriptions.add({ session, lastTurn: reader.count(), options: readSubscription(reader) }),
  );
  readList(reader, () => {
    const [packetId, ordinal] = [reader.count(), reader.count()];
    const parcel = readFlag(reader) ? readParcel(reader, held, shares) : undefined;
    session.flights.set(packetId, { packetId, ordinal, parcel });
    session.flightBytes += parcel?.message.bytes ?? 0;
  });
  const unpaged = readList(reader, () => readParcel(reader, held, shares));
  if (!reader.done) {
    session.isDamaged = readFlag(reader);
    const silenceMsMax = reader.count();
    if (session.presence !== undefined) session.presence.silenceMsMax = silenceMsMax;
    session.pageOffset = reader.count();
    for (const page of readList(reader, readCount))
      readQueuePage(state, session, page, new ByteReader(records.get(QUEUE + page)!), held);
  }
  for (const parcel of unpaged) push(state, session, parcel);
  state.sessions.set(clientId, session);
  schedule(state, session);
}

function readQueuePage(
  state: SessionState,
  session: Session,
  page: number,
  reader: ByteReader,
  held: HeldMessages,
): void {
  const shares: string[] = [];
  const goneCount = session.pages === undefined ? session.pageOffset : 0;
  // The parcels that have left the queue hold their messages no more.
  const gone = new HeldMessages();
  for (let at = 0, count = reader.count(); at < count; at++) {
    if (at < goneCount) readParcel(reader, gone, shares);
    else push(state, session, readParcel(reader, held, shares));
  }
  (session.pages ??= []).push(page);
  state.lastPage = Math.max(state.lastPage, page);
}

/** A shared filter may be long, so a record spells it out once, and after that gives its number. */
function writeParcel(writer: ByteWriter, parcel: Parcel, shares: Map<string, number>): void {
  const { message, qos, retain, replayed, subscriptionIds, share } = parcel;
  const isDetailed = subscriptionIds.length > 0 || share !== "";
  writeHeld(writer, message);
  writer.byte(qos | (retain ? RETAIN : 0) | (replayed ? REPLAYED : 0) | (isDetailed ? DETAILED : 0));
  if (!isDetailed) return;
  writer.count(shares.get(share) ?? shares.size);
  if (!shares.has(share)) {
    shares.set(share, shares.size);
    writer.text(share);
  }
  writeList(writer, subscriptionIds, writeCount);
}

function readParcel(reader: ByteReader, held: HeldMessages, shares: string[]): Parcel {
  const message = held.read(reader);
  const flags = reader.byte();
  const share = flags & DETAILED ? (shares[reader.count()] ??= reader.text()) : "";
  const subscriptionIds = flags & DETAILED ? readList(reader, readCount) : NO_IDS;
  const level = flags & QOS_MASK;
  const qos = level === 2 ? 2 : level === 1 ? 1 : 0;
  return held.intern({
    message,
    qos,
    retain: (flags & RETAIN) !== 0,
    replayed: (flags & REPLAYED) !== 0,
    subscriptionIds,
    share,
  });
}

function writePage(writer: ByteWriter, page: ReadonlySet<RetainedRow>): void {
  writeList(writer, [...page], (_, { key, message }) => writeHeld(writer.text(key), message));
}

function writeOutbox(writer: ByteWriter, { subjects, queue, limits }: Outbox): void {
  writeList(writer, subjects, (_, subject) => writer.text(subject));
  writeList(writer, [...queue], writeHeld);
  if (limits !== undefined) writer.count(limits.messageBytesMax).count(limits.storedBytesMax);
  if (limits?.transform !== undefined) writer.text(limits.transform.src).text(limits.transform.dest);
}

function readOutbox(state: SessionState, stream: number, reader: ByteReader, held: HeldMessages): void {
  const subjects = readList(reader, () => reader.text());
  const messages = readList(reader, () => held.read(reader));
  const limits = reader.done
    ? undefined
    : {
        messageBytesMax: reader.count(),
        storedBytesMax: reader.count(),
        transform: reader.done ? undefined : { src: reader.text(), dest: reader.text() },
      };
  const outbox = setCapture(state, stream, subjects, limits);
  for (const message of messages) {
    outbox.queue.push(message);
    outbox.bytes += message.bytes;
  }
}

/** Rows say all that the machine decides by, so a log replays the same even if segments have been lost. */
function writeHeld(writer: ByteWriter, { sequence, bytes, qos, expiresAtMs }: Held): void {
  writeOptional(
    writer.count(sequence).count(bytes).byte(qos),
    expiresAtMs === Infinity ? undefined : expiresAtMs,
  );
}

/** The messages that the records name, each as one object however many name it. */
class HeldMessages {
  readonly #bySequence = new Map<number, Held>();
  readonly #parcels = new Map<Held, Parcel>();

  get count(): number {
    return this.#bySequence.size;
  }

  /** Reads a reference to a message, and counts it as a holder. */
  read(reader: ByteReader): Held {
    const [sequence, bytes, qos] = [reader.count(), reader.count(), readLevel(reader)];
    const expiresAtMs = readOptional(reader) ?? Infinity;
    const message = this.#bySequence.get(sequence) ?? { sequence, bytes, qos, expiresAtMs, holders: 0 };
    if (message.holders++ === 0) this.#bySequence.set(sequence, message);
    return message;
  }

  /** Sessions that take a message alike share a parcel, or a fleet's queues would need more memory after a start. */
  intern(parcel: Parcel): Parcel {
    if (parcel.message.holders === 1) return parcel;
    const known = this.#parcels.get(parcel.message);
    if (known !== undefined && areAlike(known, parcel)) return known;
    this.#parcels.set(parcel.message, parcel);
    return parcel;
  }
}

function areAlike(a: Parcel, b: Parcel): boolean {
  return (
    a.qos === b.qos &&
    a.retain === b.retain &&
    a.replayed === b.replayed &&
    a.share === b.share &&
    a.subscriptionIds.length === b.subscriptionIds.length &&
    a.subscriptionIds.every((id, at) => id === b.subscriptionIds[at])
  );
}
