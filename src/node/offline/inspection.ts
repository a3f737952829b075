// Says what is damaged in a stopped store, by recovering it as a start does and then reading every file as a scrub
// does. It writes as a start would, so its disk has to be one that only pretends to.
import { join } from "node:path";
import { silentLogger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import { isWhole, recoveredLog } from "../../replica/recovered-log.js";
import type { AppendFileKind } from "../../store/append-file.js";
import { filesNamedBy, isSound } from "../../store/checkpoint-files.js";
import { StoreInUseError, StoreLostError, StoreRefusedError } from "../../store/errors.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import { lostFrom } from "../../store/segments/load-segment.js";
import { Store } from "../../store/store.js";
import type { Range } from "../../support/ranges.js";
import { CatalogHost } from "../catalog/catalog.js";
import { NodeCore } from "../core.js";
import { hostsOf } from "../definition.js";
import type { GroupKind } from "../kind.js";
import { NodeRecords, STANDALONE } from "../node-records.js";
import { type HostedGroup, Hosting } from "../replicas/hosting.js";

/** From best to worst: no damage; damage that costs nothing, or that other replicas mend; a bug; loss; no start. */
const VERDICTS = ["sound", "repairable", "quarantined", "loss", "refused"] as const;
export type Verdict = (typeof VERDICTS)[number];

export interface Finding {
  readonly verdict: Verdict;
  /** What it belongs to, unless that is the whole store. */
  readonly owner?: string;
  readonly file?: string;
  readonly problem: string;
  readonly outcome: string;
  /** Inclusive ranges of sequences that this copy no longer has, as of the last checkpoint. */
  readonly lost?: readonly Range[];
}

export interface Inspected<Summary> {
  readonly verdict: Verdict;
  /** The store's name in its cluster; undefined for a standalone server's. */
  readonly member: string | undefined;
  readonly cleanStop: boolean;
  readonly checkedBytes: number;
  /** As a start would find them. */
  readonly groups: readonly Summary[];
  readonly findings: readonly Finding[];
  /** The warnings and errors that a start would log while it recovers. */
  readonly log: readonly string[];
}

export interface InspectionSetup<Summary> {
  readonly platform: Platform;
  readonly storeDir: string;
  readonly kinds: readonly GroupKind[];
  /** Is given each replica once it is recovered. */
  readonly summarize: (hosted: HostedGroup) => Summary[];
  readonly onProgress: (checkedBytes: number, totalBytes: number) => void;
}

const FROM_OTHERS = "The replica is repaired from another, so nothing is lost while one of those is sound";

/** Throws `StoreInUseError` if a server has the store. */
export async function inspectStore<Summary>(setup: InspectionSetup<Summary>): Promise<Inspected<Summary>> {
  const log: string[] = [];
  const note = (line: string): void => void log.push(line);
  const logger = { ...silentLogger, warn: note, error: note };
  const failures: unknown[] = [];
  const halt = (error: unknown): void => void failures.push(error);
  let core: NodeCore | undefined;
  try {
    const { platform, storeDir: folder, kinds } = setup;
    const { store, recovery } = await Store.open({ platform, logger, folder, tuning: undefined, halt });
    core = new NodeCore({ self: new NodeRecords(store).get("owner")?.name ?? STANDALONE, store, kinds });
    const report = await inspect(setup, core, recovery, log);
    if (failures.length > 0) throw failures[0];
    return report;
  } catch (error) {
    if (!(error instanceof StoreRefusedError) || error instanceof StoreInUseError) throw error;
    const outcome =
      error instanceof StoreLostError
        ? "A standalone server refuses to start. A member of a cluster sets the files aside and joins as if it were new"
        : "The server refuses to start";
    const findings = [{ verdict: "refused", problem: error.message, outcome } as const];
    return {
      verdict: "refused",
      member: undefined,
      cleanStop: false,
      checkedBytes: 0,
      groups: [],
      findings,
      log,
    };
  } finally {
    core?.stop();
    await core?.close();
  }
}

async function inspect<Summary>(
  setup: InspectionSetup<Summary>,
  core: NodeCore,
  recovery: JournalRecovery,
  log: readonly string[],
): Promise<Inspected<Summary>> {
  const { self, store } = core;
  const findings: Finding[] = [];
  // So far only the superblock and the checkpoints have had a say.
  for (const [at, problem] of log.entries()) {
    if (at === 0 && store.superblock.hasLostSaves)
      findings.push({ verdict: "loss", problem, outcome: "A start goes on from the change before it" });
    else findings.push({ verdict: "repairable", problem, outcome: "A start rewrites the file" });
  }
  for (const file of recovery.damagedFiles) {
    const outcome = "A start replaces the journal's files, and moves this one to damaged/";
    const path = store.journal.files.pathOf(file);
    findings.push({ verdict: "repairable", file: path, problem: "It is damaged or missing", outcome });
  }
  const catalog = new CatalogHost(core);
  const hosting = new Hosting(core, catalog);
  await catalog.load(recovery);
  await hosting.load(recovery);
  // A start deletes what is unfinished, damaged or not.
  const hosted = [...hosting.groups.values()].filter(
    ({ definition }) => core.kinds.of(definition).isUnfinished?.(definition.spec) !== true,
  );
  const files = hosted.flatMap(({ definition: { id } }) =>
    filesNamedBy(id, store.checkpoints.fileRecords(id)),
  );
  const totalBytes = files.reduce((sum, { length }) => sum + length, 0);
  let checkedBytes = 0;
  const onChecked = (bytes: number): void => setup.onProgress((checkedBytes += bytes), totalBytes);
  for (const each of hosted) findings.push(...(await findingsOf(each, core, recovery, onChecked)));
  return {
    verdict: VERDICTS.findLast((verdict) => findings.some((each) => each.verdict === verdict)) ?? "sound",
    member: self === STANDALONE ? undefined : self,
    cleanStop: store.journal.files.record.empty,
    checkedBytes,
    groups: hosted.flatMap(setup.summarize),
    findings,
    log,
  };
}

async function findingsOf(
  { definition, slot }: HostedGroup,
  core: NodeCore,
  recovery: JournalRecovery,
  onChecked: (bytes: number) => void,
): Promise<Finding[]> {
  const { context } = core.store;
  const findings: Finding[] = [];
  const { store, quarantineCause } = slot.current.group;
  const owner = core.kinds.titleOf(definition);
  const alone = hostsOf(definition).length === 1;
  if (quarantineCause !== undefined) {
    findings.push({
      verdict: "quarantined",
      owner,
      problem: `A fault in Holdfast stops it as it is loaded: ${quarantineCause}`,
      outcome: "A start quarantines it, keeps its files and log for a later release, and serves the rest",
    });
  }
  if (!isWhole(await recoveredLog(recovery, store))) {
    findings.push({
      verdict: alone ? "loss" : "repairable",
      owner,
      problem:
        "Some of its changes since the last checkpoint may have been in the damaged part of the journal",
      outcome: alone ? "A start keeps what it can, and reports what is lost" : FROM_OTHERS,
    });
  }
  const noticed = store.files?.damagedNames() ?? [];
  for (const file of filesNamedBy(definition.id, store.fileRecords)) {
    const checks = await isSound(context, file);
    onChecked(file.length);
    if (checks) continue;
    const lost = file.kind === "segment" ? await lostFrom(context, definition.id, file) : [];
    findings.push({
      verdict: alone && lost.length > 0 ? "loss" : "repairable",
      owner,
      file: join(context.layout.streams, file.name),
      problem: "It is damaged or missing",
      outcome: alone ? outcomeAlone(file.kind, lost, noticed.includes(file.name)) : FROM_OTHERS,
      lost,
    });
  }
  return findings;
}

function outcomeAlone(kind: AppendFileKind, lost: readonly Range[], isFoundAtStart: boolean): string {
  if (kind === "ids") return "No message is lost, but a repeat of a recent one may be stored again";
  if (lost.length === 0) return "No message is lost";
  return isFoundAtStart
    ? "A start reports those messages lost, keeps the rest, and moves the file to damaged/"
    : "A start does not notice. Those messages are reported lost when they are first read, and the rest are kept";
}
