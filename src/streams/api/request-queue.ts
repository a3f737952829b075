import type { Allocation, Budget } from "../../platform/budget.js";
import type { Endpoint } from "../../routing/message.js";
import { Queue } from "../../support/queue.js";

/** Charged for each request beside its payload, so that one limit bounds their number too. */
const REQUEST_OVERHEAD_BYTES = 1024;
/** A client with this much unanswered is not read from until it has less, so it cannot crowd others out. */
const CLIENT_BYTES_MAX = 4 * 1024 * 1024;
const TOTAL_BYTES_MAX = 128 * 1024 * 1024;

export interface Job {
  readonly payloadBytes: number;
  /** Whether the client's later jobs wait until this one has finished. */
  readonly exclusive: boolean;
  /** Whether it waits until the client's earlier jobs have finished, and not only started. */
  readonly fenced?: boolean | undefined;
  /** It does not start before this resolves, and nor do the client's later jobs. */
  after?: Promise<unknown> | undefined;
  /** Neither throws nor rejects. */
  run(): Promise<void> | undefined;
}

/** One client's unanswered requests. */
interface Lane {
  readonly client: Endpoint;
  readonly waiting: Queue<Job>;
  bytes: number;
  running: number;
  blocked: boolean;
  resumeReads: (() => void) | undefined;
}

/** Starts each client's requests in the order sent. Clients do not wait for one another. */
export class RequestQueue {
  readonly #lanes = new Map<Endpoint, Lane>();
  readonly #memory: Allocation;
  readonly #bytesMax: number;
  readonly #clientBytesMax: number;

  constructor(budget: Budget) {
    this.#memory = budget.allocation("requests");
    this.#bytesMax = budget.share(8, TOTAL_BYTES_MAX);
    this.#clientBytesMax = budget.share(128, CLIENT_BYTES_MAX);
  }

  /** Whether all of the client's requests have been answered, so that another may be at once. */
  isIdle(client: Endpoint): boolean {
    return this.#lanes.size === 0 || !this.#lanes.has(client);
  }

  /** False if the server has too many requests in hand to take this one. */
  submit(client: Endpoint, job: Job): boolean {
    if (this.#memory.bytes + costOf(job) > this.#bytesMax) return false;
    // Most requests are answered at once, and need no lane.
    const runsAtOnce = job.after === undefined && this.isIdle(client);
    const running = runsAtOnce ? job.run() : undefined;
    if (runsAtOnce && running === undefined) return true;
    const lane = this.#laneOf(client);
    this.#charge(lane, costOf(job));
    if (running === undefined) lane.waiting.push(job);
    else this.#await(lane, job, running);
    this.#advance(lane);
    return true;
  }

  /** Drops the requests that have not started. */
  close(): void {
    for (const lane of this.#lanes.values())
      for (let job; (job = lane.waiting.shift());) this.#charge(lane, -costOf(job));
  }

  #laneOf(client: Endpoint): Lane {
    let lane = this.#lanes.get(client);
    if (lane === undefined) {
      lane = { client, waiting: new Queue(), bytes: 0, running: 0, blocked: false, resumeReads: undefined };
      this.#lanes.set(client, lane);
    }
    return lane;
  }

  #advance(lane: Lane): void {
    while (!lane.blocked) {
      const job = lane.waiting.peek();
      if (!job || (job.fenced && lane.running > 0)) break;
      if (job.after) {
        this.#defer(lane, job, job.after);
        break;
      }
      lane.waiting.shift();
      const running = job.run();
      if (running === undefined) this.#charge(lane, -costOf(job));
      else this.#await(lane, job, running);
    }
    if (lane.bytes === 0) this.#lanes.delete(lane.client);
    this.#pace(lane);
  }

  #await(lane: Lane, job: Job, running: Promise<void>): void {
    lane.running++;
    lane.blocked = job.exclusive;
    void running.then(() => this.#finish(lane, job));
  }

  #defer(lane: Lane, job: Job, until: Promise<unknown>): void {
    const resume = (): void => {
      job.after = undefined;
      lane.blocked = false;
      this.#advance(lane);
    };
    lane.blocked = true;
    until.then(resume, resume);
  }

  #finish(lane: Lane, job: Job): void {
    lane.running--;
    if (job.exclusive) lane.blocked = false;
    this.#charge(lane, -costOf(job));
    this.#advance(lane);
  }

  #charge(lane: Lane, bytes: number): void {
    lane.bytes += bytes;
    this.#memory.draw(bytes);
  }

  #pace(lane: Lane): void {
    if (lane.bytes >= this.#clientBytesMax) {
      lane.resumeReads ??= lane.client.holdReads();
      return;
    }
    const { resumeReads } = lane;
    lane.resumeReads = undefined;
    resumeReads?.();
  }
}

function costOf(job: Job): number {
  return job.payloadBytes + REQUEST_OVERHEAD_BYTES;
}
