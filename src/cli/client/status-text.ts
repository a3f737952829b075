import type { ClusterStatus } from "../../monitor/cluster-status.js";
import { escapeControls } from "../output/log.js";

const CONCERNS_SHOWN_MAX = 20;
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
  const sections = [[headline(report)], concernLines(report), serverLines(report), notes(report)];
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
    ({ severity, about, detail }) => `${severity.toUpperCase().padEnd(8)}  ${about}: ${detail}`,
  );
  return more > 0 ? [...lines, `And ${more} more; --json lists up to 100 from each server.`] : lines;
}

function serverLines({ servers, missing_servers }: ClusterStatus): string[] {
  const rows = servers.map((server) => [
    shortName(server.name) + (server.catalog_leader === server.name ? "*" : ""),
    server.version,
    server.uptime,
    ...[server.connections, server.streams, server.consumers, server.messages].map(formatCount),
    formatBytes(server.bytes),
    formatCount(server.pending),
    server.disk_free_bytes === undefined ? "-" : formatBytes(server.disk_free_bytes),
  ]);
  const table = [HEADINGS, ...rows, ...missing_servers.map((name) => [name, ...HEADINGS.slice(1).fill("-")])];
  const widths = HEADINGS.map((_, column) => Math.max(...table.map((row) => row[column]!.length)));
  const pad = (cell: string, column: number): string =>
    column === 0 ? cell.padEnd(widths[column]!) : cell.padStart(widths[column]!);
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
function shortName(name: string): string {
  return /^N[A-Z2-7]{55}$/.test(name) ? `${name.slice(0, 8)}…` : name;
}

function formatCount(count: number): string {
  return count.toLocaleString("en-US");
}

function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return `${power === 0 ? bytes : (bytes / 1024 ** power).toFixed(1)} ${BYTE_UNITS[power]}`;
}
