// Every request of the JSON API. A subject that is not here has no responder.
import { ZERO_TIME } from "../../support/time.js";
import { restoreStream, snapshotStream } from "../features/backup/api.js";
import { importStream } from "../features/migration/api.js";
import { accountInfo } from "./account-info.js";
import { removePeer, removeServer, stepDownCatalog, stepDownStream } from "./cluster-admin.js";
import { resetConsumer, unpinConsumer } from "./consumer-control.js";
import { createConsumer, createDurableConsumer } from "./consumer-create.js";
import { consumerInfo, consumerNames, deleteConsumer, listConsumers, pauseConsumer } from "./consumers.js";
import type { ApiEndpoint, Handler } from "./endpoint.js";
import { deleteMessage, getMessage, purgeStream } from "./messages.js";
import { NO_PAGING } from "./paging.js";
import { createStream, deleteStream, updateStream } from "./stream-changes.js";
import { listStreams, streamInfo, streamNames } from "./streams.js";
import { explainConsumer } from "./why.js";

function kind(scope: ApiEndpoint["scope"], effect: ApiEndpoint["effect"]) {
  return (subject: string, response: string, handle: Handler, blank?: object): ApiEndpoint => ({
    subject,
    scope,
    effect,
    response,
    handle,
    blank,
  });
}

const readsCatalog = kind("catalog", "read");
const changesCatalog = kind("catalog", "change");
const readsStream = kind("stream", "read");
const changesStream = kind("stream", "change");
const changesCluster = kind("system", "change");

const NOT_PAUSED = { paused: false, pause_until: ZERO_TIME };

export const ENDPOINTS: readonly ApiEndpoint[] = [
  readsCatalog("INFO", "account_info", accountInfo),
  readsCatalog("STREAM.NAMES", "stream_names", streamNames, NO_PAGING),
  readsCatalog("STREAM.LIST", "stream_list", listStreams, NO_PAGING),
  changesCatalog("STREAM.CREATE.{stream}", "stream_create", createStream),
  changesCatalog("STREAM.UPDATE.{stream}", "stream_update", updateStream),
  changesCatalog("STREAM.DELETE.{stream}", "stream_delete", deleteStream),

  readsStream("STREAM.INFO.{stream}", "stream_info", streamInfo, NO_PAGING),
  readsStream("STREAM.MSG.GET.{stream}", "stream_msg_get", getMessage),
  changesStream("STREAM.MSG.DELETE.{stream}", "stream_msg_delete", deleteMessage),
  changesStream("STREAM.PURGE.{stream}", "stream_purge", purgeStream, { purged: 0 }),

  readsStream("CONSUMER.NAMES.{stream}", "consumer_names", consumerNames, NO_PAGING),
  readsStream("CONSUMER.LIST.{stream}", "consumer_list", listConsumers, NO_PAGING),
  readsStream("CONSUMER.INFO.{stream}.{consumer}", "consumer_info", consumerInfo),
  readsCatalog("CONSUMER.WHY.{stream}.{consumer}", "consumer_why", explainConsumer),
  changesStream("CONSUMER.CREATE.{stream}", "consumer_create", createConsumer),
  changesStream("CONSUMER.CREATE.{stream}.{consumer}", "consumer_create", createConsumer),
  changesStream("CONSUMER.CREATE.{stream}.{consumer}.{filter}", "consumer_create", createConsumer),
  changesStream("CONSUMER.DURABLE.CREATE.{stream}.{consumer}", "consumer_create", createDurableConsumer),
  changesStream("CONSUMER.DELETE.{stream}.{consumer}", "consumer_delete", deleteConsumer),
  changesStream("CONSUMER.PAUSE.{stream}.{consumer}", "consumer_pause", pauseConsumer, NOT_PAUSED),

  changesCatalog("STREAM.PEER.REMOVE.{stream}", "stream_remove_peer", removePeer),
  changesStream("STREAM.LEADER.STEPDOWN.{stream}", "stream_leader_stepdown", stepDownStream),
  changesStream("CONSUMER.LEADER.STEPDOWN.{stream}.{consumer}", "consumer_leader_stepdown", stepDownStream),
  changesCluster("META.LEADER.STEPDOWN", "meta_leader_stepdown", stepDownCatalog),
  changesCluster("SERVER.REMOVE", "meta_server_remove", removeServer),

  // A read is tried again if its answer is lost, and two backups would mix their chunks.
  changesStream("STREAM.SNAPSHOT.{stream}", "stream_snapshot", snapshotStream),
  changesCatalog("STREAM.RESTORE.{stream}", "stream_restore", restoreStream),
  changesStream("STREAM.IMPORT.{stream}", "stream_import", importStream),
  changesStream("CONSUMER.RESET.{stream}.{consumer}", "consumer_reset", resetConsumer, { reset_seq: 0 }),
  changesStream("CONSUMER.UNPIN.{stream}.{consumer}", "consumer_unpin", unpinConsumer),
];
