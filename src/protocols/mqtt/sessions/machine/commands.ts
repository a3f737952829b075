// What a leader puts in the log: runs of a node's requests, and a few rare commands of its own.
import type { CommandBatch } from "../../../../replica/command-batch.js";
import { ByteReader, type ByteWriter } from "../../../../support/bytes.js";
import { decodeJson, encodeJson } from "../../../../support/stored-json.js";
import type { SessionLimits } from "../sessions.js";
import type { StreamLimits } from "./rows.js";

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
  /** From format 2. Ends those of the sessions that have been absent since that time, to make room. */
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

export function* commandsOf(batch: CommandBatch): Generator<Command> {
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
