// Direct gets answer with the stored message itself, described in headers, and with a status line for an error.
import type { Endpoint } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { withoutStatus } from "../../routing/status-line.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { Stream } from "../leader/stream.js";
import { isValidSubject } from "../../subject/syntax.js";
import { REVOKED } from "../delivery/status.js";
import type { ApiRequest } from "./endpoint.js";
import { parseRequest } from "./json.js";
import {
  countFrom,
  filterOf,
  findLastOfEach,
  findMany,
  isContradictory,
  namesNothing,
  readOne,
  startOf,
  timeOf,
} from "./message-query.js";
import { messageGetRequest, type MessageQuery } from "./requests.js";

const BATCH_BYTES_MAX = 64 * 1024 * 1024;
const BATCH_MESSAGES_MAX = 100_000;
const LAST_OF_EACH_MAX = 1024;
/** A batch is read this many messages at a time, so that little is read that its `max_bytes` then excludes. */
const SLICE_MESSAGES = 32;

const NOT_FOUND = "404 Message Not Found";
const STATUS_LINE = "NATS/1.0\r\n";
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
  if (typeof query === "string") return sendStatus(reply, query);
  if (query.multi_last.length > 0 || query.batch > 0) {
    const batch = query.multi_last.length > 0 ? lastOfEach(stream, query) : nextInOrder(stream, query);
    if (typeof batch === "string") return sendStatus(reply, batch);
    const { requester } = request;
    const stopWatching = reply.router.watchRevocations((isRevoked) => {
      if (requester && isRevoked(requester)) batch.isRevoked = true;
    });
    return sendBatch(stream, query, batch, reply).finally(stopWatching);
  }

  const send = (message: StoredMessage | undefined): void => {
    if (message) sendMessage(stream, message, query.no_hdr ? undefined : "", reply);
    else if (stream.stopped) sendRefusal(reply, UNAVAILABLE);
    else sendStatus(reply, NOT_FOUND);
  };
  const read = readOne(stream, query);
  return read instanceof Promise ? read.then(send) : send(read);
}

export function sendStatus(reply: ReplyTo, status: string, headerLines = ""): void {
  reply.router.reply(reply.subject, NO_PAYLOAD, `NATS/1.0 ${status}\r\n${headerLines}\r\n`);
}

export function sendRefusal(reply: ReplyTo, refusal: Refusal): void {
  sendStatus(reply, `${refusal.status} ${refusal.description}`);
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

function nextInOrder(stream: Stream, query: MessageQuery): Batch | string {
  const filter = filterOf(query);
  if (!isValidSubject(filter)) return NOT_FOUND;
  const sequences = findMany(
    stream,
    startOf(stream, query),
    filter,
    Math.min(query.batch, BATCH_MESSAGES_MAX),
  );
  const last = sequences.at(-1);
  if (last === undefined) return NOT_FOUND;
  return { sequences, matching: sequences.length + countFrom(stream, last + 1, filter), trailer: "" };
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

async function sendBatch(stream: Stream, query: MessageQuery, batch: Batch, reply: ReplyTo): Promise<void> {
  let roomBytes = query.max_bytes > 0 ? Math.min(query.max_bytes, BATCH_BYTES_MAX) : BATCH_BYTES_MAX;
  let pending = batch.matching;
  let previous = 0;
  const progress = (): string => `Nats-Num-Pending: ${pending}\r\nNats-Last-Sequence: ${previous}\r\n`;

  for (let start = 0; start < batch.sequences.length && roomBytes > 0; start += SLICE_MESSAGES) {
    for (const message of await stream.messages.read(batch.sequences.slice(start, start + SLICE_MESSAGES))) {
      if (roomBytes <= 0) break;
      pending--;
      if (!message && stream.stopped) return sendRefusal(reply, UNAVAILABLE);
      if (!message) continue;
      for (let receiver; (receiver = congestedReceiver(reply));) await drained(receiver);
      if (batch.isRevoked) return sendStatus(reply, REVOKED);
      sendMessage(stream, message, query.no_hdr ? undefined : progress(), reply);
      previous = message.sequence;
      roomBytes -= Buffer.byteLength(message.subject) + message.end - message.start;
    }
  }
  sendStatus(reply, "204 EOB", progress() + batch.trailer);
}

function congestedReceiver({ origin, router, subject }: ReplyTo): Endpoint | undefined {
  return origin?.congested ? origin : router.congestedEndpoint(subject);
}

function drained(endpoint: Endpoint): Promise<void> {
  return new Promise((resolve) => endpoint.whenDrained(resolve));
}

/** With `headerLines` undefined, it sends the payload alone. */
function sendMessage(
  stream: Stream,
  original: StoredMessage,
  headerLines: string | undefined,
  reply: ReplyTo,
): void {
  const message = withoutStatus(original);
  const payloadStart = message.start + message.headerBytes;
  const payload = message.bytes.subarray(payloadStart, message.end);
  if (headerLines === undefined) return void reply.router.reply(reply.subject, payload);

  // The stored headers are copied as bytes, because they need not be valid UTF-8.
  const hasHeaders = message.headerBytes > STATUS_LINE.length;
  const stored = hasHeaders
    ? message.bytes.subarray(message.start, payloadStart - BLANK_LINE_BYTES)
    : NO_PAYLOAD;
  const added = Buffer.from(
    `${hasHeaders ? "" : STATUS_LINE}Nats-Stream: ${stream.config.name}\r\n` +
      `Nats-Subject: ${message.subject}\r\nNats-Sequence: ${message.sequence}\r\n` +
      `Nats-Time-Stamp: ${timeOf(message)}\r\n${headerLines}\r\n`,
  );
  const bytes = Buffer.concat([stored, added, payload]);
  reply.router.publishTo(reply.subject, {
    subject: reply.subject,
    reply: "",
    bytes,
    start: 0,
    end: bytes.length,
    headerBytes: stored.length + added.length,
    origin: undefined,
  });
}
