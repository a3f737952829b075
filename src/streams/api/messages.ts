// The requests that get and remove a stream's messages.
import { withoutStatus } from "../../routing/status-line.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import { isValidSubject } from "../../subject/syntax.js";
import { type ApiContext, type ApiRequest, findStream } from "./endpoint.js";
import { awaitErasure } from "./erasure.js";
import { BAD_REQUEST, MESSAGE_NOT_FOUND, SEALED } from "./errors.js";
import { isEmptyRequest, parseRequest } from "./json.js";
import { isContradictory, namesNothing, readOne, timeOf } from "./message-query.js";
import { messageDeleteRequest, messageGetRequest, purgeRequest } from "./requests.js";

export async function getMessage(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const query = parseRequest(messageGetRequest, request.payload);
  if (query instanceof Refusal) return query;
  const wantsMany = query.batch > 0 || query.max_bytes > 0 || query.multi_last.length > 0;
  if (wantsMany || namesNothing(query) || isContradictory(query)) return BAD_REQUEST;
  const stream = findStream(context, request.stream);
  if (stream instanceof Refusal) return stream;

  const message = await readOne(stream, query);
  if (message) return { message: messageView(withoutStatus(message), query.no_hdr) };
  return stream.stopped ? UNAVAILABLE : MESSAGE_NOT_FOUND;
}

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

export async function purgeStream(context: ApiContext, request: ApiRequest): Promise<object | Refusal> {
  const query = parseRequest(purgeRequest, request.payload);
  if (query instanceof Refusal) return query;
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
}

function messageView(message: StoredMessage, withoutHeaders: boolean): object {
  const { bytes, start, end } = message;
  const payloadStart = start + message.headerBytes;
  return {
    subject: message.subject,
    seq: message.sequence,
    hdrs: withoutHeaders ? undefined : bytes.toString("base64", start, payloadStart) || undefined,
    data: bytes.toString("base64", payloadStart, end) || undefined,
    time: timeOf(message),
  };
}
