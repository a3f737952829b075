import { RawClient } from "./raw-client.js";

/** How long past its time a run may take to settle before it counts as stuck. */
const GRACE_MS = 30_000;
const PULL_BATCH = 1000;
const PULLS_IN_FLIGHT = 4;
const SPACE = 0x20;

export function publishFrame(subject, reply, payload) {
  return `PUB ${subject} ${reply && `${reply} `}${payload.length}\r\n${payload}\r\n`;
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

/** Keeps up to `inFlight` publishes that some listener has not yet had a message for. */
function keepInFlight(sender, listeners, { frames, inFlight, durationMs }) {
  const heard = listeners.map(() => 0);
  for (const [index, listener] of listeners.entries()) listener.onMessage = () => heard[index]++;
  let sent = 0;
  return drive([sender, ...listeners], durationMs, (elapsedMs) => {
    const settled = Math.min(...heard);
    if (elapsedMs >= durationMs) return settled === sent && { count: sent, elapsedMs };
    const room = inFlight - (sent - settled);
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

/** Counts the publishes that are answered on a subject under `inbox`. */
export async function request(port, inbox, load) {
  const client = await RawClient.connect(port);
  await client.subscribe(`${inbox}.*`);
  return keepInFlight(client, [client], load);
}

/** Pulls up to `available` messages and acknowledges each. It ends when the server confirms the last ack. */
export async function consume(port, stream, consumer, available, durationMs) {
  const client = await RawClient.connect(port);
  await client.subscribe("_INBOX.worker.*");
  const body = JSON.stringify({ batch: PULL_BATCH, expires: 60e9 });
  const pull = publishFrame(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${consumer}`, "_INBOX.worker.pull", body);
  let output = pull.repeat(PULLS_IN_FLIGHT);
  let [count, ackSubject, finishing, confirmed] = [0, "", false, false];

  client.onMessage = (bytes, lineStart, lineEnd, bodyStart, bodyEnd) => {
    if (finishing) confirmed ||= bodyStart === bodyEnd;
    const subject = finishing ? "" : fieldBeforeLast(bytes, lineStart, lineEnd);
    if (!subject.startsWith("$JS.ACK.")) return;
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

function fieldBeforeLast(bytes, lineStart, lineEnd) {
  let end = lineEnd;
  while (bytes[end] !== SPACE) end--;
  let start = end - 1;
  while (start > lineStart && bytes[start - 1] !== SPACE) start--;
  return bytes.toString("latin1", start, end);
}
