// Says what is damaged in a stopped store, by recovering it as a start does and then reading every file as a scrub
// does. It writes as a start would, so its disk has to be one that only pretends to.
import { join } from "node:path";
import { GroupStore } from "../../replica/group-store.js";
import { isWhole, recoveredLog } from "../../replica/recovered-log.js";
import { silentLogger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import { filesNamedBy, readPart, wholeFrames } from "../../store/checkpoint-files.js";
import { StoreLostError, StoreInUseError, StoreRefusedError } from "../../store/errors.js";
import type { JournalRecovery } from "../../store/journal/recovery.js";
import { lostFrom } from "../../store/segments/lost-messages.js";
import { Store } from "../../store/store.js";
import { StreamReplica } from "../../streams/replica.js";
import type { Range } from "../../support/ranges.js";
import { Catalog } from "../catalog/catalog.js";
import { NodeCore } from "../core.js";
import { hostsOf, titleOf } from "../definition.js";
import { CATALOG_GROUP } from "../directory.js";
import { NodeRecords, STANDALONE } from "../node-records.js";
import { type HostedStream, Hosting } from "../replicas/hosting.js";
import type { MakeReplica } from "../session-groups.js";

/** From best to worst: no damage; damage that costs nothing, or that other replicas mend; loss; no start. */
const VERDICTS = ["sound", "repairable", "loss", "refused"] as const;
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

export interface StoreReport {
  readonly verdict: Verdict;
  /** The store's name in its cluster; undefined for a standalone server's. */
  readonly member: string | undefined;
  readonly cleanStop: boolean;
  readonly checkedBytes: number;
  /** As a start would find them. A replica that waits for repair has no figures. */
  readonly streams: readonly {
    readonly account: string;
    readonly name: string;
    readonly state:
      { readonly messages: number; readonly lastSequence: number; readonly consumers: number } | undefined;
  }[];
  readonly findings: readonly Finding[];
  /** The warnings and errors that a start would log while it recovers. */
  readonly log: readonly string[];
}

export interface InspectionSetup {
  readonly platform: Platform;
  readonly storeDir: string;
  readonly makeSessionsReplica: MakeReplica;
  readonly onProgress: (checkedBytes: number, totalBytes: number) => void;
}

const ignore = (): void => {};
const NO_EVENTS = {
  onChanged: ignore,
  onStarted: ignore,
  onUnsound: ignore,
  onErasure: ignore,
  onRemoved: ignore,
};
const FROM_OTHERS = "The replica is repaired from another, so nothing is lost while one of those is sound";

/** Throws `StoreInUseError` if a server has the store. */
export async function inspectStore(setup: InspectionSetup): Promise<StoreReport> {
  const log: string[] = [];
  const note = (line: string): void => void log.push(line);
  const logger = { ...silentLogger, warn: note, error: note };
  const failures: unknown[] = [];
  const halt = (error: unknown): void => void failures.push(error);
  let inspection: Inspection | undefined;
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
      streams: [],
      findings,
      log,
    };
  } finally {
    await inspection?.close();
  }
}

class Inspection {
  readonly #core: NodeCore;
  readonly #records: NodeRecords;
  readonly #findings: Finding[] = [];
  #catalog: Catalog | undefined;
  #checkedBytes = 0;
  #totalBytes = 0;

  constructor(
    private readonly setup: InspectionSetup,
    private readonly store: Store,
    private readonly recovery: JournalRecovery,
    private readonly log: readonly string[],
  ) {
    this.#records = new NodeRecords(store);
    this.#core = new NodeCore(this.#records.get("owner")?.name ?? STANDALONE, store);
  }

  async run(): Promise<StoreReport> {
    const { store, recovery, log } = this;
    const { self } = this.#core;
    const findings = this.#findings;
    // So far only the superblock and the checkpoints have had a say.
    for (const problem of log)
      findings.push({ verdict: "repairable", problem, outcome: "A start rewrites the file" });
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
      streams: hosted.flatMap(summaryOf),
      findings,
      log,
    };
  }

  async close(): Promise<void> {
    this.#core.stop();
    await this.#catalog?.close();
    for (const { current } of this.#core.slots.values()) await current.close();
    await this.store.close();
  }

  async #recover(): Promise<HostedStream[]> {
    const core = this.#core;
    if (new GroupStore(this.store, CATALOG_GROUP, false).exists) {
      this.#catalog = new Catalog(core.groupSetup(CATALOG_GROUP, false), ignore);
      await this.#catalog.recover(this.recovery, core.self);
    }
    const usage = { memory: { bytes: 0, bytesMax: Infinity }, file: { bytes: 0, bytesMax: Infinity } };
    const make: MakeReplica = (setup, definition) =>
      definition.kind === "sessions"
        ? this.setup.makeSessionsReplica(setup, definition)
        : new StreamReplica(setup, definition);
    const hosting = new Hosting(core, this.#records, usage, () => this.#catalog, make, NO_EVENTS);
    await hosting.load(this.recovery);
    // What a restore left unfinished is deleted, damaged or not.
    return [...hosting.streams.values()].filter(({ definition }) => !definition.staged);
  }

  async #check({ definition, slot }: HostedStream): Promise<void> {
    const { context } = this.store;
    const { store } = slot.current.group;
    const owner = titleOf(definition);
    const alone = hostsOf(definition).length === 1;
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
      const isSound = wholeFrames(file, await readPart(context, file, 0, file.length)) !== undefined;
      this.setup.onProgress((this.#checkedBytes += file.length), this.#totalBytes);
      if (isSound) continue;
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

function summaryOf({
  definition: { account, config },
  slot: { current },
}: HostedStream): StoreReport["streams"] {
  if (!(current instanceof StreamReplica)) return [];
  const { messages, lastSequence } = current.state();
  const state = current.group.sound
    ? { messages, lastSequence, consumers: current.consumerNames.length }
    : undefined;
  return [{ account, name: config.name, state }];
}
