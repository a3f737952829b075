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
 * With `retryMs`, what is refused or unanswered is sent again, as a client does through a change of leader.
 */
export async function publishPaced(port, { frameOf, perSecond, durationMs, warmUpMs = 0, retryMs }) {
  const client = await RawClient.connect(port);
  await client.subscribe(`${INBOX}.*`);
  const latencies = new Latencies();
  const total = Math.floor(((warmUpMs + durationMs) * perSecond) / 1000);
  const startedMs = performance.now();
  const elapsedMs = () => performance.now() - startedMs;
  const dueMs = (number) => (number * 1000) / perSecond;
  const unanswered = new Set();
  let [sent, retries, refusal] = [0, 0, ""];

  client.onMessage = (bytes, lineStart, _lineEnd, bodyStart, bodyEnd) => {
    // An ack begins {"stream", and a refusal {"error".
    if (bytes[bodyStart + 2] !== S) {
      if (retryMs === undefined) refusal ||= bytes.toString("utf8", bodyStart, bodyEnd);
      return;
    }
    let number = 0;
    for (let at = lineStart + "MSG ".length + INBOX.length + 1; bytes[at] !== SPACE; at++)
      number = number * 10 + bytes[at] - ZERO;
    if (unanswered.delete(number) && dueMs(number) >= warmUpMs) latencies.add(elapsedMs() - dueMs(number));
  };
  const send = (numbers) => {
    if (numbers.length > 0)
      client.write(numbers.map((number) => frameOf(number, `${INBOX}.${number}`)).join(""));
  };
  const sendDue = () => {
    const numbers = [];
    for (const nowMs = elapsedMs(); sent < total && dueMs(sent) <= nowMs; sent++) numbers.push(sent);
    for (const number of numbers) unanswered.add(number);
    send(numbers);
  };
  const sendAgain = () => {
    const late = [...unanswered].filter((number) => dueMs(number) + retryMs < elapsedMs());
    retries += late.length;
    send(late);
  };

  const timers = [setInterval(sendDue, 1), retryMs && setInterval(sendAgain, retryMs)];
  try {
    await drive([client], warmUpMs + durationMs, () => (sent === total && unanswered.size === 0) || refusal);
  } finally {
    for (const timer of timers) clearInterval(timer);
  }
  if (refusal) throw new Error(`A publish was refused: ${refusal}`);
  return { latencies, retries };
}
