import { RawClient } from "./raw-client.js";

/** How long past its time a run may take to settle before it counts as stuck. */
const GRACE_MS = 30_000;
export const FILL_MS_MAX = 3_600_000;
const PULL_BATCH = 1000;
const PULLS_IN_FLIGHT = 4;
const [SPACE, DOLLAR, H] = Buffer.from(" $H");

export const INBOX = "_INBOX.bench";
export const SMALL = "m".repeat(128);
export const LARGE = "m".repeat(16 * 1024);

/** Names that are equally long. */
export function namesOf(prefix, count) {
  const digits = String(count).length;
  return Array.from({ length: count }, (_, number) => prefix + String(number).padStart(digits, "0"));
}

export function rateOf({ count, elapsedMs }) {
  return (count / elapsedMs) * 1000;
}

export function publishFrame(subject, reply, payload) {
  return `PUB ${subject} ${reply && `${reply} `}${payload.length}\r\n${payload}\r\n`;
}

export function withIdFrame(subject, reply, id, payload) {
  const headers = `NATS/1.0\r\nNats-Msg-Id: ${id}\r\n\r\n`;
  return `HPUB ${subject} ${reply} ${headers.length} ${headers.length + payload.length}\r\n${headers}${payload}\r\n`;
}

export function pullFrame(stream, consumer, reply, batch) {
  const body = JSON.stringify({ batch, expires: 60e9 });
  return publishFrame(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${consumer}`, reply, body);
}

/** A source of frames that repeats the given ones, which are equally long, without building any again. */
export function repeating(frames, batchMax) {
  const cycles = Math.ceil(batchMax / frames.length) + 1;
  const bytes = Buffer.from(frames.join("").repeat(cycles), "latin1");
  const { length } = frames[0];
  return (first, count) => {
    const start = (first % frames.length) * length;
    return bytes.subarray(start, start + count * length);
  };
}

/** A source of frames that builds each from its number. */
export function numbered(frameOf) {
  return (first, count) => {
    let text = "";
    for (let number = first; number < first + count; number++) text += frameOf(number);
    return text;
  };
}

/** Calls `step` now and after every read until it gives a result, and then closes the clients. */
export async function drive(clients, durationMs, step) {
  let timer;
  const finished = new Promise((resolve, reject) => {
    timer = setTimeout(() => reject(new Error("The server stopped answering")), durationMs + GRACE_MS);
    const startedMs = performance.now();
    const onRead = () => {
      const result = step(performance.now() - startedMs);
      if (result) resolve(result);
    };
    for (const client of clients) client.onRead = onRead;
    onRead();
  });
  try {
    return await Promise.race([finished, ...clients.map((client) => client.failed)]);
  } finally {
    clearTimeout(timer);
    for (const client of clients) client.close();
  }
}

/** Keeps up to `inFlight` publishes that some listener has not yet had a message for, until the time or count is up. */
function keepInFlight(sender, listeners, { frames, inFlight, durationMs, count = Infinity }) {
  const heard = listeners.map(() => 0);
  for (const [index, listener] of listeners.entries()) listener.onMessage = () => heard[index]++;
  let sent = 0;
  return drive([sender, ...listeners], durationMs, (elapsedMs) => {
    const settled = Math.min(...heard);
    if (elapsedMs >= durationMs || sent === count) return settled === sent && { count: sent, elapsedMs };
    const room = Math.min(inFlight - (sent - settled), count - sent);
    if (room > 0) sender.write(frames(sent, room));
    sent += room;
    return false;
  });
}

/** Counts the publishes that reach every one of the subscribers. */
export async function fanOut(port, subject, subscriberCount, load) {
  const subscribers = await Promise.all(
    Array.from({ length: subscriberCount }, () => RawClient.connect(port)),
  );
  await Promise.all(subscribers.map((subscriber) => subscriber.subscribe(subject)));
  return keepInFlight(await RawClient.connect(port), subscribers, load);
}

/** Counts the publishes that are answered on a subject under `INBOX`. */
export async function request(port, load) {
  const client = await RawClient.connect(port);
  await client.subscribe(`${INBOX}.*`);
  return keepInFlight(client, [client], load);
}

/** As `request`, going round subjects that are equally long. */
export function fill(port, subjects, { payload = SMALL, inFlight = 4096, durationMs = FILL_MS_MAX, count }) {
  const cycle = subjects.map((subject) => publishFrame(subject, `${INBOX}.ack`, payload));
  return request(port, { frames: repeating(cycle, inFlight), inFlight, durationMs, count });
}

/** Pulls up to `available` messages and acknowledges each. It ends when the server confirms the last ack. */
export async function consume(port, stream, consumer, available, durationMs) {
  const client = await RawClient.connect(port);
  await client.subscribe("_INBOX.worker.*");
  const pull = pullFrame(stream, consumer, "_INBOX.worker.pull", PULL_BATCH);
  let output = pull.repeat(PULLS_IN_FLIGHT);
  let [count, ackSubject, finishing, confirmed] = [0, "", false, false];

  client.onMessage = (bytes, lineStart, lineEnd, bodyStart, bodyEnd) => {
    if (finishing) confirmed ||= bodyStart === bodyEnd;
    const subject = finishing ? "" : ackSubjectOf(bytes, lineStart, lineEnd);
    if (!subject) return;
    // One behind, so that there is a last ack left to ask a confirmation for.
    if (count > 0) output += publishFrame(ackSubject, "", "");
    ackSubject = subject;
    if (++count % PULL_BATCH === 0) output += pull;
  };
  return drive([client], durationMs, (elapsedMs) => {
    if (!finishing && count > 0 && (count === available || elapsedMs >= durationMs)) {
      finishing = true;
      output += publishFrame(ackSubject, "_INBOX.worker.done", "");
    }
    if (output) client.write(output);
    output = "";
    return confirmed && { count, elapsedMs };
  });
}

/** Empty if the message is not a delivery. */
export function ackSubjectOf(bytes, lineStart, lineEnd) {
  let end = lineEnd;
  for (let sizes = bytes[lineStart] === H ? 2 : 1; sizes > 0; sizes--) while (bytes[--end] !== SPACE);
  let start = end - 1;
  while (start > lineStart && bytes[start - 1] !== SPACE) start--;
  return bytes[start] === DOLLAR ? bytes.toString("latin1", start, end) : "";
}
