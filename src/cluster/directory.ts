import type { StreamConfig } from "../stream/config.js";
import type { Refusal } from "../stream/refusal.js";
import type { Stream } from "../stream/stream.js";

/**
 * The streams of every account. Each `decide` runs once every earlier change has been applied, so what it
 * checks still holds when its answer takes effect.
 */
export interface Directory {
  /** There is one. Streams that exist before it is set are not announced. */
  listener: DirectoryListener | undefined;
  /** By name. */
  streams(account: string): ReadonlyMap<string, Stream>;
  /** Creates the stream of that name, or changes its configuration. */
  putStream(account: string, decide: () => StreamConfig | Refusal): Promise<Stream | Refusal>;
  /** Gives false if it was already gone. */
  deleteStream(stream: Stream): Promise<boolean | Refusal>;
  /** The bytes of all streams together, as `StreamState` counts them, and the most that they may reach. */
  usage(storage: StreamConfig["storage"]): { readonly bytes: number; readonly bytesMax: number };
}

export interface DirectoryListener {
  /** This server now serves the stream. */
  onStreamStarted(stream: Stream): void;
  /** It no longer does. The stream's listener hears nothing more. */
  onStreamStopped(stream: Stream, cause: "deleted" | "shutdown"): void;
}
