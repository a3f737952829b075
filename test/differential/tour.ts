// Makes each request of the API succeed and fail, and causes each advisory that a client can cause.
import { createInbox, type Msg } from "@nats-io/transport-node";
import { expect } from "vitest";
import { until } from "../support/server.js";
import type { Peer } from "./peer.js";
import { type Answer, type Fields, FUTURE, HOUR } from "./steps.js";

export async function succeed(peer: Peer, subject: string, body?: Fields): Promise<Answer> {
  const answer = await peer.api(subject, body);
  expect(answer, subject).toHaveProperty("type");
  expect(answer.error, subject).toBeUndefined();
  return answer;
}

export function putConsumer(peer: Peer, name: string, config: Fields = {}): Promise<Answer> {
  return succeed(peer, `CONSUMER.CREATE.S.${name}`, {
    stream_name: "S",
    config: { durable_name: name, ack_policy: "explicit", ack_wait: HOUR, ...config },
  });
}

/** Leaves the stream S, with the consumer A. */
export async function tour(peer: Peer, num_replicas: number): Promise<void> {
  const config = { name: "S", subjects: ["s.>"], num_replicas, allow_atomic: true };
  await succeed(peer, "STREAM.CREATE.S", config);
  await succeed(peer, "STREAM.UPDATE.S", { ...config, max_msgs: 100 });
  for (let seq = 1; seq <= 6; seq++) expect(await peer.request("s.a", "x")).toEqual({ stream: "S", seq });
  const gap = (place: number) => ({ "Nats-Batch-Id": "b", "Nats-Batch-Sequence": `${place}` });
  await peer.request("s.a", "", gap(1));
  expect(await peer.request("s.a", "", gap(3))).toHaveProperty("error");

  await tourConsumers(peer);
  await tourCopies(peer);
  await succeed(peer, "STREAM.MSG.GET.S", { seq: 1 });
  await succeed(peer, "STREAM.MSG.DELETE.S", { seq: 3 });
  await succeed(peer, "STREAM.INFO.S", { deleted_details: true, subjects_filter: ">" });
  await tourBackup(peer);
  await succeed(peer, "STREAM.PURGE.S");
  for (const subject of ["INFO", "STREAM.NAMES", "STREAM.LIST"]) await succeed(peer, subject);
  for (const subject of ["STREAM.NAMES", "STREAM.LIST"]) await succeed(peer, subject, { subject: "none" });
  await tourErrors(peer);
}

async function tourConsumers(peer: Peer): Promise<void> {
  for (const subject of ["CONSUMER.NAMES.S", "CONSUMER.LIST.S"]) await succeed(peer, subject);
  await putConsumer(peer, "A", { max_deliver: 1, sample_freq: "100" });
  const { received } = await peer.perform({ kind: "pull", consumer: "A", body: { batch: 3 } });
  for (const [index, payload] of ["+ACK", "-NAK", "+TERM spoiled"].entries())
    await peer.perform({ kind: "ack", subject: received![index]!.reply!, payload, confirmed: true });

  await putConsumer(peer, "B", { priority_groups: ["g"], priority_policy: "pinned_client" });
  await peer.perform({ kind: "pull", consumer: "B", body: { batch: 1, group: "g" } });
  await putConsumer(peer, "C", { deliver_subject: "push", idle_heartbeat: HOUR, flow_control: true });
  await succeed(peer, "CONSUMER.PAUSE.S.C", { pause_until: FUTURE });
  for (const subject of ["CONSUMER.NAMES.S", "CONSUMER.LIST.S", "CONSUMER.INFO.S.B"])
    await succeed(peer, subject);
  await succeed(peer, "CONSUMER.PAUSE.S.C");
  await succeed(peer, "CONSUMER.UNPIN.S.B", { group: "g" });
  await succeed(peer, "CONSUMER.RESET.S.B", { seq: 2 });
  for (const name of ["B", "C"]) await succeed(peer, `CONSUMER.DELETE.S.${name}`);
}

async function tourCopies(peer: Peer): Promise<void> {
  const origin = { name: "S", subject_transforms: [{ src: "s.>", dest: "copied.>" }] };
  const missing = { name: "missing" };
  for (const copying of [{ mirror: origin }, { sources: [origin, missing] }]) {
    await succeed(peer, "STREAM.CREATE.M", { name: "M", ...copying });
    await until(async () => ((await peer.api("STREAM.INFO.M")).state as Fields).messages === 6);
    await succeed(peer, "STREAM.LIST");
    await succeed(peer, "STREAM.INFO.S");
    await succeed(peer, "STREAM.DELETE.M");
  }
}

async function tourBackup(peer: Peer): Promise<void> {
  const chunks: Msg[] = [];
  const deliver_subject = createInbox();
  peer.nc.subscribe(deliver_subject, {
    callback(_, chunk) {
      chunks.push(chunk);
      chunk.respond();
    },
  });
  const { config, state } = await succeed(peer, "STREAM.SNAPSHOT.S", { deliver_subject });
  await until(() => chunks.at(-1)?.data.length === 0);
  await succeed(peer, "STREAM.DELETE.S");
  const restore = await succeed(peer, "STREAM.RESTORE.S", { config, state });
  let answer: Answer | undefined;
  for (const { data } of chunks) answer = await peer.request(String(restore.deliver_subject), data);
  expect(answer).toMatchObject({ state: { messages: 5 } });
}

const ABOUT_STREAM =
  "CREATE UPDATE DELETE INFO PURGE MSG.GET MSG.DELETE SNAPSHOT RESTORE PEER.REMOVE LEADER.STEPDOWN";
const ABOUT_CONSUMER = "CREATE INFO DELETE PAUSE RESET UNPIN LEADER.STEPDOWN";

async function tourErrors(peer: Peer): Promise<void> {
  const ofMissing = [
    ...ABOUT_STREAM.split(" ").map((verb) => `STREAM.${verb}.missing`),
    ...ABOUT_CONSUMER.split(" ").map((verb) => `CONSUMER.${verb}.missing.missing`),
    "CONSUMER.NAMES.missing",
    "CONSUMER.LIST.missing",
  ];
  for (const subject of ofMissing) expect(await peer.api(subject), subject).toHaveProperty("error");
  for (const subject of [...ofMissing, "STREAM.NAMES", "STREAM.LIST"])
    expect(await peer.api(subject, "not JSON"), subject).toHaveProperty("error");
}
