import { RawClient } from "./raw-client.js";

/** How long past its time a run may take to settle before it counts as stuck. */
const GRACE_MS = 30_000;
export const FILL_MS_MAX = 3_600_000;
/** A run in less time than this leaves would measure little but its own start. */
const FULL_SHARE = 0.9;
const PULL_BATCH = 1000;
const PULLS_IN_FLIGHT = 4;
const [SPACE, H] = Buffer.from(" H");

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

/** As `driveOpen`, and then closes the clients. */
export async function drive(clients, durationMs, step) {
  try {
    return await driveOpen(clients, durationMs, step);
  } finally {
    for (const client of clients) client.close();
  }
}

/** Calls `step` now and after every read until it gives a result. */
export async function driveOpen(clients, durationMs, step) {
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
  }
}

/** Adds up runs until their time is used. `run` gets the time that is left. */
export async function inRuns(durationMs, run) {
  const total = { count: 0, elapsedMs: 0 };
  while (total.elapsedMs < durationMs * FULL_SHARE) {
    const { count, elapsedMs } = await run(durationMs - total.elapsedMs);
    total.count += count;
    total.elapsedMs += elapsedMs;
  }
  return total;
}

/**
 * Keeps up to `inFlight` publishes that some listener has not yet had a message for, until the time or count is up.
 * `onBody` gets the buffer and the bounds of each such message's body.
 */
function keepInFlight(sender, listeners, { frames, inFlight, durationMs, count = Infinity, onBody }) {
  const heard = listeners.map(() => 0);
  for (const [index, listener] of listeners.entries())
    listener.onMessage = (bytes, _lineStart, _lineEnd, bodyStart, bodyEnd) => {
      heard[index]++;
      onBody?.(bytes, bodyStart, bodyEnd);
    };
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
export async function fanOut(
  port,
  subject,
  subscriberCount,
  load,
  connectSender = () => RawClient.connect(port),
) {
  const subscribers = await Promise.all(
    Array.from({ length: subscriberCount }, () => RawClient.connect(port)),
  );
  await Promise.all(subscribers.map((subscriber) => subscriber.subscribe(subject)));
  return keepInFlight(await connectSender(), subscribers, load);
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

/** Publishes from many connections, of which each waits for its own answer before it sends again. */
export async function fillFromMany(port, subject, clientCount, durationMs) {
  const inboxes = namesOf(`${INBOX}.`, clientCount);
  const clients = await Promise.all(inboxes.map(() => RawClient.connect(port)));
  await Promise.all(clients.map((client, at) => client.subscribe(inboxes[at])));
  const startedMs = performance.now();
  const runs = clients.map((client, at) => {
    const frames = repeating([publishFrame(subject, inboxes[at], SMALL)], 1);
    return keepInFlight(client, [client], { frames, inFlight: 1, durationMs });
  });
  const count = (await Promise.all(runs)).reduce((sum, run) => sum + run.count, 0);
  return { count, elapsedMs: performance.now() - startedMs };
}

/** Runs `body` beside a client that meets each message on `subject` with the frames that its reply subject gives. */
export async function responding(port, subject, framesFor, body) {
  const client = await RawClient.connect(port);
  client.onMessage = (bytes, lineStart, lineEnd) =>
    client.write(framesFor(lastSubjectOf(bytes, lineStart, lineEnd)));
  try {
    await client.subscribe(subject);
    const result = await Promise.race([body(), client.failed]);
    // Closing could otherwise discard the last frames before the server has read them.
    await client.roundTrip();
    return result;
  } finally {
    client.close();
  }
}

/** Pulls the whole of a stream of `length` small messages through a new consumer that takes no acks. */
export async function readAll(port, stream, consumer, length) {
  const client = await RawClient.connect(port);
  await client.subscribe("_INBOX.reader");
  const pull = pullFrame(stream, consumer, "_INBOX.reader", PULL_BATCH);
  let [count, pulls, lastSubject] = [0, 0, ""];
  client.onMessage = (bytes, lineStart, lineEnd, bodyStart, bodyEnd) => {
    if (bodyEnd - bodyStart === SMALL.length && ++count === length)
      lastSubject = ackSubjectOf(bytes, lineStart, lineEnd);
  };
  const result = await drive([client], 0, (elapsedMs) => {
    const wanted = Math.floor(count / PULL_BATCH) + PULLS_IN_FLIGHT;
    if (wanted > pulls) client.write(pull.repeat(wanted - pulls));
    pulls = wanted;
    return count >= length && { count, elapsedMs };
  });
  const sequence = Number(lastSubject.split(".").at(-4));
  if (count !== length || sequence !== length)
    throw new Error(`${count} messages came, of which number ${length} had sequence ${sequence}`);
  return result;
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
  const subject = lastSubjectOf(bytes, lineStart, lineEnd);
  return subject.startsWith("$") ? subject : "";
}

/** The field before the sizes, which is the reply subject if the message has one. */
function lastSubjectOf(bytes, lineStart, lineEnd) {
  let end = lineEnd;
  for (let sizes = bytes[lineStart] === H ? 2 : 1; sizes > 0; sizes--) while (bytes[--end] !== SPACE);
  let start = end - 1;
  while (start > lineStart && bytes[start - 1] !== SPACE) start--;
  return bytes.toString("latin1", start, end);
}
