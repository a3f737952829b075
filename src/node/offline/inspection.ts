// Says what is damaged in a stopped store, by recovering it as a start does and then reading every file as a scrub
// does. It writes as a start would, so its disk has to be one that only pretends to.
import { join } from "node:path";
import { silentLogger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import { isWhole, recoveredLog } from "../../replica/recovered-log.js";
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
  let inspection: Inspection<Summary> | undefined;
  try {
    const { platform, storeDir: folder } = setup;
    const { store, recovery } = await Store.open({ platform, logger, folder, tuning: undefined, halt });
    inspection = new Inspection(setup, store, recovery, log);
    const report = await inspection.run();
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
    await inspection?.close();
  }
}

class Inspection<Summary> {
  readonly #core: NodeCore;
  readonly #findings: Finding[] = [];
  #checkedBytes = 0;
  #totalBytes = 0;

  constructor(
    private readonly setup: InspectionSetup<Summary>,
    private readonly store: Store,
    private readonly recovery: JournalRecovery,
    private readonly log: readonly string[],
  ) {
    const self = new NodeRecords(store).get("owner")?.name ?? STANDALONE;
    this.#core = new NodeCore({ self, store, kinds: setup.kinds });
  }

  async run(): Promise<Inspected<Summary>> {
    const { store, recovery, log } = this;
    const { self } = this.#core;
    const findings = this.#findings;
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
    const hosted = await this.#recover();
    const files = hosted.flatMap(({ definition: { id } }) =>
      filesNamedBy(id, store.checkpoints.fileRecords(id)),
    );
    this.#totalBytes = files.reduce((sum, { length }) => sum + length, 0);
    for (const each of hosted) await this.#check(each);
    return {
      verdict: VERDICTS.findLast((verdict) => findings.some((each) => each.verdict === verdict)) ?? "sound",
      member: self === STANDALONE ? undefined : self,
      cleanStop: store.journal.files.record.empty,
      checkedBytes: this.#checkedBytes,
      groups: hosted.flatMap(this.setup.summarize),
      findings,
      log,
    };
  }

  async close(): Promise<void> {
    this.#core.stop();
    for (const { current } of this.#core.slots.values()) await current.close();
    await this.store.close();
  }

  async #recover(): Promise<HostedGroup[]> {
    const core = this.#core;
    const catalog = new CatalogHost(core);
    const hosting = new Hosting(core, catalog);
    await catalog.load(this.recovery);
    await hosting.load(this.recovery);
    // A start deletes what is unfinished, damaged or not.
    return [...hosting.groups.values()].filter(
      ({ definition }) => core.kinds.of(definition).isUnfinished?.(definition.spec) !== true,
    );
  }

  async #check({ definition, slot }: HostedGroup): Promise<void> {
    const { context } = this.store;
    const { store, quarantineCause } = slot.current.group;
    const owner = this.#core.kinds.titleOf(definition);
    const alone = hostsOf(definition).length === 1;
    if (quarantineCause !== undefined) {
      this.#findings.push({
        verdict: "quarantined",
        owner,
        problem: `A fault in Holdfast stops it as it is loaded: ${quarantineCause}`,
        outcome: "A start quarantines it, keeps its files and log for a later release, and serves the rest",
      });
    }
    if (!isWhole(await recoveredLog(this.recovery, store))) {
      this.#findings.push({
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
      this.setup.onProgress((this.#checkedBytes += file.length), this.#totalBytes);
      if (checks) continue;
      const lost = file.kind === "segment" ? await lostFrom(context, definition.id, file) : [];
      this.#findings.push({
        verdict: alone && lost.length > 0 ? "loss" : "repairable",
        owner,
        file: join(context.layout.streams, file.name),
        problem: "It is damaged or missing",
        outcome: alone ? outcomeAlone(file.kind, lost, noticed.includes(file.name)) : FROM_OTHERS,
        lost,
      });
    }
  }
}

function outcomeAlone(kind: "segment" | "ids", lost: readonly Range[], isFoundAtStart: boolean): string {
  if (kind === "ids") return "No message is lost, but a repeat of a recent one may be stored again";
  if (lost.length === 0) return "No message is lost";
  return isFoundAtStart
    ? "A start reports those messages lost, keeps the rest, and moves the file to damaged/"
    : "A start does not notice. Those messages are reported lost when they are first read, and the rest are kept";
}
