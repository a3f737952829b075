// What a node's gateway and the leader of an account's sessions say to one another.
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { ByteReader, ByteWriter, readChoice } from "../../../support/bytes.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import {
  type Greeting,
  type Run,
  readCount,
  readFlag,
  readLevel,
  readList,
  readOptional,
  readRun,
  writeCount,
  writeList,
  writeOptional,
  writeRun,
} from "./machine/commands.js";
import type { Ending, Qos } from "./sessions.js";

export type GatewayFrame = { readonly group: number } & (
  | { readonly kind: "greeting"; readonly link: number; readonly greeting: Greeting }
  | { readonly kind: "run"; readonly run: Run }
  /** `link` is that of the greeting which the leader is answering. */
  | { readonly kind: "notices"; readonly link: number; readonly notices: Buffer }
);

export interface Answers {
  readonly kind: "answers";
  readonly through: number;
  /** By request. Any other, through `through`, has the empty answer. */
  readonly answers: ReadonlyMap<number, Buffer>;
}

export interface Release {
  readonly kind: "release";
  readonly connection: number;
  readonly ordinal: number;
  readonly packetId: number;
}

/** Of the message in the last `message` notice. */
export interface Dispatch extends Omit<Release, "kind"> {
  readonly kind: "dispatch";
  readonly qos: Qos;
  readonly retain: boolean;
  readonly duplicate: boolean;
  readonly subscriptionIds: readonly number[];
}

export interface MessageNotice {
  readonly kind: "message";
  readonly message: Pick<StoredMessage, "subject" | "bytes" | "start" | "end" | "headerBytes">;
  /** What is left of the message's expiry interval. */
  readonly expirySeconds: number | undefined;
}

export type GatewayNotice =
  | Answers
  | Release
  | Dispatch
  | MessageNotice
  /** The connections that still have their sessions. Every flight of theirs follows. */
  | { readonly kind: "welcome"; readonly connections: readonly number[] }
  /** The gateway's token is finished with. */
  | { readonly kind: "dismissed" }
  /** The connection has lost its session. Only `takenOver` is sent before format 2. */
  | { readonly kind: Ending; readonly connection: number }
  /** From format 2. What the router brings the connection must follow its flights through this ordinal, or 0 for none. */
  | { readonly kind: "backlog"; readonly connection: number; readonly through: number };

const FRAME_KINDS = ["greeting", "run", "notices"] as const;
const NOTICE_KINDS = [
  "answers",
  "release",
  "dispatch",
  "message",
  "welcome",
  "dismissed",
  "takenOver",
  "damaged",
  "backlog",
  "evicted",
] as const;

export function encodeGatewayFrame(frame: GatewayFrame): Buffer[] {
  const writer = new ByteWriter(32).count(frame.group).byte(FRAME_KINDS.indexOf(frame.kind));
  if (frame.kind === "notices") return [writer.count(frame.link).view(), frame.notices];
  if (frame.kind === "greeting") return [writer.count(frame.link).view(), encodeJson(frame.greeting)];
  writeRun(writer, frame.run);
  return [writer.view()];
}

export function decodeGatewayFrame(bytes: Buffer): GatewayFrame {
  const reader = new ByteReader(bytes);
  const group = reader.count();
  const kind = readChoice(reader, FRAME_KINDS, "frame for sessions");
  if (kind === "run") return { group, kind, run: readRun(reader) };
  const link = reader.count();
  const rest = bytes.subarray(reader.at);
  return kind === "notices"
    ? { group, kind, link, notices: rest }
    : { group, kind, link, greeting: decodeJson(rest) };
}

export function writeNotice(writer: ByteWriter, notice: GatewayNotice): void {
  writer.byte(NOTICE_KINDS.indexOf(notice.kind));
  switch (notice.kind) {
    case "answers":
      writer.count(notice.through);
      return writeList(writer, [...notice.answers], (_, [number, answer]) =>
        writer.count(number).bytes(answer),
      );
    case "release":
      return void writer.count(notice.connection).count(notice.ordinal).count(notice.packetId);
    case "dispatch":
      writer.count(notice.connection).count(notice.ordinal).count(notice.packetId);
      writer.byte(notice.qos).byte(Number(notice.retain)).byte(Number(notice.duplicate));
      return writeList(writer, notice.subscriptionIds, writeCount);
    case "message": {
      const { subject, headerBytes, bytes, start, end } = notice.message;
      writer.text(subject).count(headerBytes).bytes(bytes, start, end);
      return writeOptional(writer, notice.expirySeconds);
    }
    case "welcome":
      return writeList(writer, notice.connections, writeCount);
    case "dismissed":
      return;
    case "takenOver":
    case "damaged":
    case "evicted":
      return void writer.count(notice.connection);
    case "backlog":
      return void writer.count(notice.connection).count(notice.through);
  }
}

export function readNotice(reader: ByteReader): GatewayNotice {
  const kind = readChoice(reader, NOTICE_KINDS, "notice");
  switch (kind) {
    case "answers": {
      const through = reader.count();
      return { kind, through, answers: new Map(readList(reader, () => [reader.count(), reader.bytes()])) };
    }
    case "release":
      return { kind, connection: reader.count(), ordinal: reader.count(), packetId: reader.count() };
    case "dispatch":
      return {
        kind,
        connection: reader.count(),
        ordinal: reader.count(),
        packetId: reader.count(),
        qos: readLevel(reader),
        retain: readFlag(reader),
        duplicate: readFlag(reader),
        subscriptionIds: readList(reader, readCount),
      };
    case "message": {
      const [subject, headerBytes] = [reader.text(), reader.count()];
      const start = reader.skip(reader.count());
      const message = { subject, headerBytes, bytes: reader.buffer, start, end: reader.at };
      return { kind, message, expirySeconds: readOptional(reader) };
    }
    case "welcome":
      return { kind, connections: readList(reader, readCount) };
    case "dismissed":
      return { kind };
    case "takenOver":
    case "damaged":
    case "evicted":
      return { kind, connection: reader.count() };
    case "backlog":
      return { kind, connection: reader.count(), through: reader.count() };
  }
}
