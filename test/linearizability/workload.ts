import { setTimeout as sleep } from "node:timers/promises";
import { headers, type NatsConnection } from "@nats-io/transport-node";
import { nowUs, type History } from "./history.js";

export const STREAM = "KV_registers";
export const SUBJECT_PREFIX = "$KV.registers.";

const KEYS = ["a", "b", "c", "d"];
const TIMEOUT_MS = 500;
const PAUSE_MS_MAX = 10;
const NO_MESSAGE_FOUND = 10037;
const WRONG_LAST_SEQUENCE = 10071;

/** One operation at a time, each sent once. It makes its own requests, because a client library retries some. */
export class Worker {
  private readonly lastSeen = new Map<string, number>();
  private writes = 0;

  constructor(
    private readonly client: number,
    private readonly nc: NatsConnection,
    private readonly history: History,
  ) {}

  async run(stop: AbortSignal) {
    while (!stop.aborted) {
      const key = KEYS[Math.floor(Math.random() * KEYS.length)]!;
      const draw = Math.random();
      if (draw < 0.4) await this.get(key);
      else if (draw < 0.55) await this.write("put", key);
      else if (draw < 0.7) await this.write("swap", key);
      // Straight after a read, a swap has a fair chance of winning.
      else if (await this.get(key)) await this.write("swap", key);
      await sleep(Math.random() * PAUSE_MS_MAX);
    }
  }

  /** A read that fails says nothing, and is left out. */
  private async get(key: string) {
    const call = { client: this.client, kind: "get" as const, key, expected: 0, callUs: nowUs() };
    const query = JSON.stringify({ last_by_subj: SUBJECT_PREFIX + key });
    const reply = await this.request(`$JS.API.STREAM.MSG.GET.${STREAM}`, query);
    if (reply?.message === undefined && reply?.error?.err_code !== NO_MESSAGE_FOUND) return false;
    const { seq: revision = 0, data = "" } = reply.message ?? {};
    this.history.answered.push({ ...call, value: atob(data), revision, returnUs: nowUs() });
    this.lastSeen.set(key, revision);
    return true;
  }

  private async write(kind: "put" | "swap", key: string) {
    const expected = kind === "swap" ? (this.lastSeen.get(key) ?? 0) : 0;
    const value = `${this.client}-${++this.writes}`;
    const condition = kind === "swap" ? headers() : undefined;
    condition?.set("Nats-Expected-Last-Subject-Sequence", String(expected));

    const call = { client: this.client, kind, key, expected, value, callUs: nowUs() };
    const reply = await this.request(SUBJECT_PREFIX + key, value, condition);
    if (reply !== undefined && reply.error === undefined) {
      this.history.answered.push({ ...call, revision: reply.seq, returnUs: nowUs() });
      this.lastSeen.set(key, reply.seq);
    } else if (kind === "swap" && reply?.error.err_code === WRONG_LAST_SEQUENCE) {
      this.history.answered.push({ ...call, kind: "refused-swap", revision: 0, returnUs: nowUs() });
    } else {
      this.history.unsettled.push(call);
    }
  }

  private async request(subject: string, body: string, header?: ReturnType<typeof headers>) {
    const reply = await this.nc
      .request(subject, body, { timeout: TIMEOUT_MS, headers: header })
      .catch(() => undefined);
    return reply && JSON.parse(reply.string());
  }
}
