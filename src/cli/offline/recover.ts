import { existsSync } from "node:fs";
import { silentLogger } from "../../platform/logger.js";
import { createNodePlatform } from "../../platform/node/platform.js";
import { RehearsalDisk } from "../../platform/node/rehearsal-disk.js";
import { planRecovery, recoverAsSoleMember } from "../../server/offline.js";
import type { RecoveryPlan } from "../../node/offline/recovery-plan.js";
import type { Settled } from "../arguments/command-line.js";
import { escapeControls, ServerLog } from "../output/log.js";

type PlannedStream = RecoveryPlan["groups"][number];

/** Says what recovering from this server alone would keep and lose, and does it only if `confirmed`. */
export async function recover({ options }: Settled, confirmed: boolean): Promise<void> {
  const { serverName, storeDir } = options;
  if (options.clusterPort === undefined || !options.jetstream || serverName === undefined) {
    throw new Error(
      "recover is for a server of a JetStream cluster; give it that server's config file and flags",
    );
  }
  if (!existsSync(storeDir)) throw new Error(`There is no store in ${storeDir}`);

  // Whoever runs this is at a terminal, whatever file the server logs to.
  const log = new ServerLog({ ...options, logFile: undefined });
  const setup = { platform: createNodePlatform(), logger: log, options };
  // Opening a store mends and upgrades it, and logs that it has, so the plan is made from a rehearsal.
  const platform = { ...setup.platform, disk: new RehearsalDisk() };
  const plan = await planRecovery({ platform, logger: silentLogger, options }, serverName);
  print(describePlan(plan, serverName));
  if (!confirmed) {
    return print([
      "Nothing has been changed. If a majority of the servers can still be started, start them instead:",
      "that loses nothing. Otherwise run this again with --yes, on the one server that has the most.",
    ]);
  }
  await recoverAsSoleMember(setup, serverName);
  print([
    `${serverName} is now the only member of a cluster with a new id. Next:`,
    `  1. Start ${serverName} as usual.`,
    "  2. Empty the store folder of every other server before it starts. One that keeps its data is refused.",
    "  3. Start the others. They join, and each stream's replicas are restored.",
  ]);
}

export function describePlan({ members, groups }: RecoveryPlan, self: string): string[] {
  const others = members.filter((member) => member !== self);
  const held = groups.filter(({ heldHere }) => heldHere);
  const isWhole = ({ replicas, damaged }: PlannedStream): boolean =>
    !damaged && replicas.every((replica) => replica === self);
  const reach = (stream: PlannedStream): string =>
    `${label(stream)}, through sequence ${stream.mark}` +
    (stream.damaged ? ", but damaged: what cannot be read is lost" : "");
  return [
    `Recovery makes ${self} the only member of its cluster, and gives up ${others.join(", ") || "no other server"}.`,
    "",
    ...section("Kept whole:", held.filter(isWhole).map(reach)),
    ...section(
      `Kept, but without whatever ${self} had not received, even if it was acknowledged:`,
      held.filter((stream) => !isWhole(stream)).map(reach),
    ),
    ...section(
      `Lost, with their consumers, because ${self} holds no copy:`,
      groups
        .filter(({ heldHere }) => !heldHere)
        .map((stream) => `${label(stream)}, on ${stream.replicas.join(", ")}`),
    ),
    `This is as of ${self}'s last checkpoint. If it did not stop cleanly, what it stored after that is kept too.`,
    `Streams that were created, changed or deleted without ${self} hearing of it go back to what it last knew.`,
    "Sequence numbers jump ahead, past those of lost messages. Consumers may be sent acknowledged messages again.",
    "",
  ];
}

function label({ account, name }: PlannedStream): string {
  return `${name} (account ${account})`;
}

function section(title: string, items: readonly string[]): string[] {
  return items.length === 0 ? [] : [title, ...items.map((item) => `  ${item}`), ""];
}

function print(lines: readonly string[]): void {
  process.stdout.write(lines.map((line) => `${escapeControls(line)}\n`).join(""));
}
