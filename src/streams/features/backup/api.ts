// The requests that begin a backup and a restore.
import { z } from "zod";
import { CATALOG_GROUP } from "../../../node/definition.js";
import { isPublishSubject } from "../../../subject/syntax.js";
import { Refusal } from "../../../support/refusal.js";
import { msToNanoseconds } from "../../../support/time.js";
import { type ApiAnswer, type ApiContext, type ApiRequest, findStream } from "../../api/context.js";
import { BAD_REQUEST, NOT_LEADER } from "../../api/errors.js";
import { count, flag, isEmptyRequest, opaque, parseRequest, text } from "../../api/json.js";
import { askLeader, type LeaderCall, withCurrentStream } from "../../api/leader-calls.js";
import { streamConfigRequest } from "../../api/requests.js";
import { withSeal } from "../../api/stream-config.js";
import { checkedConfig } from "../../api/streams.js";
import { streamView } from "../../api/views.js";
import type { Stream } from "../../leader/stream.js";
import { Backup, type BackupOptions } from "./backup.js";
import { DISCARD_STREAM, Restore, restoreFailure, REVEAL_STREAM, STAGE_STREAM } from "./restore.js";

const KIB = 1024;
const CHUNK_BYTES = { least: KIB, usual: 128 * KIB, most: 1024 * KIB };
const WINDOW_BYTES = { least: KIB, usual: 8192 * KIB, most: 32_768 * KIB };
const STAGING_WAIT_MS = 8000;
const STAGING_POLL_MS = 5;
const BUSY = "this server has too many backups and restores under way";

const snapshotRequest = z.strictObject({
  deliver_subject: text,
  no_consumers: flag,
  chunk_size: count,
  window_size: count,
  /** Every block is checked as it is read, asked for or not. */
  jsck: flag,
});
const restoreRequest = z.strictObject({ config: streamConfigRequest, state: opaque });

export function snapshotStream(context: ApiContext, request: ApiRequest): ApiAnswer {
  if (isEmptyRequest(request.payload)) return BAD_REQUEST;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  const query = parseRequest(snapshotRequest, request.payload);
  if (query instanceof Refusal) return query;
  const target = query.deliver_subject;
  if (!isPublishSubject(target)) return new Refusal(400, 10015, "deliver subject not valid");
  const chunkBytes = within(CHUNK_BYTES, query.chunk_size);
  const windowChunks = Math.ceil(within(WINDOW_BYTES, query.window_size) / chunkBytes);
  const options = {
    requester: request.requester,
    target,
    withConsumers: !query.no_consumers,
    chunkBytes,
    windowChunks,
  };
  return withCurrentStream(context, request.stream, (current) => beginBackup(context, current, options));
}

function beginBackup(context: ApiContext, stream: Stream, options: BackupOptions): object | Refusal {
  const { advisories, account, platform } = context;
  const { transfers } = context.features;
  if (transfers.full) return new Refusal(500, 10064, `snapshot failed: ${BUSY}`);
  const backup = new Backup(context, stream, options);
  const { config, state } = streamView(context, stream);
  const { name } = stream.config;
  const started = msToNanoseconds(platform.clock.nowMs());
  advisories.snapshotCreated(name, account, state);
  transfers.spawn(
    backup.run().then((isWhole) => isWhole && advisories.snapshotCompleted(name, account, started)),
  );
  return { config, state };
}

export async function restoreStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  if (isEmptyRequest(request.payload)) return BAD_REQUEST;
  const query = parseRequest(restoreRequest, request.payload);
  if (query instanceof Refusal) return query;
  const config = checkedConfig(context, request, {
    ...query.config,
    name: query.config.name || request.stream,
  });
  if (config instanceof Refusal) return config;
  const staged = await askLeader(context, CATALOG_GROUP, STAGE_STREAM, withSeal(config));
  if (staged instanceof Refusal) return staged;
  const subject = await askLeader(context, staged.id, BEGIN_RESTORE, staged.id);
  if (!(subject instanceof Refusal)) return { deliver_subject: subject };
  await askLeader(context, CATALOG_GROUP, DISCARD_STREAM, staged.id);
  return subject;
}

/** Gives the subject that takes the chunks. */
const BEGIN_RESTORE: LeaderCall<number, string> = {
  name: "beginRestore",
  effect: "change",
  async run(context, id) {
    const { directory } = context;
    const { transfers } = context.features;
    // A standalone server is asked at once, while it may still be making the stream's group.
    for (let waitedMs = 0; !directory.cluster && waitedMs < STAGING_WAIT_MS; waitedMs += STAGING_POLL_MS)
      if (directory.staged.has(id) || !(await transfers.sleep(STAGING_POLL_MS))) break;
    const stream = directory.staged.get(id);
    if (stream === undefined || stream.stopped) return NOT_LEADER;
    return transfers.full ? restoreFailure(BUSY) : new Restore(context, stream).subject;
  },
};

export const RESTORE_CALLS = [STAGE_STREAM, BEGIN_RESTORE, REVEAL_STREAM, DISCARD_STREAM];

function within({ least, usual, most }: typeof CHUNK_BYTES, asked: number): number {
  return asked <= 0 ? usual : Math.max(least, Math.min(most, asked));
}
