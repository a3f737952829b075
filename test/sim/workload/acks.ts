import type { Session } from "../client/session.js";
import type { Acknowledge } from "../model/operations.js";

const BURST_MAX = 12;

/** Plain, confirmed acks of everything that the client has received from the consumer and not yet settled. */
export function outstandingAcks(session: Session, consumer: string): Acknowledge[] {
  return [...(session.replySubjects.get(consumer) ?? [])]
    .filter(([sequence]) =>
      session.model.streams.every((stream) => stream?.consumers.get(consumer)?.leases.has(sequence)),
    )
    .map(([sequence, replySubject]) => ({
      kind: "acknowledge",
      consumer,
      sequence,
      verb: "ack",
      delayTicks: 0,
      replySubject,
      confirmed: true,
    }));
}

/** Whether the message is certainly not up for redelivery. */
export function isLeased(session: Session, { consumer, sequence }: Acknowledge): boolean {
  return session.model.streams.every(
    (stream) =>
      stream !== undefined &&
      (stream.consumers.get(consumer)?.leases.get(sequence)?.dueTick ?? 0) > stream.tick,
  );
}

/** A burst of acks of every kind. The last is confirmed, which tells the client that all were stored. */
export function drawAcks(session: Session, consumer: string): Acknowledge[] {
  const { random } = session.world;
  const share = random.pick([0.3, 0.8, 1]);
  const chosen = outstandingAcks(session, consumer)
    .filter(() => random.chance(share))
    .slice(0, BURST_MAX);
  if (random.chance(0.3)) chosen.reverse();
  return chosen.map((ack, index) => ({
    ...ack,
    ...drawVerb(session, ack),
    confirmed: index === chosen.length - 1 || random.chance(0.4),
  }));
}

function drawVerb(session: Session, ack: Acknowledge): Partial<Acknowledge> {
  const { random } = session.world;
  const settings = session.model.streams[0]?.consumers.get(ack.consumer)?.settings;
  if (settings?.ack_policy !== "explicit") return {};
  const leased = isLeased(session, ack) ? 1 : 0;
  return random.weighted<Partial<Acknowledge>>([
    [12, { verb: "ack" }],
    [1, { verb: "term" }],
    [2 * leased, { verb: "nak" }],
    [settings.backoff === undefined ? leased : 0, { verb: "nak", delayTicks: random.integer(1, 2) }],
    [leased, { verb: "progress" }],
  ]);
}
