// `holdfast status`
import type { NatsConnection } from "@nats-io/transport-node";
import { Command } from "commander";
import { z } from "zod";
import {
  type ClusterStatus,
  combine,
  serverStatus,
  type ServerStatus,
} from "../../monitor/cluster-status.js";
import { formatUptime } from "../../monitor/format.js";
import { describeError } from "../../support/errors.js";
import { UsageError } from "../arguments/flags.js";
import { escapeControls } from "../output/log.js";
import { formatBytes } from "../output/progress.js";
import { connectionCommand, type ConnectionFlags, withConnection } from "./connection.js";

const SUBJECT = "$SYS.REQ.SERVER.PING.STATUSZ";
const WAIT_SECONDS_DEFAULT = "5";
const WAIT_SECONDS_MAX = 3600;
const EXIT_CODES: Record<ClusterStatus["status"], number> = { ok: 0, warning: 3, critical: 4 };

const reply = z.object({
  server: z.object({ id: z.string() }).optional(),
  data: serverStatus.optional(),
  error: z.object({ description: z.string() }).optional(),
});

/** Gives the exit code. */
export async function status(args: readonly string[]): Promise<number> {
  const command = connectionCommand(new Command("holdfast status"))
    .description("Shows the cluster at a glance, with what needs attention first.")
    .option("--timeout <seconds>", "how long to wait for every server's answer", WAIT_SECONDS_DEFAULT)
    .option("--json", "print a JSON object")
    .addHelpText(
      "after",
      `
A user of the system account sees every account, and any other user their own.
Exits with 0 if all is well, ${EXIT_CODES.warning} for warnings, ${EXIT_CODES.critical} if something is refused or lost, and 1 if it cannot ask.`,
    )
    .exitOverride()
    .parse(args, { from: "user" });
  const flags = command.opts<ConnectionFlags & { timeout: string; json?: true }>();
  const waitSeconds = Number(flags.timeout.replace(/s$/, ""));
  if (!(waitSeconds > 0 && waitSeconds <= WAIT_SECONDS_MAX))
    throw new UsageError(`--timeout takes seconds, up to ${WAIT_SECONDS_MAX}`);

  const report = combine(
    await withConnection(flags, (connection) => askServers(connection, waitSeconds * 1000)),
  );
  process.stdout.write(`${flags.json ? JSON.stringify(report) : renderStatus(report)}\n`);
  return EXIT_CODES[report.status];
}

/** Stops waiting once every server that another is linked to has answered. */
async function askServers(connection: NatsConnection, waitMs: number): Promise<ServerStatus[]> {
  const servers = new Map<string, ServerStatus>();
  const hint = `is this Holdfast, and may this user publish to ${SUBJECT}?`;
  // The request also crosses leaf links, and the servers beyond them are not of this cluster.
  const { cluster, server_name, server_id } = connection.info!;
  const filter = JSON.stringify({ ...(cluster ? { cluster } : { server_name }), exact_match: true });
  try {
    for await (const message of await connection.requestMany(SUBJECT, filter, {
      strategy: "timer",
      maxWait: waitMs,
    })) {
      const { server, data, error } = reply.parse(message.json());
      if (!cluster && server !== undefined && server.id !== server_id) continue;
      if (data === undefined) throw new Error(error?.description);
      servers.set(data.name, data);
      if ([...servers.values()].every(({ peers }) => peers.every((peer) => servers.has(peer)))) break;
    }
  } catch (cause) {
    throw new Error(`no status (${describeError(cause)}); ${hint}`, { cause });
  }
  if (servers.size === 0) throw new Error(`no server answered; ${hint}`);
  return [...servers.values()];
}

const CONCERNS_SHOWN_MAX = 20;
const ROWS_SHOWN_MAX = 10;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const HEADINGS = [
  "SERVER",
  "VERSION",
  "UPTIME",
  "CLIENTS",
  "STREAMS",
  "CONSUMERS",
  "MESSAGES",
  "STORED",
  "UNDELIVERED",
  "DISK FREE",
];

export function renderStatus(report: ClusterStatus): string {
  const sections = [
    [headline(report)],
    concernLines(report),
    serverLines(report),
    leafLinkLines(report),
    originLines(report),
    notes(report),
  ];
  return sections
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map(escapeControls).join("\n"))
    .join("\n\n");
}

function headline({
  cluster,
  servers,
  missing_servers,
  attention,
  attention_omitted,
}: ClusterStatus): string {
  const count = attention.length + attention_omitted;
  const verdict =
    count === 0 ? "All is well" : count === 1 ? "1 thing needs attention" : `${count} things need attention`;
  if (cluster === undefined) return `${verdict}.`;
  return `${verdict} in cluster ${cluster}, with ${servers.length} of ${servers.length + missing_servers.length} servers answering.`;
}

function concernLines({ attention, attention_omitted }: ClusterStatus): string[] {
  const shown = attention.slice(0, CONCERNS_SHOWN_MAX);
  const more = attention.length - shown.length + attention_omitted;
  const lines = shown.map(
    ({ severity, about, detail }) =>
      `${severity.toUpperCase().padEnd(8)}  ${shortenIds(`${about}: ${detail}`)}`,
  );
  return more > 0 ? [...lines, `And ${more} more; --json lists up to 100 from each server.`] : lines;
}

function serverLines({ servers, missing_servers }: ClusterStatus): string[] {
  const rows = servers.map((server) => [
    shortenIds(server.name) + (server.catalog_leader === server.name ? "*" : ""),
    server.version,
    server.uptime,
    ...[server.connections, server.streams, server.consumers, server.messages].map(formatCount),
    formatBytes(server.bytes, BYTE_UNITS),
    formatCount(server.pending),
    server.disk_free_bytes === undefined ? "-" : formatBytes(server.disk_free_bytes, BYTE_UNITS),
  ]);
  return aligned([
    HEADINGS,
    ...rows,
    ...missing_servers.map((name) => [name, ...HEADINGS.slice(1).fill("-")]),
  ]);
}

function leafLinkLines({ leaf_links, leaf_link_count }: ClusterStatus): string[] {
  const headings = ["LEAF LINK TO", "ACCOUNT", "SERVER", "UPTIME", "IN", "OUT", "PENDING"];
  const rows = leaf_links.map((link) => [
    shortenIds(link.name) + (link.is_spoke ? " (hub)" : ""),
    link.account,
    shortenIds(link.server),
    link.uptime,
    ...[link.in_msgs, link.out_msgs].map(formatCount),
    formatBytes(link.pending_bytes, BYTE_UNITS),
  ]);
  return firstRows(headings, rows, leaf_link_count);
}

function originLines({ origins, origin_count }: ClusterStatus): string[] {
  const headings = ["STREAM", "COPIES", "STATE", "LAG", "LAST HEARD"];
  const rows = origins.map(({ account, stream, origin, held_up, lag, silent_ms }) => [
    `${account} > ${stream}`,
    origin,
    held_up ? "held up" : lag > 0 ? "copying" : "caught up",
    formatCount(lag),
    silent_ms === undefined ? "never" : `${formatUptime(silent_ms)} ago`,
  ]);
  return firstRows(headings, rows, origin_count);
}

/** Both such tables begin with three columns of text. */
function firstRows(headings: string[], rows: string[][], total: number): string[] {
  if (total === 0) return [];
  const lines = aligned([headings, ...rows.slice(0, ROWS_SHOWN_MAX)], 3);
  const more = total - ROWS_SHOWN_MAX;
  return more > 0 ? [...lines, `And ${formatCount(more)} more; the dashboard lists them all.`] : lines;
}

/** The columns of text come first, and the figures after them are aligned to the right. */
function aligned(table: readonly string[][], textColumns = 1): string[] {
  const widths = table[0]!.map((_, column) => Math.max(...table.map((row) => row[column]!.length)));
  const pad = (cell: string, column: number): string =>
    column < textColumns ? cell.padEnd(widths[column]!) : cell.padStart(widths[column]!);
  return table.map((row) => row.map(pad).join("  "));
}

function notes({ cluster, account }: ClusterStatus): string[] {
  return [
    ...(cluster === undefined
      ? []
      : ["* leads the catalog. Each stream is counted on the server that leads it."]),
    ...(account === undefined
      ? []
      : [`This covers account ${account}. A user of the system account sees them all.`]),
  ];
}

/** A server without a name goes by its id, which would take half of the line. */
function shortenIds(text: string): string {
  return text.replace(/\b(N[A-Z2-7]{7})[A-Z2-7]{48}\b/g, "$1…");
}

function formatCount(count: number): string {
  return count.toLocaleString("en-US");
}
