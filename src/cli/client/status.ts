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
import { describeError } from "../../support/errors.js";
import { UsageError } from "../arguments/flags.js";
import { connectionCommand, type ConnectionFlags, withConnection } from "./connection.js";
import { renderStatus } from "./status-text.js";

const SUBJECT = "$SYS.REQ.SERVER.PING.STATUSZ";
const WAIT_SECONDS_DEFAULT = "5";
const WAIT_SECONDS_MAX = 3600;
const EXIT_CODES: Record<ClusterStatus["status"], number> = { ok: 0, warning: 3, critical: 4 };

const reply = z.object({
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
  try {
    for await (const message of await connection.requestMany(SUBJECT, "", {
      strategy: "timer",
      maxWait: waitMs,
    })) {
      const { data, error } = reply.parse(message.json());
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
