// `holdfast check DIR`
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { createNodePlatform } from "../../platform/node/platform.js";
import { RehearsalDisk } from "../../platform/node/rehearsal-disk.js";
import { checkStore, type StoreReport } from "../../server/offline.js";
import type { Finding, Verdict } from "../../node/offline/inspection.js";
import { StoreInUseError } from "../../store/errors.js";
import { Layout, refuseForeignStore } from "../../store/layout.js";
import { describeRanges } from "../../support/ranges.js";
import { escapeControls } from "../output/log.js";
import { formatBytes, ProgressLine } from "../output/progress.js";

const RANGES_SHOWN_MAX = 20;

const VERDICTS: Record<Verdict, { readonly exitCode: number; readonly summary: string }> = {
  sound: { exitCode: 0, summary: "No damage was found." },
  repairable: { exitCode: 3, summary: "The store is damaged, but that need cost no message." },
  quarantined: { exitCode: 6, summary: "A fault in Holdfast keeps a part of the store from being served." },
  loss: { exitCode: 4, summary: "The store is damaged, and messages are or may be lost." },
  refused: { exitCode: 5, summary: "The store cannot be used as it is." },
};

const EXIT_CODES = `
Exit codes:
  0  no damage
  1  not checked: there is no store, it is in use, or it cannot be read
  2  wrong arguments
  3  damage that costs no message, or that other replicas mend
  4  damage that loses messages, or may
  5  a store that cannot be used as it is
  6  a stream that this release cannot load, and would quarantine`;

/** Gives the exit code. */
export async function check(args: readonly string[]): Promise<number> {
  const command = new Command("holdfast check")
    .description(
      "Verifies a stopped server's store without changing it, and says what a start would do about damage.",
    )
    .argument("<dir>", "the store directory")
    .option("--json", "print a JSON object")
    .addHelpText("after", EXIT_CODES)
    .exitOverride()
    .parse(args, { from: "user" });
  const storeDir = resolve(command.args[0]!);
  const report = await examine(storeDir);
  const lines = command.opts<{ json?: true }>().json
    ? [JSON.stringify({ store: storeDir, ...report })]
    : describe(storeDir, report).map(escapeControls);
  process.stdout.write(`${lines.join("\n")}\n`);
  return VERDICTS[report.verdict].exitCode;
}

async function examine(storeDir: string): Promise<StoreReport> {
  const platform = { ...createNodePlatform(), disk: new RehearsalDisk() };
  const { superblocks, journal } = new Layout(storeDir);
  if (![...superblocks, journal].some((path) => existsSync(path))) {
    await refuseForeignStore(platform.disk, storeDir);
    const inner = join(storeDir, "holdfast");
    throw new Error(
      `There is no store in ${storeDir}${existsSync(new Layout(inner).journal) ? `; try ${inner}` : ""}`,
    );
  }
  const progress = new ProgressLine("Checking");
  try {
    return await checkStore({
      platform,
      storeDir,
      onProgress: (done, total) => progress.update(done, total),
    });
  } catch (cause) {
    if (!(cause instanceof StoreInUseError)) throw cause;
    throw new Error(`${storeDir} is in use by a server. Stop it, or check a snapshot of the volume`, {
      cause,
    });
  } finally {
    progress.end();
  }
}

function describe(storeDir: string, report: StoreReport): string[] {
  const { member, cleanStop, checkedBytes, streams, findings, log, verdict } = report;
  const whose = member === undefined ? "a standalone server" : `the cluster member '${member}'`;
  const stop = cleanStop ? "It stopped cleanly." : "It did not stop cleanly, so a start replays its journal.";
  const overview = [
    `${storeDir} belongs to ${whose}. ${stop}`,
    `Read the superblock, the checkpoints, the journal, and ${formatBytes(checkedBytes)} of streams' files.`,
    ...streams.map(({ account, name, state }) => {
      const figures =
        state &&
        `messages ${state.messages}, last sequence ${state.lastSequence}, consumers ${state.consumers}`;
      return `  ${account} > ${name}: ${figures ?? "not loaded; see below"}`;
    }),
    "",
  ];
  return [
    ...(verdict === "refused" ? [] : overview),
    ...findings.flatMap(describeFinding),
    ...(log.length === 0 ? [] : ["A start would log:", ...log.map((line) => `  ${line}`), ""]),
    `${VERDICTS[verdict].summary} Nothing was changed.`,
  ];
}

function describeFinding({ verdict, owner, file, problem, outcome, lost = [] }: Finding): string[] {
  const place = [file, owner].filter((part) => part !== undefined).join(", of ");
  const ranges = describeRanges(lost, RANGES_SHOWN_MAX);
  return [
    `${verdict === "quarantined" ? "A fault" : "Damage"} in ${place || "the store"}`,
    `  ${problem.replace(/\.$/, "")}.`,
    ...(lost.length === 0 ? [] : [`  Sequences that cannot be read: ${ranges}.`]),
    `  ${outcome}.`,
    "",
  ];
}
