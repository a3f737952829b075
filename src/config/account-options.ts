import { SubjectTransform } from "../subject/transform.js";

/** Of all of an account's streams, in the whole cluster. `Infinity` is no limit. */
export interface JetStreamLimits {
  /** Bytes count once for each replica. */
  readonly bytesMax: { readonly file: number; readonly memory: number };
  /** The greatest `max_bytes` that one stream may have. */
  readonly streamBytesMax: { readonly file: number; readonly memory: number };
  readonly streamsMax: number;
  /** Of each stream. */
  readonly consumersMax: number;
  readonly ackPendingMax: number;
  readonly requiresMaxBytes: boolean;
}

export const NO_JETSTREAM_LIMITS: JetStreamLimits = {
  bytesMax: { file: Infinity, memory: Infinity },
  streamBytesMax: { file: Infinity, memory: Infinity },
  streamsMax: Infinity,
  consumersMax: Infinity,
  ackPendingMax: Infinity,
  requiresMaxBytes: false,
};

/** `Infinity` is no limit. */
export interface ClientLimits {
  /** In the whole cluster. */
  readonly connectionsMax: number;
  /** Of each connection. */
  readonly subscriptionsMax: number;
  readonly payloadBytesMax: number;
  readonly leafLinksMax: number;
}

export const NO_CLIENT_LIMITS: ClientLimits = {
  connectionsMax: Infinity,
  subscriptionsMax: Infinity,
  payloadBytesMax: Infinity,
  leafLinksMax: Infinity,
};

/** A stream's messages flow to the importer, and a service's requests to the exporter. */
export type SharingKind = "stream" | "service";

export interface ExportOptions {
  readonly kind: SharingKind;
  readonly subject: string;
  /** Who may import it. Empty is everyone. */
  readonly accounts: readonly string[];
  /** Which token, from 1, must be the importer's name; 0 for none. */
  readonly accountTokenPosition: number;
  readonly hasManyResponses: boolean;
  /** How long the way back stays open after a request, and after each response. */
  readonly responseThresholdMs: number;
  readonly allowsTrace: boolean;
}

export interface ImportOptions {
  readonly kind: SharingKind;
  /** The exporter. */
  readonly account: string;
  /** As the exporter knows it. */
  readonly subject: string;
  /** As the importer knows it: a transform's destination. */
  readonly localSubject: string;
  /** A service is told who the requester is, and not only its account. */
  readonly sharesIdentity: boolean;
  readonly allowsTrace: boolean;
}

export interface MappingOptions {
  readonly source: string;
  readonly destinations: readonly MappingDestination[];
}

export interface MappingDestination {
  readonly subject: string;
  readonly percent: number;
  /** Empty for any cluster that has no destinations of its own. */
  readonly cluster: string;
}

/** Where messages that have a sampled `traceparent` header are reported. */
export interface TraceOptions {
  readonly destination: string;
  readonly percent: number;
}

/** One entry of `accounts {}`. Its users are in `AccessOptions.users`. */
export interface AccountOptions {
  readonly name: string;
  /** Undefined leaves it without JetStream. */
  readonly jetstream?: JetStreamLimits | undefined;
  readonly limits?: ClientLimits;
  readonly exports?: readonly ExportOptions[];
  readonly imports?: readonly ImportOptions[];
  readonly mappings?: readonly MappingOptions[];
  readonly trace?: TraceOptions;
}

/** From the subjects of the account that messages leave to those of the one they enter. */
export function importTransformOf({ kind, subject, localSubject }: ImportOptions): SubjectTransform {
  const toImporter = SubjectTransform.reversible(subject, localSubject);
  return kind === "stream" ? toImporter : toImporter.reverse();
}
