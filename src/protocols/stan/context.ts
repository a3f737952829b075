import type { Authenticator } from "../../auth/authenticator.js";
import type { Directory } from "../../streams/directory.js";
import type { StreamingOptions } from "../../config/streaming.js";
import type { Logger } from "../../platform/logger.js";
import type { Platform } from "../../platform/platform.js";
import type { Account } from "../../routing/account.js";

export interface Context {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly account: Account;
  readonly authenticator: Authenticator;
  readonly directory: Directory;
  readonly clusterId: string;
  readonly options: StreamingOptions;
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
