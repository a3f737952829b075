// What a leader puts in the log: runs of a node's requests, and a few rare commands of its own.
import type { CommandBatch } from "../../../../replica/command-batch.js";
import type { TransformConfig } from "../../../../streams/features/transforms/config.js";
import { ByteReader, ByteWriter, readChoice, unshared } from "../../../../support/bytes.js";
import { decodeJson, encodeJson } from "../../../../support/stored-json.js";
import type { ConnectRequest, Qos, SessionLimits, SubscribeRequest } from "../sessions.js";

/** A node's gateway asks to begin, or to carry on with a new leader or link. */
export interface Greeting {
  /** Chosen at random. It stands for one unbroken run of requests. */
  readonly token: number;
  /** No leader has welcomed this token yet. */
  readonly isNew: boolean;
  /** The last request whose answer the gateway has. */
  readonly answered: number;
  readonly limits: SessionLimits;
}

export interface Run {
  readonly token: number;
  /** The number of the first request. A gateway counts its requests from 1. */
  readonly first: number;
  readonly answered: number;
  readonly requests: Buffer;
}

/** The largest message that a stream can ever take. Both are 0 if it can take none. */
export interface StreamLimits {
  /** Of headers and payload. */
  readonly messageBytesMax: number;
  /** Of subject, headers and payload. */
  readonly storedBytesMax: number;
  /** It changes the subject, and so what a message takes of `storedBytesMax`. */
  readonly transform?: TransformConfig | undefined;
}

export type Command =
  | { readonly kind: "run"; readonly node: string; readonly run: Run; readonly diskIsFull: boolean }
  | { readonly kind: "greet"; readonly node: string; readonly greeting: Greeting }
  /** The node's connections have all ended, or are given up on. */
  | { readonly kind: "dismiss"; readonly node: string; readonly token: number }
  /** The user may no longer send the will that its absent device left. */
  | { readonly kind: "withdrawWill"; readonly clientId: string; readonly user: string }
  /** Brings only the time; and from format 2 how far the wall clock is ahead of it, if that has changed. */
  | { readonly kind: "tick"; readonly clockOffsetMs?: number }
  | { readonly kind: "configure"; readonly version: number }
  /** With no subjects, the stream is gone. */
  | {
      readonly kind: "capture";
      readonly stream: number;
      readonly subjects: readonly string[] | undefined;
      /** From format 2. */
      readonly limits?: StreamLimits | undefined;
    }
  /** The stream has dealt with its outbox through this message. */
  | { readonly kind: "carried"; readonly stream: number; readonly through: number }
  | { readonly kind: "lose"; readonly first: number; readonly last: number }
  | LeadCommand
  /** From format 2. What the group may take of the leader's memory has changed. */
  | { readonly kind: "limitMemory"; readonly memoryBytesMax: number }
  /** From format 2. The node has been out of touch this long, which ends the connections whose keep-alive is shorter. */
  | { readonly kind: "silence"; readonly node: string; readonly token: number; readonly silentMs: number }
  /** From format 2. Ends those of the sessions that have been absent since that time, to free space. */
  | {
      readonly kind: "evict";
      readonly clientIds: readonly string[];
      readonly leftByMs: number;
      /** Connected ones that end too, each with its `finishedCount`, unless that has changed. */
      readonly stalled?: readonly (readonly [clientId: string, finishedCount: number])[];
      /** What is short, for the log. */
      readonly shortage: string;
    };

export type Evict = Extract<Command, { kind: "evict" }>;

/** Each leader's first command, from format 2. The first of them switches the machine to that format's rules. */
export interface LeadCommand {
  readonly kind: "lead";
  readonly incarnation: number;
  /** What the group may take of this leader's memory. */
  readonly memoryBytesMax: number;
  readonly releasesPerEntry: number;
}

const RUN = 0;
const JSON_COMMAND = 1;

export function writeCommand(writer: ByteWriter, command: Command): void {
  if (command.kind !== "run") writer.byte(JSON_COMMAND).bytes(encodeJson(command));
  else writeRun(writer.byte(RUN).text(command.node).byte(Number(command.diskIsFull)), command.run);
}

export function* sessionCommandsOf(batch: CommandBatch): Generator<Command> {
  for (const reader = new ByteReader(batch.commands); !reader.done;) {
    const tag = reader.byte();
    if (tag === JSON_COMMAND) yield decodeJson<Command>(reader.bytes());
    else if (tag !== RUN) throw new Error(`the command ${tag} is not one that this release knows`);
    else yield { kind: "run", node: reader.text(), diskIsFull: reader.byte() === 1, run: readRun(reader) };
  }
}

export function writeRun(writer: ByteWriter, { token, first, answered, requests }: Run): void {
  writer.count(token).count(first).count(answered).bytes(requests);
}

export function readRun(reader: ByteReader): Run {
  return { token: reader.count(), first: reader.count(), answered: reader.count(), requests: reader.bytes() };
}

// What connections ask of their sessions. A request has the same bytes on a link as in the log.

/** A publish or a will. */
export interface PublishRecord {
  readonly qos: Qos;
  readonly retain: boolean;
  readonly expirySeconds: number | undefined;
  /** As it lies in a segment: its topic's key, its properties as NATS headers, and its payload. */
  readonly message: Buffer;
}

export interface WillRecord extends PublishRecord {
  readonly delaySeconds: number;
  readonly user: string;
}

export interface Connect extends Omit<ConnectRequest, "will" | "silenceMsMax"> {
  readonly kind: "connect";
  readonly will: WillRecord | undefined;
}

export interface Publish {
  readonly kind: "publish";
  readonly packetId: number;
  /** Subscribers get it by the router, so it is only to be retained. */
  readonly retainOnly: boolean;
  /** Its publisher can be told of a refusal, and no NATS client would miss it. */
  readonly refusable: boolean;
  readonly record: PublishRecord;
}

export interface Acknowledge {
  /** `discard` ends an exchange at whatever stage. */
  readonly kind: "puback" | "pubrec" | "pubrel" | "pubcomp" | "discard";
  readonly packetId: number;
}

export type Request =
  | Connect
  | Publish
  | Acknowledge
  /** The account's limit comes with each request, since a reload may change it at any time. */
  | {
      readonly kind: "subscribe";
      readonly subscriptions: readonly SubscribeRequest[];
      readonly accountLimit?: number | undefined;
    }
  | { readonly kind: "unsubscribe"; readonly filters: readonly string[] }
  /** Stands for a publish that there is no space to store. */
  | { readonly kind: "unstored"; readonly packetId: number; readonly qos: Qos }
  | { readonly kind: "disconnect"; readonly sendWill: boolean; readonly expirySeconds: number | undefined }
  /** From format 2. It follows the `connect` of a device whose silence is not to be `SILENCE_MS_DEFAULT`. */
  | { readonly kind: "keepAlive"; readonly silenceMsMax: number }
  /** Keeps the place of a request that was withdrawn. */
  | { readonly kind: "nothing" };

/** More subscriptions than a session could hold. */
const NO_ACCOUNT_LIMIT = 2 ** 28 - 1;

/** A kind's place in this list is its number in the log. */
const KINDS = [
  "nothing",
  "connect",
  "disconnect",
  "subscribe",
  "unsubscribe",
  "publish",
  "unstored",
  "puback",
  "pubrec",
  "pubrel",
  "pubcomp",
  "discard",
  "keepAlive",
] as const;
const LEVELS = [0, 1, 2] as const;
const HEAD_BYTES = 32;

export type SessionAnswer =
  | { readonly kind: "done" }
  /** With a reason code of 0x80 or more. */
  | { readonly kind: "refused"; readonly reason: number }
  | { readonly kind: "resumed"; readonly subscriptions: readonly SubscribeRequest[] }
  /** A QoS 2 publish that was already taken. */
  | { readonly kind: "repeat" }
  /** With a reason code for each filter. */
  | { readonly kind: "itemised"; readonly reasons: readonly number[] };

export const DONE: SessionAnswer = { kind: "done" };

/** The first byte of an answer that is not a refusal, whose only byte is its reason. */
const ANSWER_TAGS = { resumed: 1, repeat: 2, itemised: 3 } as const;

/** `done` has no bytes, and is neither kept nor sent. */
export function encodeAnswer(answer: Exclude<SessionAnswer, { kind: "done" }>): Buffer {
  const writer = new ByteWriter(16).byte(
    answer.kind === "refused" ? answer.reason : ANSWER_TAGS[answer.kind],
  );
  if (answer.kind === "resumed") writeList(writer, answer.subscriptions, writeSubscription);
  if (answer.kind === "itemised") for (const reason of answer.reasons) writer.byte(reason);
  return writer.view();
}

export function decodeAnswer(bytes: Buffer | undefined): SessionAnswer {
  if (bytes === undefined) return DONE;
  const reader = new ByteReader(bytes);
  const tag = reader.byte();
  if (tag === ANSWER_TAGS.resumed)
    return { kind: "resumed", subscriptions: readList(reader, readSubscription) };
  if (tag === ANSWER_TAGS.itemised) return { kind: "itemised", reasons: [...bytes.subarray(1)] };
  return tag === ANSWER_TAGS.repeat ? { kind: "repeat" } : { kind: "refused", reason: tag };
}

export function encodeRequest(connection: number, request: Request): Buffer {
  const writer = new ByteWriter(
    HEAD_BYTES + (request.kind === "publish" ? request.record.message.length : 0),
  );
  writer.count(connection).byte(KINDS.indexOf(request.kind));
  switch (request.kind) {
    case "nothing":
      break;
    case "connect":
      writer.text(request.clientId).byte(Number(request.cleanStart)).byte(request.version);
      writeWill(writer.count(request.expirySeconds).count(request.receiveMaximum), request.will);
      break;
    case "disconnect":
      writeOptional(writer.byte(Number(request.sendWill)), request.expirySeconds);
      break;
    case "subscribe":
      writeList(writer, request.subscriptions, writeSubscription);
      writer.count(Math.min(request.accountLimit ?? Infinity, NO_ACCOUNT_LIMIT));
      break;
    case "unsubscribe":
      writeList(writer, request.filters, (_, filter) => writer.text(filter));
      break;
    case "publish":
      writer.count(request.packetId).byte(Number(request.retainOnly)).byte(Number(request.refusable));
      writeRecord(writer, request.record);
      break;
    case "unstored":
      writer.count(request.packetId).byte(request.qos);
      break;
    case "keepAlive":
      writer.count(request.silenceMsMax);
      break;
    default:
      writer.count(request.packetId);
  }
  return writer.view();
}

/** Visits each of a run of requests. A record is a view of the bytes. */
export function readRequests(
  reader: ByteReader,
  visit: (connection: number, request: Request) => void,
): void {
  while (!reader.done) visit(reader.count(), readRequest(reader));
}

function readRequest(reader: ByteReader): Request {
  const kind = readChoice(reader, KINDS, "MQTT request");
  switch (kind) {
    case "nothing":
      return { kind };
    case "connect":
      return {
        kind,
        clientId: reader.text(),
        cleanStart: readFlag(reader),
        version: reader.byte() === 5 ? 5 : 4,
        expirySeconds: reader.count(),
        receiveMaximum: reader.count(),
        will: readWill(reader),
      };
    case "disconnect":
      return { kind, sendWill: readFlag(reader), expirySeconds: readOptional(reader) };
    case "subscribe":
      return { kind, subscriptions: readList(reader, readSubscription), accountLimit: reader.count() };
    case "unsubscribe":
      return { kind, filters: readList(reader, () => reader.text()) };
    case "publish":
      return {
        kind,
        packetId: reader.count(),
        retainOnly: readFlag(reader),
        refusable: readFlag(reader),
        record: readRecord(reader),
      };
    case "unstored":
      return { kind, packetId: reader.count(), qos: readLevel(reader) };
    case "keepAlive":
      return { kind, silenceMsMax: reader.count() };
    default:
      return { kind, packetId: reader.count() };
  }
}

export function writeSubscription(writer: ByteWriter, subscription: SubscribeRequest): void {
  const { filter, qos, noLocal, retainAsPublished, retainHandling, id } = subscription;
  writer.text(filter).byte(qos).byte(Number(noLocal)).byte(Number(retainAsPublished));
  writer.byte(retainHandling).count(id);
}

export function readSubscription(reader: ByteReader): SubscribeRequest {
  return {
    filter: reader.text(),
    qos: readLevel(reader),
    noLocal: readFlag(reader),
    retainAsPublished: readFlag(reader),
    retainHandling: readLevel(reader),
    id: reader.count(),
  };
}

export function writeWill(writer: ByteWriter, will: WillRecord | undefined): void {
  writeOptional(writer, will?.delaySeconds);
  if (will !== undefined) writeRecord(writer.text(will.user), will);
}

/** It has bytes of its own, since it is kept for as long as its connection. */
export function readWill(reader: ByteReader): WillRecord | undefined {
  const delaySeconds = readOptional(reader);
  if (delaySeconds === undefined) return undefined;
  const user = reader.text();
  const record = readRecord(reader);
  const message = unshared(record.message);
  return { ...record, message, delaySeconds, user };
}

function writeRecord(writer: ByteWriter, { qos, retain, expirySeconds, message }: PublishRecord): void {
  writeOptional(writer.byte(qos).byte(Number(retain)), expirySeconds);
  writer.bytes(message);
}

function readRecord(reader: ByteReader): PublishRecord {
  return {
    qos: readLevel(reader),
    retain: readFlag(reader),
    expirySeconds: readOptional(reader),
    message: reader.bytes(),
  };
}

export function writeList<T>(
  writer: ByteWriter,
  items: readonly T[],
  write: (writer: ByteWriter, item: T) => unknown,
): void {
  writer.count(items.length);
  for (const item of items) write(writer, item);
}

export function readList<T>(reader: ByteReader, read: (reader: ByteReader) => T): T[] {
  const items: T[] = [];
  for (let left = reader.count(); left > 0; left--) items.push(read(reader));
  return items;
}

export const writeCount = (writer: ByteWriter, value: number): unknown => writer.count(value);
export const readCount = (reader: ByteReader): number => reader.count();
export const readFlag = (reader: ByteReader): boolean => reader.byte() === 1;
export const readLevel = (reader: ByteReader): 0 | 1 | 2 => readChoice(reader, LEVELS, "level");

export function writeOptional(writer: ByteWriter, value: number | undefined): void {
  writer.count(value === undefined ? 0 : value + 1);
}

export function readOptional(reader: ByteReader): number | undefined {
  const value = reader.count();
  return value === 0 ? undefined : value - 1;
}
