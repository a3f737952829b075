/** `jetstream { limits }`, which hold for every account. Infinity is no limit. */
export interface ServerLimits {
  /** A consumer's `max_ack_pending`. */
  readonly ackPendingMax: number;
  /** A pull consumer's `max_batch`. */
  readonly requestBatchMax: number;
  /** A stream's `duplicate_window`. */
  readonly duplicateWindowMsMax: number;
  /** On one server. Consumers are not counted, since they have no log of their own. */
  readonly replicatedStreamsMax: number;
  readonly batch: BatchLimits;
}

/** Of batched publishes. An undefined count leaves it to each kind of batch. */
export interface BatchLimits {
  readonly perStreamMax?: number | undefined;
  readonly perNodeMax?: number | undefined;
  /** Of an atomic batch. */
  readonly messagesMax: number;
  /** A batch that has had no message for this long is abandoned. */
  readonly idleMsMax: number;
}

export const DEFAULT_SERVER_LIMITS: ServerLimits = {
  ackPendingMax: Infinity,
  requestBatchMax: Infinity,
  duplicateWindowMsMax: Infinity,
  replicatedStreamsMax: Infinity,
  batch: { messagesMax: 1000, idleMsMax: 10_000 },
};
