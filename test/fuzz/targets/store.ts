// Edits to the files of a real store, on which the real server then starts. An edit either damages a file, or
// forges a frame: changes what it says, and gives it the right checksum.
import assert from "node:assert/strict";
import { StoreRefusedError } from "../../../src/store/errors.js";
import {
  FILE_HEADER_BYTES,
  FRAME_HEADER_BYTES,
  encodeFrame,
  SALT_BYTES,
  scanFrames,
} from "../../../src/store/frames.js";
import { runToEnd } from "../../sim/run-to-end.js";
import { MESSAGES, payloadOf, sampleStore, Site, type StoreFiles } from "../sample-store.js";

export const GUIDES = [
  "storage/",
  "group/",
  "stream/",
  "cluster/catalog",
  "cluster/hosting",
  "support/bytes",
];
export const WORDS = [];

/** How (1), which file (1), where (2), how many bytes (1), and the bytes (8). */
const EDIT_BYTES = 13;
const EDITS_MAX = 4;
const [OVERWRITE, TRUNCATE, DELETE, FORGE, WAYS] = [0, 1, 2, 3, 8];
const SIMULATED_MS_MAX = 120_000;

let sample: Promise<StoreFiles> | undefined;

export async function seeds(): Promise<Buffer[]> {
  const { size } = await (sample ??= sampleStore());
  // Read as a count, these are enormous.
  const patch = [0xff, 0xff, 0xff, 0xff, 0xff, 0x7f, 0, 0];
  const edit = (how: number, file: number): Buffer => Buffer.of(how, file, 90, 0, 5, ...patch);
  return Array.from({ length: size }, (_, file) => [edit(OVERWRITE, file), edit(FORGE, file)]).flat();
}

export async function fuzz(input: Buffer): Promise<void> {
  if (input.length < EDIT_BYTES) return;
  const files = new Map(await (sample ??= sampleStore()));
  let forged = false;
  for (
    let at = 0;
    at + EDIT_BYTES <= Math.min(input.length, EDIT_BYTES * EDITS_MAX) && files.size > 0;
    at += EDIT_BYTES
  ) {
    forged ||= input[at]! % WAYS >= FORGE;
    applyEdit(files, input.subarray(at, at + EDIT_BYTES));
  }
  const site = new Site();
  for (const [path, bytes] of files) site.machine.disk.write(path, bytes);
  await runToEnd(site.world, visit(site, forged), SIMULATED_MS_MAX);
}

function applyEdit(files: Map<string, Buffer>, edit: Buffer): void {
  const [how, where] = [edit[0]! % WAYS, edit.readUInt16LE(2)];
  const path = [...files.keys()][edit[1]! % files.size]!;
  const patch = edit.subarray(5, 6 + (edit[4]! % 8));
  const bytes = Buffer.from(files.get(path)!);
  const salt = Buffer.from(bytes.subarray(FILE_HEADER_BYTES, FILE_HEADER_BYTES + SALT_BYTES));
  const frames = salt.length === SALT_BYTES && salt.some(Boolean) ? [...scanFrames(salt, bytes)] : [];
  // Most of a journal or a superblock is zeros that are never read.
  const offset = where % ((frames.at(-1)?.end ?? 0) + 2 * FRAME_HEADER_BYTES);
  if (how === DELETE) return void files.delete(path);
  if (how === TRUNCATE) return void files.set(path, bytes.subarray(0, offset));
  files.set(path, bytes);
  if (how === OVERWRITE) return void patch.copy(bytes, Math.min(offset, bytes.length));

  const frame = frames.find(({ end }) => end > offset);
  if (frame === undefined) return;
  patch.copy(frame.body, Math.max(0, offset - frame.offset - FRAME_HEADER_BYTES));
  Buffer.concat(encodeFrame(salt, [frame.body])).copy(bytes, frame.offset);
  // Or the copy that was left alone would stand in for it.
  for (const copy of [1, 2])
    files.set(path.replace(/(?<=manifest\.)\d$|\d(?=\.checkpoint$)/, `${copy}`), bytes);
}

/** Whatever the files hold, the server answers or stops with a reason. Mere damage must do no more than lose data. */
async function visit(site: Site, forged: boolean): Promise<void> {
  try {
    await site.start();
  } catch (error) {
    if (error instanceof StoreRefusedError) return;
    throw error;
  }
  let isWhole = true;
  for (const stream of ["S", "Z"]) {
    await site.api(`STREAM.INFO.${stream}`, { deleted_details: true, subjects_filter: ">" });
    for (const seq of [1, 4, 7, 10, MESSAGES]) {
      const data = (await site.api(`STREAM.MSG.GET.${stream}`, { seq }))?.message?.data;
      if (data === undefined) isWhole = false;
      else if (!forged) assert.equal(atob(data), payloadOf(seq), "damage changed a message");
    }
    const stored = await site.publish(stream, MESSAGES + 1);
    if (!forged && stored?.seq) assert(stored.seq > MESSAGES, "damage made a sequence be used again");
  }
  await site.pull();
  await site.server?.close().catch((error: unknown) => assert(forged, String(error)));
  if (forged) return;
  assert.equal(site.failure, undefined);
  assert.doesNotMatch(site.logger.errors.join(), /It is quarantined/);
  assert(isWhole || site.logger.errors.length + site.logger.warnings.length > 0, "a loss went unreported");
}
