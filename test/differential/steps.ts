// What a run is made of: the steps that are sent, and the parts of the answers that later steps depend on.

export type Fields = Record<string, unknown>;

export type Step =
  | { kind: "api"; subject: string; body: Fields | string }
  | { kind: "publish"; subject: string; headers: Record<string, string>; payload: string }
  | { kind: "direct"; subject: string; body: Fields | string }
  | { kind: "pull"; consumer: string; body: Fields & { batch: number } }
  | { kind: "ack"; subject: string; payload: string; confirmed: boolean };

/** A message or a status, as it reached the client. */
export interface Received {
  subject?: string;
  reply?: string;
  status?: string;
  headers?: Record<string, string[]>;
  payload?: string;
}

/** A JSON reply as it came, or else `received`. */
export interface Answer extends Fields {
  error?: { code: number; err_code: number; description: string };
  received?: Received[];
}

export interface StreamInfo {
  config: Fields;
  state: { messages: number; bytes: number; first_seq: number; last_seq: number; deleted?: number[] };
}

export interface ConsumerInfo {
  name: string;
  config: Fields;
  delivered: { consumer_seq: number; stream_seq: number };
  ack_floor: { consumer_seq: number; stream_seq: number };
  num_ack_pending: number;
  num_redelivered: number;
  num_pending: number;
  num_waiting: number;
  paused?: boolean;
}

/** The stream that the steps work on, as the API shows it between two of them. */
export interface View {
  stream?: StreamInfo;
  consumers: ConsumerInfo[];
}

export const STREAM = "S";

/** No timer may fire during a run, so every duration is an hour or more, and every time is years away. */
export const HOUR = 3_600_000_000_000;
export const PAST = "2001-01-01T00:00:00Z";
export const FUTURE = "2101-01-01T00:00:00Z";

export const SUBJECTS = ["s.a", "s.b", "s.c", "s.a.x", "s.b.x"];
export const FILTERS = [...SUBJECTS, "s.*", "s.>", "s.*.x", "s.a.>", "s.none"];

export function api(subject: string, body: Fields | string = ""): Step {
  return { kind: "api", subject, body };
}
