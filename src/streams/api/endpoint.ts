import type { StreamDefinition } from "../definition.js";
import type { Directory } from "../directory.js";
import type { JetStreamLimits } from "../../config/account-options.js";
import type { Logger } from "../../platform/logger.js";
import type { ServerLimits } from "../../config/jetstream-limits.js";
import type { Platform } from "../../platform/platform.js";
import type { Requester } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import type { Refusal } from "../../support/refusal.js";
import type { Consumer } from "../machine/consumer/consumer.js";
import type { Stream } from "../leader/stream.js";
import type { MaybePromise } from "../../support/maybe.js";
import type { Advisories } from "../advisories.js";
import type { Transfers } from "../features/backup/transfers.js";
import type { Explanation } from "../delivery/explanation.js";
import type { Activity } from "../delivery/mode.js";
import type { StreamOutboxes } from "../outboxes.js";
import type { Mirrors } from "../features/mirrors/leader.js";
import type { Relations } from "../features/mirrors/relations.js";
import type { ServerAlarms } from "../server-alarms.js";
import { STREAM_NOT_FOUND } from "./errors.js";
import type { Leaders } from "./leaders.js";
import type { StreamClaims } from "./stream-claims.js";

/** What the API of one account works with. */
export interface ApiContext {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly serverName: string;
  readonly account: string;
  readonly domain: string | undefined;
  /** Undefined while the account has no JetStream. */
  limits(): JetStreamLimits | undefined;
  serverLimits(): ServerLimits;
  isOperator(): boolean;
  readonly router: Router;
  readonly advisories: Advisories;
  readonly alarms: ServerAlarms;
  readonly directory: Directory;
  readonly leaders: Leaders;
  readonly claims: StreamClaims;
  readonly outboxes: Pick<StreamOutboxes, "announce">;
  readonly relations: Relations;
  readonly mirrors: Pick<Mirrors, "view">;
  readonly transfers: Transfers;
  readonly statistics: { total: number; errors: number };
  activity(stream: Stream, consumer: Consumer): ConsumerActivity;
  explain(stream: Stream, consumer: Consumer): Explanation | undefined;
  /** How many deliveries earlier leaders made of a consumer that lives only on the leader. */
  sequenceBase(stream: Stream, consumer: Consumer): number;
  /** Ends once the ordered push consumers made so far would be made anew after a restart. */
  willsSaved(): Promise<void> | undefined;
}

export type ConsumerActivity = Activity;

/** The names come from the request's subject, and are empty where it has none. */
export interface ApiRequest {
  readonly stream: string;
  readonly consumer: string;
  readonly filter: string;
  readonly payload: Buffer;
  /** Absent from a request that a node of format 1 has passed on. */
  readonly requester?: Requester | undefined;
}

/** The fields of the response, but for its `type`. */
export type Answer = MaybePromise<object | Refusal>;
export type Handler = (context: ApiContext, request: ApiRequest) => Answer;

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
  readonly handle: Handler;
}

/** Whether its clients may manage the cluster itself. With one account for everyone, all may. */
export function isSystemAccount(context: ApiContext): boolean {
  return context.directory.cluster !== undefined && context.isOperator();
}

export function findDefinition(context: ApiContext, name: string): StreamDefinition | Refusal {
  return context.directory.definitions(context.account).get(name) ?? STREAM_NOT_FOUND;
}

/** Among those that this node leads. */
export function findStream(context: ApiContext, name: string): Stream | Refusal {
  return context.directory.streams(context.account).get(name) ?? STREAM_NOT_FOUND;
}
