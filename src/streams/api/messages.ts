// The requests that get and remove a stream's messages.
import type { Endpoint } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { withoutStatus } from "../../routing/status-line.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { ANY_TAIL, isValidSubject } from "../../subject/syntax.js";
import { ByteWriter, UTF8_BYTES_PER_UNIT_MAX } from "../../support/bytes.js";
import { putBytes, putDecimal, putText } from "../../support/put.js";
import type { MaybePromise } from "../../support/maybe.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { formatTime, putTime } from "../../support/time.js";
import { REVOKED } from "../delivery/status.js";
import type { Stream } from "../leader/stream.js";
import { timeOf } from "../machine/messages.js";
import { OVERLOADED, SEALED } from "../machine/refusals.js";
import { type ApiContext, type ApiRequest, findStream, withBody } from "./context.js";
import { BAD_REQUEST, MESSAGE_NOT_FOUND } from "./errors.js";
import { isEmptyRequest, parseRequest, Rendered } from "./json.js";
import { askNode, type LeaderCall } from "./leader-calls.js";
import { messageDeleteRequest, messageGetRequest, type MessageQuery, purgeRequest } from "./requests.js";

export const getMessage = withBody(messageGetRequest, async (context, query, request) => {
  const wantsMany = query.batch > 0 || query.max_bytes > 0 || query.multi_last.length > 0;
  if (wantsMany || namesNothing(query) || isContradictory(query)) return BAD_REQUEST;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;

  const message = await readOne(stream, query);
  if (message) return { message: messageView(withoutStatus(message), query.no_hdr) };
  return stream.stopped ? UNAVAILABLE : MESSAGE_NOT_FOUND;
});

export async function deleteMessage(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  if (isEmptyRequest(request.payload)) return BAD_REQUEST;
  const query = parseRequest(messageDeleteRequest, request.payload);
  if (query instanceof Refusal) return query;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  if (stream.config.sealed) return SEALED;
  if (stream.config.deny_delete) return new Refusal(500, 10057, "message delete not permitted");

  const deleted = await stream.messages.delete(query.seq, !query.no_erase);
  if (deleted !== true) return deleted || new Refusal(400, 10043, `sequence ${query.seq} not found`);
  const refusal = query.no_erase ? undefined : await awaitErasure(context, stream);
  if (refusal === undefined) await context.directory.node.storage.reclaim(stream.id);
  return refusal ?? { success: true };
}

export const purgeStream = withBody(purgeRequest, async (context, query, request) => {
  if (query.seq > 0 && query.keep > 0) return BAD_REQUEST;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;
  if (stream.config.sealed) return SEALED;
  if (stream.config.deny_purge) return new Refusal(500, 10110, "stream purge not permitted");
  if (query.filter !== "" && !isValidSubject(query.filter)) return { success: true, purged: 0 };

  const purged = await stream.messages.purge({
    filter: query.filter || undefined,
    below: query.seq || undefined,
    keep: query.keep || undefined,
  });
  if (purged instanceof Refusal) return purged;
  await context.directory.node.storage.reclaim(stream.id);
  return { success: true, purged };
});

function messageView(message: StoredMessage, withoutHeaders: boolean): object {
  const { bytes, start, end } = message;
  const payloadStart = start + message.headerBytes;
  return {
    subject: message.subject,
    seq: message.sequence,
    hdrs: withoutHeaders ? undefined : bytes.toString("base64", start, payloadStart) || undefined,
    // Base64 needs no escapes, and looking for them in a large payload would take longer than all the rest.
    data: payloadStart < end ? new Rendered(`"${bytes.toString("base64", payloadStart, end)}"`) : undefined,
    time: formatTime(timeOf(message)),
  };
}

// An erased message is gone at once. The answer waits until its bytes are gone too, from every replica that is up.

/** Short of the time after which a node that passed the request on gives up. */
const ERASE_WAIT_MS = 8000;

export const AWAIT_ERASURE: LeaderCall<{ readonly id: number; readonly count: number }, boolean> = {
  name: "awaitErasure",
  effect: "read",
  run: ({ directory }, { id, count }) => directory.node.storage.whenErased(id, count, ERASE_WAIT_MS),
};

/** On the stream's leader, for every erasure that it has applied. */
async function awaitErasure(context: ApiContext, stream: Stream): Promise<Refusal | undefined> {
  const { directory, server } = context;
  const erasure = { id: stream.id, count: stream.messages.erasureCount };
  const asked = (directory.cluster?.report(stream.id)?.replicas ?? []).flatMap(({ name, offline }) =>
    offline ? [] : name,
  );
  const [isDoneHere, ...answers] = await Promise.all([
    AWAIT_ERASURE.run(context, erasure),
    ...asked.map(async (node) => askNode(context, node, AWAIT_ERASURE, erasure)),
  ]);
  // One that has gone down meanwhile erases when it returns.
  const late = asked.filter((node, at) => answers[at] !== true && directory.cluster?.mesh.peers.has(node));
  if (isDoneHere !== true) late.unshift(server.name);
  if (late.length === 0) return undefined;
  if (isDoneHere !== true && stream.stopped) return UNAVAILABLE;
  const why = "a backup under way, a full or failing disk, or a replica that is behind holds that up";
  return new Refusal(500, 10057, `message deleted, but not yet erased on ${late.join(", ")}: ${why}`);
}

// Which messages a get asks for, whether it comes through STREAM.MSG.GET or DIRECT.GET.

function namesNothing(query: MessageQuery): boolean {
  return !hasStart(query) && !query.last_by_subj && !query.next_by_subj && query.multi_last.length === 0;
}

function isContradictory(query: MessageQuery): boolean {
  const selectors = [query.last_by_subj, query.next_by_subj, query.multi_last.length].filter(Boolean);
  return (
    selectors.length > 1 ||
    (query.last_by_subj !== "" && (hasStart(query) || query.batch > 0)) ||
    (query.seq > 0 && query.start_time !== undefined) ||
    (query.up_to_seq > 0 && query.up_to_time !== undefined)
  );
}

/** The sequence to read for a query of one message; 0 if there is none. */
function findOne(stream: Stream, query: MessageQuery): number {
  if (query.last_by_subj) return stream.messages.findLast(query.last_by_subj);
  if (query.seq > 0 && !query.next_by_subj) return query.seq;
  const filter = filterOf(query);
  return isValidSubject(filter) ? stream.messages.findNext(startOf(stream, query), filter) : 0;
}

/** A message found damaged as it is read leaves the stream, and a search is then made again. */
function readOne(stream: Stream, query: MessageQuery, tried = 0): MaybePromise<StoredMessage | undefined> {
  const fetching = stream.messages.prefetch(() => stream.messages.describe(findOne(stream, query)));
  if (fetching === undefined) return readFound(stream, query, tried);
  return fetching.then(() => (stream.stopped ? undefined : readFound(stream, query, tried)));
}

function readFound(
  stream: Stream,
  query: MessageQuery,
  tried: number,
): MaybePromise<StoredMessage | undefined> {
  const sequence = findOne(stream, query);
  if (sequence === 0 || sequence === tried) return undefined;
  const { largeReads } = stream.log.setup.store.store;
  const read = isLarge(stream, recordBytesOf(stream, sequence))
    ? largeReads.run(() => (stream.stopped ? [] : stream.messages.read([sequence])))
    : stream.messages.read([sequence]);
  if (!(read instanceof Promise)) return read[0];
  return read.then(
    async ([message]) => message ?? ((await stream.barrier()) ? readOne(stream, query, sequence) : undefined),
  );
}

/** Gets of large messages take turns. */
function isLarge(stream: Stream, bytes: number): boolean {
  return bytes > stream.log.setup.store.store.context.platform.budget.largeMessageBytes;
}

function startOf(stream: Stream, query: MessageQuery): number {
  return query.start_time === undefined
    ? Math.max(1, query.seq)
    : stream.messages.findByTime(query.start_time);
}

function filterOf(query: MessageQuery): string {
  return query.next_by_subj || ANY_TAIL;
}

/** The last sequence up to `upTo` of each subject that matches, ascending; undefined if there are too many. */
function findLastOfEach(
  stream: Stream,
  filters: readonly string[],
  upTo: number,
  limit: number,
): number[] | undefined {
  const valid = filters.filter(isValidSubject);
  const sequences: number[] = [];
  const isTooMany =
    valid.length > 0 &&
    stream.messages.someSubject(valid, (subject) => {
      const sequence = findLastUpTo(stream, subject, upTo);
      return sequence > 0 && sequences.push(sequence) > limit;
    });
  return isTooMany ? undefined : sequences.sort((a, b) => a - b);
}

export function findLastUpTo(stream: Stream, subject: string, upTo: number): number {
  const last = stream.messages.findLast(subject);
  if (last <= upTo) return last;
  // A stream is searched forwards only, so bisect. No match lies above `ceiling` and within `upTo`.
  let found = stream.messages.findNext(1, subject);
  if (found > upTo) return 0;
  let ceiling = upTo;
  while (found < ceiling) {
    const middle = found + Math.ceil((ceiling - found) / 2);
    const next = stream.messages.findNext(middle, subject);
    if (next > 0 && next <= upTo) found = next;
    else ceiling = middle - 1;
  }
  return found;
}

function hasStart(query: MessageQuery): boolean {
  return query.seq > 0 || query.start_time !== undefined;
}

// Direct gets answer with the stored message itself, described in headers, and with a status line for an error.

const BATCH_BYTES_MAX = 64 * 1024 * 1024;
const BATCH_MESSAGES_MAX = 100_000;
const LAST_OF_EACH_MAX = 1024;
/** A batch is read in slices, so that little waits for its client, or is read and then excluded by its `max_bytes`. */
const SLICE_MESSAGES = 32;
const SLICE_SOFT_BYTES = 128 * 1024;
const SEQUENCE_BYTES = 8;
/** A batch is refused while requests take more than one part in this many of the budget. */
const BATCH_BUDGET_DIVISOR = 4;

const NOT_FOUND = "404 Message Not Found";
// An answer's headers are written as bytes, which takes about half as long as joining and encoding them as text.
const STATUS_LINE = Buffer.from("NATS/1.0\r\n");
const STREAM_HEADER = Buffer.from("Nats-Stream: ");
const SUBJECT_HEADER = Buffer.from("\r\nNats-Subject: ");
const SEQUENCE_HEADER = Buffer.from("\r\nNats-Sequence: ");
const TIME_HEADER = Buffer.from("\r\nNats-Time-Stamp: ");
const LINE_END = "\r\n";
/** All of these, a sequence and a time. */
const ADDED_BYTES_MAX = 128;
const BLANK_LINE_BYTES = 2;
const NO_PAYLOAD = Buffer.alloc(0);
const BLANK_QUERY = messageGetRequest.parse({});

/** Where a request's responses go. */
export interface ReplyTo {
  readonly router: Router;
  readonly subject: string;
  /** Undefined when the client is on another node. */
  readonly origin?: Endpoint;
}

interface Batch {
  readonly sequences: readonly number[];
  /** How many match, in the batch and after it. */
  readonly matching: number;
  /** Header lines for the end of the batch. */
  readonly trailer: string;
  /** A reload has taken away the right to ask for it. */
  isRevoked?: true;
}

export function directGet(stream: Stream, request: ApiRequest, reply: ReplyTo): MaybePromise<void> {
  const query = queryOf(request);
  if (typeof query === "string") return replyWithStatus(reply, query);
  if (query.multi_last.length > 0 || query.batch > 0) {
    const fetching = stream.messages.prefetch(() => {
      const batch = batchFor(stream, query);
      return typeof batch === "string" || memoryBytesOf(stream, batch);
    });
    const begin = (): MaybePromise<void> =>
      stream.stopped ? replyWithRefusal(reply, UNAVAILABLE) : getBatch(stream, query, request, reply);
    return fetching === undefined ? begin() : fetching.then(begin);
  }

  const send = (message: StoredMessage | undefined): void => {
    if (message) sendMessage(stream, message, query.no_hdr ? undefined : "", reply);
    else if (stream.stopped) replyWithRefusal(reply, UNAVAILABLE);
    else replyWithStatus(reply, NOT_FOUND);
  };
  const read = readOne(stream, query);
  return read instanceof Promise ? read.then(send) : send(read);
}

/** Answers the commonest direct get, that of a key, if it need not wait. Otherwise it does nothing, and gives false. */
export function getKeyAtOnce(stream: Stream, subject: string, reply: ReplyTo): boolean {
  const message = stream.messages.lastHeldOn(subject);
  if (message === undefined || isLarge(stream, message.end - message.start)) return false;
  sendMessage(stream, message, "", reply);
  return true;
}

function getBatch(
  stream: Stream,
  query: MessageQuery,
  { requester }: ApiRequest,
  reply: ReplyTo,
): MaybePromise<void> {
  const batch = batchFor(stream, query);
  if (typeof batch === "string") return replyWithStatus(reply, batch);
  const { budget } = stream.log.setup.store.store.context.platform;
  const memory = budget.allocation("requests");
  const bytes = memoryBytesOf(stream, batch);
  if (memory.useBytes > budget.share(BATCH_BUDGET_DIVISOR)) return replyWithRefusal(reply, OVERLOADED);
  memory.set(bytes);
  const stopWatching = reply.router.watchRevocations((isRevoked) => {
    if (requester && isRevoked(requester)) batch.isRevoked = true;
  });
  return sendBatch(stream, query, batch, reply).finally(() => {
    stopWatching();
    memory.set(0);
  });
}

export function replyWithStatus(reply: ReplyTo, status: string, headerLines = ""): void {
  reply.router.reply(reply.subject, NO_PAYLOAD, `NATS/1.0 ${status}\r\n${headerLines}\r\n`);
}

export function replyWithRefusal(reply: ReplyTo, refusal: Refusal): void {
  replyWithStatus(reply, `${refusal.status} ${refusal.description}`);
}

/** Gives a status for a request that makes no sense. */
function queryOf({ payload, filter }: ApiRequest): MessageQuery | string {
  // Every read of a key-value bucket has an empty payload.
  const query = payload.length === 0 ? BLANK_QUERY : parseRequest(messageGetRequest, payload);
  if (query instanceof Refusal) return "408 Malformed Request";
  if (filter !== "") {
    const namesMore = !namesNothing(query) || query.batch !== 0 || query.up_to_seq > 0;
    return namesMore || query.up_to_time !== undefined
      ? "408 Bad Request"
      : { ...query, last_by_subj: filter };
  }
  if (namesNothing(query)) return "408 Empty Request";
  return isContradictory(query) ? "408 Bad Request" : query;
}

/** Gives a status if there is nothing to send. */
function batchFor(stream: Stream, query: MessageQuery): Batch | string {
  return query.multi_last.length > 0 ? lastOfEach(stream, query) : nextInOrder(stream, query);
}

function nextInOrder(stream: Stream, query: MessageQuery): Batch | string {
  const filter = filterOf(query);
  if (!isValidSubject(filter)) return NOT_FOUND;
  const matching = stream.messages.matching([filter]);
  const limit = Math.min(query.batch, BATCH_MESSAGES_MAX);
  const sequences: number[] = [];
  let next = matching.next(startOf(stream, query));
  for (; next !== 0 && sequences.length < limit; next = matching.next(next + 1)) sequences.push(next);
  if (sequences.length === 0) return NOT_FOUND;
  return { sequences, matching: sequences.length + (next === 0 ? 0 : matching.countFrom(next)), trailer: "" };
}

function lastOfEach(stream: Stream, query: MessageQuery): Batch | string {
  const upTo =
    query.up_to_time === undefined
      ? query.up_to_seq || stream.state().lastSequence
      : stream.messages.findByTime(query.up_to_time) - 1;
  const found = findLastOfEach(stream, query.multi_last, upTo, LAST_OF_EACH_MAX);
  if (!found) return "413 Too Many Results";
  if (found.length === 0) return "404 No Results";
  const wanted = found.filter((sequence) => sequence >= query.seq);
  return {
    sequences: query.batch > 0 ? wanted.slice(0, query.batch) : wanted,
    matching: wanted.length,
    trailer: `Nats-UpTo-Sequence: ${upTo}\r\n`,
  };
}

/** The most that a batch holds at once: its sequences, and one slice. Of scattered cold messages it looks at the first. */
function memoryBytesOf(stream: Stream, { sequences }: Batch): number {
  const reaches = stream.messages.reach();
  let totalBytes = 0;
  let largestBytes = 0;
  for (const sequence of sequences) {
    if (!reaches(sequence)) break;
    const bytes = recordBytesOf(stream, sequence);
    totalBytes += bytes;
    largestBytes = Math.max(largestBytes, bytes);
  }
  return SEQUENCE_BYTES * sequences.length + Math.min(totalBytes, SLICE_SOFT_BYTES + largestBytes);
}

function recordBytesOf(stream: Stream, sequence: number): number {
  return stream.messages.describe(sequence)?.recordBytes ?? 0;
}

function sliceFrom(stream: Stream, { sequences }: Batch, start: number): number[] {
  const reaches = stream.messages.reach();
  const slice: number[] = [];
  let bytes = 0;
  for (const sequence of sequences.slice(start, start + SLICE_MESSAGES)) {
    if (bytes >= SLICE_SOFT_BYTES || !reaches(sequence)) break;
    slice.push(sequence);
    bytes += recordBytesOf(stream, sequence);
  }
  return slice;
}

async function sendBatch(stream: Stream, query: MessageQuery, batch: Batch, reply: ReplyTo): Promise<void> {
  let roomBytes = query.max_bytes > 0 ? Math.min(query.max_bytes, BATCH_BYTES_MAX) : BATCH_BYTES_MAX;
  let pending = batch.matching;
  let previous = 0;
  const progress = (): string => `Nats-Num-Pending: ${pending}\r\nNats-Last-Sequence: ${previous}\r\n`;

  for (let start = 0; start < batch.sequences.length && roomBytes > 0;) {
    const fetching = stream.messages.prefetch(() => stream.stopped || sliceFrom(stream, batch, start));
    if (fetching !== undefined) await fetching;
    if (stream.stopped) return replyWithRefusal(reply, UNAVAILABLE);
    const slice = sliceFrom(stream, batch, start);
    start += slice.length;
    for (const message of await stream.messages.read(slice)) {
      if (roomBytes <= 0) break;
      pending--;
      if (!message && stream.stopped) return replyWithRefusal(reply, UNAVAILABLE);
      if (!message) continue;
      for (let receiver; (receiver = congestedReceiver(reply));) await drained(receiver);
      if (batch.isRevoked) return replyWithStatus(reply, REVOKED);
      sendMessage(stream, message, query.no_hdr ? undefined : progress(), reply);
      previous = message.sequence;
      roomBytes -= Buffer.byteLength(message.subject) + message.end - message.start;
    }
  }
  replyWithStatus(reply, "204 EOB", progress() + batch.trailer);
}

function congestedReceiver({ origin, router, subject }: ReplyTo): Endpoint | undefined {
  return origin?.congested ? origin : router.congestedEndpoint(subject);
}

function drained(endpoint: Endpoint): Promise<void> {
  return new Promise((resolve) => endpoint.whenDrained(resolve));
}

const SPARE_BYTES = 8 * 1024;
/** Buffers for small answers. There is more than one only if a delivery has led to another get. */
const spareAnswers: ByteWriter[] = [];

/** With `headerLines` undefined, it sends the payload alone. */
function sendMessage(
  stream: Stream,
  original: StoredMessage,
  headerLines: string | undefined,
  reply: ReplyTo,
): void {
  const message = withoutStatus(original);
  const payloadStart = message.start + message.headerBytes;
  const { bytes, start, end } = message;
  if (headerLines === undefined)
    return void reply.router.reply(reply.subject, bytes.subarray(payloadStart, end));

  const hasHeaders = message.headerBytes > STATUS_LINE.length;
  const { name } = stream.config;
  const textLength = name.length + message.subject.length + headerLines.length;
  const bytesMax = end - start + ADDED_BYTES_MAX + UTF8_BYTES_PER_UNIT_MAX * textLength;
  const spare = bytesMax <= SPARE_BYTES ? spareAnswers.pop() : undefined;
  const answer = spare ?? new ByteWriter(Math.max(bytesMax, SPARE_BYTES));
  answer.length = 0;
  // The stored headers are copied as bytes, because they need not be valid UTF-8.
  if (hasHeaders) answer.raw(bytes, start, payloadStart - BLANK_LINE_BYTES);
  const target = answer.buffer;
  let at = hasHeaders ? answer.length : putBytes(target, 0, STATUS_LINE);
  at = putText(target, putBytes(target, at, STREAM_HEADER), name);
  at = putText(target, putBytes(target, at, SUBJECT_HEADER), message.subject);
  at = putDecimal(target, putBytes(target, at, SEQUENCE_HEADER), message.sequence);
  at = putTime(target, putBytes(target, at, TIME_HEADER), message.seconds, message.nanoseconds);
  at = putText(target, putText(target, at, LINE_END), headerLines);
  const headerBytes = (answer.length = putText(target, at, LINE_END));
  answer.raw(bytes, payloadStart, end);
  reply.router.publishTo(reply.subject, {
    subject: reply.subject,
    reply: "",
    bytes: answer.buffer,
    start: 0,
    end: answer.length,
    headerBytes,
    origin: undefined,
  });
  if (bytesMax <= SPARE_BYTES) spareAnswers.push(answer);
}
