import type { Authenticator } from "../../auth/authenticator.js";
import type { StreamingOptions } from "../../config/streaming.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { TaskScope } from "../../platform/task-scope.js";
import type { Account } from "../../routing/account.js";
import { type Endpoint, innerEndpoint, type Message, messageOf } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import type { Directory } from "../../streams/directory.js";

export interface Context {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly account: Account;
  readonly authenticator: Authenticator;
  readonly directory: Directory;
  readonly clusterId: string;
  readonly options: StreamingOptions;
}

/** For one server's time as the one that serves. Its timers and its listening end with `tasks`. */
export interface ServiceContext extends Context {
  readonly tasks: TaskScope;
}

const ID_BYTES = 10;
const REPLICAS_DEFAULT_MAX = 3;

export function newId({ platform }: Context): string {
  return platform.random.bytes(ID_BYTES).toString("hex");
}

/** For a stream that is about to be created. */
export function replicaCount({ directory, options }: Context): number {
  const members = directory.cluster?.members().length ?? 1;
  return options.streamingReplicas ?? Math.min(members, REPLICAS_DEFAULT_MAX);
}

// The front end's dealings with the router.

export type MessageHandler = (message: Message) => void;

const SENDER: Endpoint = { ...innerEndpoint(), isServer: true };

/** Subscribes as a client would, until the result is called. JetStream sends to nothing else. */
export function listenAsClient(
  router: Router,
  subject: string,
  handle: MessageHandler,
  endpoint: Endpoint = innerEndpoint(),
): () => void {
  const deliver = (message: Message): boolean => {
    handle(message);
    return true;
  };
  const subscription = { subject, queue: "", endpoint, deliver };
  router.subscribe(subscription);
  return () => router.unsubscribe(subscription);
}

/** Clients choose their inboxes, so this is sent as a client's message, and reaches no stream, API or imported service. */
export function sendToClient(router: Router, inbox: string, bytes: Buffer, reply = ""): boolean {
  return inbox !== "" && router.publishTo(inbox, messageOf(inbox, bytes, reply, SENDER));
}

/** A wildcard does not count: someone who watches all traffic is not the inbox's owner. */
export function countListeners(router: Router, inbox: string): number {
  return router.subscribers(inbox).filter(({ endpoint, subject }) => endpoint && subject === inbox).length;
}

const ACK_SUBJECT = /^\$JS\.ACK\.[^.]+\.[^.]+\.(\d{1,15})\.(\d{1,16})\.\d+\.(\d{1,19})\.(\d+)$/;

interface DeliveryStamp {
  readonly deliveryCount: number;
  readonly sequence: number;
  /** Nanoseconds since 1970, in decimal. */
  readonly time: string;
  readonly pendingCount: number;
}

/** What a consumer says of a delivery in its reply subject; undefined for any other message. */
export function stampOf({ reply }: Message): DeliveryStamp | undefined {
  const [, deliveries, sequence, time, pending] = ACK_SUBJECT.exec(reply) ?? [];
  if (time === undefined) return undefined;
  return {
    deliveryCount: Number(deliveries),
    sequence: Number(sequence),
    time,
    pendingCount: Number(pending),
  };
}
