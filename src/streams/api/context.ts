import type { z } from "zod";
import type { ServerLimits } from "../../config/jetstream-limits.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { AccountSettings } from "../../routing/account.js";
import type { Requester } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import type { MaybePromise } from "../../support/maybe.js";
import { Refusal } from "../../support/refusal.js";
import type { Serial } from "../../support/serial.js";
import type { Advisories } from "../advisories.js";
import type { StreamDefinition } from "../definition.js";
import type { Directory } from "../directory.js";
import type { ArchiveTransfers } from "../features/backup/transfers.js";
import type { Mirrors } from "../features/mirrors/leader.js";
import type { Relations } from "../features/mirrors/relations.js";
import type { StreamService } from "../leader/stream-service.js";
import type { Stream } from "../leader/stream.js";
import { STREAM_NOT_FOUND } from "../machine/refusals.js";
import type { StreamOutboxes } from "../outboxes.js";
import { parseRequest } from "./json.js";

/** What the API of one account works with. */
export interface ApiContext {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly server: { readonly name: string; readonly domain: string | undefined; limits(): ServerLimits };
  readonly directory: Directory;
  /** The node's part of each feature that has a say in a request. */
  readonly features: {
    readonly relations: Relations;
    readonly mirrors: Pick<Mirrors, "reports" | "storing">;
    readonly outboxes: Pick<StreamOutboxes, "announce">;
    readonly transfers: ArchiveTransfers;
    /** Long lists of subjects are made one at a time, which bounds their memory and their share of each turn. */
    readonly subjectLists: Serial;
    /** Ends once the ordered push consumers made so far would be made anew after a restart. */
    orderedConsumersSaved(): Promise<void> | undefined;
  };
  /** Undefined unless this node serves the stream. */
  serviceOf(stream: Stream): StreamService | undefined;

  readonly account: string;
  settings(): AccountSettings;
  readonly router: Router;
  readonly advisories: Advisories;
  readonly statistics: { total: number; errors: number };
}

/** The names come from the request's subject, and are empty where it has none. */
export interface ApiRequest {
  readonly stream: string;
  readonly consumer: string;
  readonly filter: string;
  readonly payload: Buffer;
  /** Absent from a request that a node of format 1 has passed on. */
  readonly requester?: Requester | undefined;
  /** From a source in another cluster, the identity that it knows the stream by. It is empty at first. */
  readonly streamIdentity?: string | undefined;
}

/** The fields of the response, but for its `type`. */
export type ApiAnswer = MaybePromise<object | Refusal>;
export type ApiHandler = (context: ApiContext, request: ApiRequest) => ApiAnswer;

export interface ApiEndpoint {
  /** Below `$JS.API.`. `{stream}` and `{consumer}` are one token each, and `{filter}` is all the rest. */
  readonly subject: string;
  /**
   * A `stream` handler runs on the leader of the stream in its subject. The others run on the client's node,
   * and ask leaders for what they need. `system` is for a cluster's operators.
   */
  readonly scope: "catalog" | "stream" | "system";
  /** A client's later requests wait for a change, so that they see it. */
  readonly effect: "read" | "change";
  /** The middle of the response's `type`. */
  readonly response: string;
  /** Fields that the response has even when it is an error. */
  readonly blank?: object;
  readonly handle: ApiHandler;
}

/** A handler that is given the request's body, parsed. */
export function withBody<Body>(
  schema: z.ZodType<Body>,
  handle: (context: ApiContext, body: Body, request: ApiRequest) => ApiAnswer,
): ApiHandler {
  return (context, request) => {
    const body = parseRequest(schema, request.payload);
    return body instanceof Refusal ? body : handle(context, body, request);
  };
}

/** One that is given its stream too. As on nats-server, what `check` finds in the body is told before a missing stream. */
export function onStream<Body>(
  schema: z.ZodType<Body>,
  handle: (context: ApiContext, stream: Stream, body: Body, request: ApiRequest) => ApiAnswer,
  check?: (body: Body, request: ApiRequest) => Refusal | undefined,
): ApiHandler {
  return withBody(schema, (context, body, request) => {
    const stream = check?.(body, request) ?? findStream(context, request.stream);
    return stream instanceof Refusal ? stream : handle(context, stream, body, request);
  });
}

/** Whether its clients may manage the cluster itself. With one account for everyone, all may. */
export function isSystemAccount(context: ApiContext): boolean {
  return context.directory.cluster !== undefined && context.settings().isOperator;
}

export function findDefinition(context: ApiContext, name: string): StreamDefinition | Refusal {
  return context.directory.definitions(context.account).get(name) ?? STREAM_NOT_FOUND;
}

/** Among those that this node leads. */
export function findStream(context: ApiContext, name: string): Stream | Refusal {
  return context.directory.streams(context.account).get(name) ?? STREAM_NOT_FOUND;
}
