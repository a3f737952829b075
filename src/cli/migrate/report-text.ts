import { escapeControls } from "../output/log.js";
import type { ConsumerReport } from "./consumers.js";
import type { MigrationReport } from "./migration.js";
import type { StreamReport } from "./stream-move.js";

export function renderReport({ streams, orphans }: MigrationReport): string {
  const failed = streams.filter(({ error }) => error !== undefined).length;
  const lines = [
    ...streams.flatMap(linesOf),
    ...orphans.map(
      ({ name, deleted }) =>
        `${name}: gone from the source; ${deleted ? "deleted" : "--prune would delete it"}.`,
    ),
    `${streams.length - failed} of ${counted(streams.length, "stream")} migrated.`,
  ];
  if (streams.some(({ source_changed }) => source_changed))
    lines.push("The source is still in use. Stop its clients and run again before you cut over.");
  if (streams.some(({ held }) => held))
    lines.push("A stream that is held takes no publishes until a run without --hold succeeds.");
  return lines.map(escapeControls).join("\n");
}

function linesOf(stream: StreamReport): string[] {
  const { name, messages, last_seq, copied, removed, consumers, verified, held, error } = stream;
  const outcome =
    error === undefined
      ? `${counted(messages, "message")} through ${last_seq} (${copied} copied, ${removed} removed), ${counted(consumers.length, "consumer")}, ${verified === "messages" ? "verified" : "counted"}`
      : `FAILED: ${error}`;
  const notes = [...stream.notes, ...consumers.flatMap((consumer) => notesOf(consumer, last_seq))];
  return [`${name}${held ? " (held)" : ""}: ${outcome}.`, ...notes.map((note) => `  ${note}`)];
}

function notesOf(
  { name, was_ahead_at, repeats, stream_seq }: ConsumerReport,
  lastSequence: number,
): string[] {
  if (was_ahead_at !== undefined)
    return [
      `Consumer ${name} was at ${was_ahead_at}, ahead of its stream at ${lastSequence}. It starts again from the first message.`,
    ];
  return repeats === undefined
    ? []
    : [
        `Consumer ${name} goes on after ${stream_seq}, and so repeats about ${counted(repeats, "acknowledged message")}.`,
      ];
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
