import type { Permissions } from "../auth/permissions.js";
import type { Rights } from "../auth/rights.js";
import { rewrite } from "../support/headers.js";
import type { Account } from "./account.js";
import type { Message } from "./message.js";
import type { Router } from "./router.js";

type Header = readonly [name: string, value: string];

/** Names the user who chose an MQTT response topic, if that user may answer requests. It is stored with the message. */
export const REQUESTER_HEADER = "Nmqtt-Requester";
const RESPONSE_TOPIC_HEADER = "Nmqtt-Response-Topic";

const NONE: readonly never[] = [];
const SCHEDULE_PREFIX = "Nats-Schedule-";
const SCHEDULE_HEADER = /(?:^|\n)(Nats-Schedule-\w+): *([^\n]*?)\r?(?=\n|$)/g;

/**
 * The subject that keeps a user from publishing here, if there is one. As in nats-server it is judged as it will
 * be routed, or a mapping or a JetStream domain's prefix would be a way round a denial.
 */
export function forbiddenSubject(
  { border }: Router,
  permissions: Permissions,
  subject: string,
): string | undefined {
  if (!border?.mappings) return permissions.mayPublish(subject) ? undefined : subject;
  return border.mappings.outcomes(subject).find((outcome) => !permissions.mayPublish(outcome));
}

/** Those of the subjects that a publish may be routed by which belong to the account's screen. */
export function screenedSubjects(
  { screen, router: { border } }: Account,
  subject: string,
): readonly string[] {
  if (screen === undefined) return NONE;
  const outcomes = border?.mappings?.outcomes(subject) ?? [subject];
  return outcomes.filter((outcome) => outcome.startsWith(screen.prefix));
}

/** For a subject that the server publishes to on a user's behalf, which no mapping or screen will see. */
export function mayAddress({ screen }: Account, permissions: Permissions, subject: string): boolean {
  const isRestricted = permissions.restrictsPublishing || permissions.restrictsSubscribing;
  if (isRestricted && screen !== undefined && subject.startsWith(screen.prefix)) return false;
  return permissions.mayPublish(subject);
}

/** A stream publishes a schedule's target and reads its source, so its author must be allowed to do both. */
export function forbiddenInSchedule(
  permissions: Permissions,
  headers: readonly Header[] = NONE,
): string | undefined {
  for (const [name, subject] of headers) {
    if (name === "Nats-Schedule-Target" && !permissions.mayPublish(subject)) return subject;
    if (name === "Nats-Schedule-Source" && !permissions.mayReceive(subject)) return subject;
  }
  return undefined;
}

/** For a NATS client's message, whose headers may give a device of the same user a topic to respond on. */
export function withRequesterHeader(rights: Rights | undefined, message: Message): Message {
  if (rights?.permissions.responses === undefined) return message;
  const { bytes, start, headerBytes } = message;
  if (!bytes.subarray(start, start + headerBytes).includes(RESPONSE_TOPIC_HEADER)) return message;
  const set = { [REQUESTER_HEADER]: encodeURIComponent(rights.identity.user) };
  return { ...message, ...rewrite(message, { set }) };
}

/** Repeats included, so that it does not matter which of them a stream would take. */
export function scheduleHeadersOf({ bytes, start, headerBytes }: Message): readonly Header[] {
  const block = bytes.subarray(start, start + headerBytes);
  if (!block.includes(SCHEDULE_PREFIX)) return NONE;
  return [...block.toString().matchAll(SCHEDULE_HEADER)].map(([, name = "", value = ""]) => [name, value]);
}
