// What is checked beyond the answers to the workload's own operations.
import { type ConsumerInfo, parse, type StreamInfo } from "./client/jetstream.js";
import type { Session } from "./client/session.js";
import type { Deployment } from "./deployment.js";
import type { Operation } from "./model/operations.js";
import { demand } from "./violation.js";
import { outstandingAcks } from "./workload/acks.js";
import { GROUPS } from "./workload/settings.js";

const DRAIN_BATCH = 200;
/** More than any age limit, duplicate window, ack wait or backoff of the workload. */
const TICKS_TO_QUIET = 4;

/** Compares all that can be seen of a stream with the model, which also settles what a crash left in doubt. */
export async function checkStream(session: Session): Promise<void> {
  await session.perform({ kind: "streamInfo" });
  await session.perform(...GROUPS.map((consumer): Operation => ({ kind: "consumerInfo", consumer })));
  const entries = session.model.streams.flatMap((stream) => stream?.entries ?? []);
  const sequences = new Set(entries.map(({ sequence }) => sequence));
  await session.perform(...[...sequences].map((sequence): Operation => ({ kind: "get", sequence })));
  for (const consumer of session.model.streams[0]?.consumers.keys() ?? []) {
    await checkPosition(session, consumer);
    await checkAckFloor(session, consumer);
  }
}

async function checkAckFloor(session: Session, consumer: string): Promise<void> {
  const { ack_floor } = await inquire<ConsumerInfo>(session, { kind: "consumerInfo", consumer });
  const isBelowItsWork = session.model.streams.some((stream) => {
    const model = stream?.consumers.get(consumer);
    if (model === undefined || model.settings.ack_policy === "none") return true;
    const work = [...model.leases.keys(), ...model.undelivered.map(({ sequence }) => sequence)];
    return work.every((sequence) => sequence > ack_floor.stream_seq);
  });
  demand(
    isBelowItsWork,
    `${session.stream}: consumer ${consumer} has an ack floor above an unacknowledged message`,
  );
}

/** Holds whatever has happened, damage included. */
export async function checkPosition(session: Session, consumer: string): Promise<void> {
  const { delivered, ack_floor, num_ack_pending } = await inquire<ConsumerInfo>(session, {
    kind: "consumerInfo",
    consumer,
  });
  const { state } = await inquire<StreamInfo>(session, { kind: "streamInfo" });
  const name = `${session.stream}: consumer ${consumer}`;
  demand(
    delivered.stream_seq <= state.last_seq,
    `${name} is at ${delivered.stream_seq}, ahead of its stream`,
  );
  demand(ack_floor.stream_seq <= delivered.stream_seq, `${name} has an ack floor above its deliveries`);
  demand(ack_floor.consumer_seq <= delivered.consumer_seq, `${name} has more acks than deliveries`);
  demand(num_ack_pending <= state.messages, `${name} awaits acks of messages that are gone`);
}

/** A request outside the model that has to succeed. */
export async function inquire<Reply extends Pick<StreamInfo, "error">>(
  session: Session,
  operation: Operation,
): Promise<Reply> {
  const received = await session.request(operation);
  demand(received !== undefined, `${session.stream}: the connection closed during ${operation.kind}`);
  const reply = parse<Reply>(received);
  demand(reply.error === undefined, `${session.stream}: ${operation.kind} got ${reply.error?.description}`);
  return reply;
}

/** With no more faults, a client that acks all it gets leaves every consumer with nothing to do. */
export async function checkConsumersDrain(deployment: Deployment): Promise<void> {
  const { sessions } = deployment;
  for (let tick = 0; tick <= TICKS_TO_QUIET; tick++) {
    for (const session of sessions) await drain(session);
    if (sessions.every(isDrained)) break;
    await deployment.nextTick();
  }
  demand(sessions.every(isDrained), "a consumer did not drain");
  await Promise.all(sessions.map(checkStream));
}

export async function checkIdleCostsNothing(deployment: Deployment): Promise<void> {
  const { hosts, sessions } = deployment;
  for (const session of sessions) session.client.close();
  for (let tick = 0; tick < TICKS_TO_QUIET; tick++) await deployment.nextTick();
  const operations = hosts.map(({ machine }) => machine.disk.counts.operations);
  await deployment.nextTick();
  for (const [index, { machine }] of hosts.entries()) {
    demand(machine.disk.counts.operations === operations[index], "an idle server used its disk");
    demand(machine.liveTimers === 0, `an idle server holds ${machine.liveTimers} timers`);
  }
}

async function drain(session: Session): Promise<void> {
  for (const consumer of session.model.streams[0]?.consumers.keys() ?? []) {
    for (;;) {
      demand(session.connected, `${session.stream}: the server closed the connection`);
      await session.perform(...outstandingAcks(session, consumer));
      if (session.model.deliverable(consumer, 1) === 0) break;
      await session.receive(consumer, session.model.deliverable(consumer, DRAIN_BATCH));
    }
  }
}

function isDrained(session: Session): boolean {
  return session.model.streams
    .flatMap((stream) => [...(stream?.consumers.values() ?? [])])
    .every(({ undelivered, leases }) => undelivered.length + leases.size === 0);
}
