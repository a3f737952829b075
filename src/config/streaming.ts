import { isLiteralSubject, isSubjectSubset, subjectMatches } from "../subject/syntax.js";

/** 0 is no limit. */
export interface ChannelLimits {
  readonly messagesMax: number;
  readonly bytesMax: number;
  readonly ageMsMax: number;
  readonly subscriptionsMax: number;
}

export interface StoreLimits extends ChannelLimits {
  /** 0 is no limit. */
  readonly channelsMax: number;
  /** By a channel's name, which may hold wildcards. */
  readonly channels: ReadonlyMap<string, Partial<ChannelLimits>>;
}

/** NATS Streaming's part of a server's options. */
export interface StreamingOptions {
  /** Undefined serves no NATS Streaming. */
  readonly streamingClusterId: string | undefined;
  /** NATS Streaming is served in the account of this user. Undefined is the global account. */
  readonly streamingUser?: string | undefined;
  readonly streamingDiscoverPrefix: string;
  readonly streamingLimits: StoreLimits;
  /** Of each new channel. Undefined leaves it to the size of the cluster. */
  readonly streamingReplicas: number | undefined;
  readonly streamingHeartbeatIntervalMs: number;
  readonly streamingHeartbeatTimeoutMs: number;
  /** A client that misses more in a row is closed. */
  readonly streamingHeartbeatsMissedMax: number;
  /** Whether a client's second subscription under a durable name replaces its first, or is refused. */
  readonly streamingReplacesDurables: boolean;
}

export const DEFAULT_CLUSTER_ID = "test-cluster";
export const CLUSTER_ID_RULE = "a name of up to 255 characters without spaces or wildcards";

/** nats-streaming-server's, but for its gigabyte a channel: a stream's `max_bytes` reserves that much of the store. */
export const DEFAULT_STREAMING_OPTIONS: StreamingOptions = {
  streamingClusterId: undefined,
  streamingDiscoverPrefix: "_STAN.discover",
  streamingLimits: {
    channelsMax: 100,
    messagesMax: 1_000_000,
    bytesMax: 0,
    ageMsMax: 0,
    subscriptionsMax: 1000,
    channels: new Map(),
  },
  streamingReplicas: undefined,
  streamingHeartbeatIntervalMs: 30_000,
  streamingHeartbeatTimeoutMs: 10_000,
  streamingHeartbeatsMissedMax: 10,
  streamingReplacesDurables: false,
};

/** It goes into subjects. */
export function isClusterId(id: string): boolean {
  return id.length <= 255 && isLiteralSubject(id);
}

/** A narrower name's limits win over a wider one's, and what none of them sets is the store's. */
export function limitsOfChannel(store: StoreLimits, channel: string): ChannelLimits {
  const filters = [...store.channels.keys()].filter((filter) => subjectMatches(filter, channel));
  const depthOf = (filter: string): number =>
    filters.filter((other) => isSubjectSubset(filter, other)).length;
  return filters
    .toSorted((a, b) => depthOf(a) - depthOf(b))
    .reduce<ChannelLimits>((limits, filter) => ({ ...limits, ...store.channels.get(filter) }), store);
}

export function streamingProblems(options: StreamingOptions & { readonly jetstream: boolean }): string[] {
  if (options.streamingClusterId === undefined || options.jetstream) return [];
  return ["NATS Streaming keeps its channels in JetStream, which is turned off"];
}
