// What the workloads that read find on their server.
import { addStream, expectStored, managing } from "./api.js";
import { fill, FILL_MS_MAX, INBOX, numbered, publishFrame, request, SMALL } from "./load.js";

export const LOG = "log";
export const LOG_LENGTH = 400_000;
export const BUCKET = "items";
export const KEY_COUNT = 10_000;
/** It shares no factor with the number of keys, so that steps of it visit them all, far from the order of storing. */
const KEY_STEP = 3571;

export async function addLog(port) {
  await addStream(port, { name: LOG, subjects: [LOG] });
  await fill(port, [LOG], { count: LOG_LENGTH });
  await managing(port, ({ streams }) => expectStored(streams, [LOG], LOG_LENGTH));
}

/** A value ends with its key, so that a reader can tell a wrong answer. */
export const valueOf = (key) => key.padStart(SMALL.length, "m");

/** Which key the get with this number asks for. */
export const keyIndexOf = (number) => (number * KEY_STEP) % KEY_COUNT;

export async function addBucket(port, keys) {
  const name = `KV_${BUCKET}`;
  await addStream(port, { name, subjects: [`$KV.${BUCKET}.>`], max_msgs_per_subject: 1, allow_direct: true });
  const frames = numbered((at) =>
    publishFrame(`$KV.${BUCKET}.${keys[at]}`, `${INBOX}.ack`, valueOf(keys[at])),
  );
  await request(port, { frames, inFlight: 1024, durationMs: FILL_MS_MAX, count: keys.length });
  await managing(port, ({ streams }) => expectStored(streams, [name], keys.length));
}
