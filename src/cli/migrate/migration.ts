// A run over all of an account's streams. Every one is held before any is filled, and filled before any is let go,
// so that no mirror or source at the target takes messages from a stream that is half there.
import { describeError } from "../../support/errors.js";
import { STREAM_NOT_FOUND_CODE, unless } from "../client/connection.js";
import { Divergence } from "./compare.js";
import { blankReport, type MoveContext, StreamMove, type StreamReport } from "./stream-move.js";

const STREAMS_AT_ONCE = 4;
const PROBE_MS = 3000;

export interface Plan {
  /** None stands for all. */
  readonly streams: readonly string[];
  readonly replace: readonly string[];
  readonly hold: boolean;
  readonly prune: boolean;
  /** Hears once how many messages are to be copied and compared. */
  readonly onWorkload: (count: number) => void;
}

export interface MigrationReport {
  readonly streams: readonly StreamReport[];
  /** Streams that an earlier run made, and that the source does not have. */
  readonly orphans: readonly { readonly name: string; readonly deleted: boolean }[];
}

export async function runMigration(context: MoveContext, plan: Plan): Promise<MigrationReport> {
  const { source } = context;
  await checkTarget(context);
  const all = await source.names();
  const names = plan.streams.length > 0 ? [...new Set(plan.streams)] : all;
  const unknown = [...names, ...plan.replace].find((name) => !all.includes(name));
  if (unknown !== undefined) throw new Error(`the source has no stream ${unknown}`);
  const orphans = plan.streams.length > 0 ? [] : await findOrphans(context, all, plan.prune);

  const streams = names.map(blankReport);
  const moves: StreamMove[] = [];
  await each(
    context,
    streams.map((report) => ({ report })),
    async ({ report }) => {
      moves.push(new StreamMove(context, await source.streamInfo(report.name), report));
    },
  );
  const waves = originsFirst(moves);
  for (const wave of waves)
    await each(context, wave, (move) => move.hold(plan.replace.includes(move.report.name)));
  plan.onWorkload(moves.reduce((sum, { workload }) => sum + workload, 0));
  for (const wave of waves) await each(context, wave, (move) => move.fill());
  if (!plan.hold) for (const wave of waves) await each(context, wave, (move) => move.release());
  for (const move of moves) if (move.report.error !== undefined) await move.giveUp();
  return { streams, orphans };
}

/** Before anything is created there: the two addresses may have been given the wrong way round. */
async function checkTarget({ target }: MoveContext): Promise<void> {
  // nats-server leaves a request that it does not know unanswered. Any answer will do, an error too.
  await target.connection
    .request("$JS.API.STREAM.IMPORT.any", "", { timeout: PROBE_MS })
    .catch((cause: unknown) => {
      throw new Error(
        `the target takes no import (${describeError(cause)}); is it Holdfast, with JetStream on?`,
        { cause },
      );
    });
}

async function findOrphans(
  { target }: MoveContext,
  sourceNames: readonly string[],
  prune: boolean,
): Promise<MigrationReport["orphans"]> {
  const known = new Set(sourceNames);
  const orphans = [];
  for (const name of (await target.names()).filter((each) => !known.has(each))) {
    const status = await target.import(name, { step: "status" }).catch(unless(STREAM_NOT_FOUND_CODE));
    if (!status?.migrated || status.written) continue;
    if (prune) await target.request(`STREAM.DELETE.${name}`).catch(unless(STREAM_NOT_FOUND_CODE));
    orphans.push({ name, deleted: prune });
  }
  return orphans;
}

/** Copied after its origins, a stream is not behind their copies, and so has nothing to take when it is let go. */
function originsFirst(moves: readonly StreamMove[]): StreamMove[][] {
  const waves: StreamMove[][] = [];
  for (let rest = moves; rest.length > 0;) {
    const waiting = new Set(rest.map(({ report }) => report.name));
    const isReady = ({ original: { config } }: StreamMove): boolean =>
      [config.mirror, ...(config.sources ?? [])].every((origin) => !origin || !waiting.has(origin.name));
    // Filters let streams source one another.
    const wave = rest.some(isReady) ? rest.filter(isReady) : [...rest];
    waves.push(wave);
    rest = wave.length === rest.length ? [] : rest.filter((move) => !isReady(move));
  }
  return waves;
}

/** A stream that fails is passed over from then on, and the others go on. A lost connection ends the run. */
async function each<Item extends { readonly report: StreamReport }>(
  { source, target }: MoveContext,
  items: readonly Item[],
  step: (item: Item) => Promise<void>,
): Promise<void> {
  const queue = items.filter(({ report }) => report.error === undefined).values();
  const work = async (): Promise<void> => {
    for (const item of queue) {
      await step(item).catch((cause: unknown) => {
        const lost = [source, target].find(({ connection }) => connection.isClosed());
        if (lost)
          throw new Error(`lost the connection to the ${lost.role}; run again to go on from here`, { cause });
        const advice =
          cause instanceof Divergence
            ? `; --replace ${item.report.name} deletes the target's and copies afresh`
            : "";
        item.report.error = describeError(cause) + advice;
      });
    }
  };
  await Promise.all(Array.from({ length: STREAMS_AT_ONCE }, work));
}
