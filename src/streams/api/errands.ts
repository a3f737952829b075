// Everything that one node's API may ask of another's.
import { BEGIN_RESTORE } from "../features/backup/api.js";
import { DISCARD_STREAM, REVEAL_STREAM, STAGE_STREAM } from "../features/backup/staging.js";
import { TOTAL_USAGE } from "./account-info.js";
import { REMOVE_PEER, REMOVE_SERVER, STEP_DOWN_CATALOG } from "./cluster-admin.js";
import { AWAIT_ERASURE } from "./erasure.js";
import type { Errand } from "./errand.js";
import { DIRECT_GET, STREAM_ERRANDS } from "./forwarded.js";
import {
  CHECK_CONSUMERS,
  CREATE_STREAM,
  DELETE_STREAM,
  SHOW_CHANGED,
  UPDATE_STREAM,
} from "./stream-changes.js";
import { SHOW_STREAMS } from "./streams.js";
import { EXPLAIN_CONSUMER } from "./why.js";

export const ERRANDS: readonly Errand<unknown, unknown>[] = [
  ...STREAM_ERRANDS.values(),
  DIRECT_GET,
  EXPLAIN_CONSUMER,
  CREATE_STREAM,
  UPDATE_STREAM,
  DELETE_STREAM,
  CHECK_CONSUMERS,
  SHOW_CHANGED,
  SHOW_STREAMS,
  STAGE_STREAM,
  BEGIN_RESTORE,
  REVEAL_STREAM,
  DISCARD_STREAM,
  AWAIT_ERASURE,
  TOTAL_USAGE,
  REMOVE_PEER,
  REMOVE_SERVER,
  STEP_DOWN_CATALOG,
];
