import { drive, INBOX } from "./load.js";
import { RawClient } from "./raw-client.js";

const BUCKETS_PER_MS = 10;
const LATENCY_MS_MAX = 10_000;
const [SPACE, ZERO, S] = Buffer.from(" 0s");

class Latencies {
  count = 0;
  longestMs = 0;
  #buckets = new Uint32Array(LATENCY_MS_MAX * BUCKETS_PER_MS + 1);

  add(ms) {
    this.count++;
    this.longestMs = Math.max(this.longestMs, ms);
    this.#buckets[Math.ceil(Math.min(ms, LATENCY_MS_MAX) * BUCKETS_PER_MS)]++;
  }

  percentileMs(percent) {
    let left = (this.count * percent) / 100;
    return this.#buckets.findIndex((count) => (left -= count) <= 0) / BUCKETS_PER_MS;
  }
}

/**
 * Publishes at a fixed rate, whatever the server does, and gives the latencies of the acks. Each counts from when
 * its publish was due, so a stall is charged to every publish that it held up. `frameOf` takes a number and a reply.
 */
export async function publishPaced(port, { frameOf, perSecond, durationMs, warmUpMs = 0 }) {
  const client = await RawClient.connect(port);
  await client.subscribe(`${INBOX}.*`);
  const latencies = new Latencies();
  const total = Math.floor(((warmUpMs + durationMs) * perSecond) / 1000);
  const startedMs = performance.now();
  let [sent, answered, refusal] = [0, 0, ""];

  client.onMessage = (bytes, lineStart, _lineEnd, bodyStart, bodyEnd) => {
    answered++;
    // An ack begins {"stream", and a refusal {"error".
    if (bytes[bodyStart + 2] !== S) refusal ||= bytes.toString("utf8", bodyStart, bodyEnd);
    let number = 0;
    for (let at = lineStart + "MSG ".length + INBOX.length + 1; bytes[at] !== SPACE; at++)
      number = number * 10 + bytes[at] - ZERO;
    const dueMs = (number * 1000) / perSecond;
    if (dueMs >= warmUpMs) latencies.add(performance.now() - startedMs - dueMs);
  };
  const timer = setInterval(() => {
    const due = Math.min(total, ((performance.now() - startedMs) * perSecond) / 1000);
    let text = "";
    for (; sent < due; sent++) text += frameOf(sent, `${INBOX}.${sent}`);
    if (text) client.write(text);
  }, 1);
  await drive([client], warmUpMs + durationMs, () => answered === total || refusal).finally(() =>
    clearInterval(timer),
  );
  if (refusal) throw new Error(`A publish was refused: ${refusal}`);
  return latencies;
}
