// The part of a checkpoint that holds the rows: a record for each session, gateway, outbox and page of retained
// messages. Segments describe themselves.
import type { RecordChanges } from "../../storage/group-files.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { schedule } from "./lifecycle.js";
import { setCapture } from "./publishing.js";
import { push } from "./queues.js";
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

// The flags of a parcel, above its QoS.
const QOS_MASK = 3;
const RETAIN = 4;
const DETAILED = 8;
const REPLAYED = 16;
const NO_IDS: readonly number[] = [];

type Head = Pick<SessionState, "version" | "limits" | "nowMs" | "lastSequence">;
/** Reads a reference to a message, and counts it as a holder. */
type HeldReader = (reader: ByteReader) => Held;

/** Describes the rows that have changed since the last call. */
export function freezeState(state: SessionState, changes: RecordChanges): void {
  const { version, limits, nowMs, lastSequence, retained } = state;
  changes.set(HEAD_KEY, encodeJson({ version, limits, nowMs, lastSequence } satisfies Head));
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
  save(SESSION, state.unsavedSessions, state.sessions, writeSession);
  save(RETAINED, retained.unsavedPages, retained.pages, writePage);
  save(OUTBOX, state.unsavedOutboxes, state.outboxes, writeOutbox);
}

export function restoreState(state: SessionState, records: ReadonlyMap<string, Buffer>): void {
  const head = records.get(HEAD_KEY);
  if (head === undefined) return;
  Object.assign(state, decodeJson<Head>(head));
  const held = heldReader();
  const each = (prefix: string, read: (name: string, reader: ByteReader) => void): void => {
    for (const [key, value] of records)
      if (key.startsWith(prefix)) read(key.slice(prefix.length), new ByteReader(value));
  };
  each(GATEWAY, (node, reader) => state.gateways.set(node, readGateway(node, reader)));
  each(SESSION, (clientId, reader) => readSession(state, clientId, reader, held));
  each(RETAINED, (_, reader) => readList(reader, () => state.retained.add(reader.text(), held(reader))));
  each(OUTBOX, (stream, reader) => readOutbox(state, Number(stream), reader, held));
  state.unsavedSessions.clear();
  state.unsavedOutboxes.clear();
  state.retained.unsavedPages.clear();
}

function writeGateway(writer: ByteWriter, { token, applied, answers }: GatewayRow): void {
  writer.count(token).count(applied);
  writeList(writer, [...answers], (_, [number, answer]) => writer.count(number).bytes(answer));
}

function readGateway(node: string, reader: ByteReader): GatewayRow {
  const gateway = new GatewayRow(node, reader.count());
  gateway.applied = reader.count();
  readList(reader, () => gateway.answers.set(reader.count(), reader.bytes()));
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
  writeList(writer, [...session.queue], (_, parcel) => writeParcel(writer, parcel, shares));
}

function readSession(state: SessionState, clientId: string, reader: ByteReader, held: HeldReader): void {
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
  readList(reader, () => push(state, session, readParcel(reader, held, shares)));
  state.sessions.set(clientId, session);
  schedule(state, session);
}

/** A shared filter may be long, so a session's record spells it out once, and after that gives its number. */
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

function readParcel(reader: ByteReader, held: HeldReader, shares: string[]): Parcel {
  const message = held(reader);
  const flags = reader.byte();
  const share = flags & DETAILED ? (shares[reader.count()] ??= reader.text()) : "";
  const subscriptionIds = flags & DETAILED ? readList(reader, readCount) : NO_IDS;
  const level = flags & QOS_MASK;
  const qos = level === 2 ? 2 : level === 1 ? 1 : 0;
  return {
    message,
    qos,
    retain: (flags & RETAIN) !== 0,
    replayed: (flags & REPLAYED) !== 0,
    subscriptionIds,
    share,
  };
}

function writePage(writer: ByteWriter, page: ReadonlySet<RetainedRow>): void {
  writeList(writer, [...page], (_, { key, message }) => writeHeld(writer.text(key), message));
}

function writeOutbox(writer: ByteWriter, { subjects, queue }: Outbox): void {
  writeList(writer, subjects, (_, subject) => writer.text(subject));
  writeList(writer, [...queue], writeHeld);
}

function readOutbox(state: SessionState, stream: number, reader: ByteReader, held: HeldReader): void {
  const outbox = setCapture(
    state,
    stream,
    readList(reader, () => reader.text()),
  );
  for (const message of readList(reader, held)) {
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

function heldReader(): HeldReader {
  const known = new Map<number, Held>();
  return (reader) => {
    const [sequence, bytes, qos] = [reader.count(), reader.count(), readLevel(reader)];
    const expiresAtMs = readOptional(reader) ?? Infinity;
    const message = known.get(sequence) ?? { sequence, bytes, qos, expiresAtMs, holders: 0 };
    if (message.holders++ === 0) known.set(sequence, message);
    return message;
  };
}
