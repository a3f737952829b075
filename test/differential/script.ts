// Chooses the next steps of a run from its seed, and from what the stream looks like by now.
import { SeededRandom } from "../sim/platform/random.js";
import { changedConsumer, changedStream, newConsumer, newStream } from "./configs.js";
import { type Answer, api, type Fields, FILTERS, FUTURE, PAST, type Step, STREAM } from "./steps.js";
import { SUBJECTS, type View } from "./steps.js";

const CONSUMERS = ["A", "B", "C"];
const ACKS = ["", "+ACK", "+ACK", "+ACK", "-NAK", "-NAK", '-NAK {"delay":3600000000000}', "+TERM", "+WPI"];

export class Script {
  readonly #random: SeededRandom;
  #view: View = { consumers: [] };
  /** The ack subjects of deliveries, of which most are used once. */
  #deliveries: string[] = [];
  #batches = 0;

  constructor(readonly seed: number) {
    this.#random = new SeededRandom(seed);
  }

  next(view: View): Step[] {
    this.#view = view;
    this.#deliveries = this.#deliveries.filter((subject) => {
      const consumer = this.#existing(subject.split(".")[3]!);
      return consumer !== undefined && consumer.config.ack_policy !== "none";
    });
    const hasConsumers = view.consumers.length > 0;
    const choose = this.#random.weighted<() => Step | Step[]>([
      [view.stream ? 1 : 600, () => api(`STREAM.CREATE.${STREAM}`, newStream(this.#random, STREAM))],
      [5, () => this.#updateStream()],
      [view.stream?.config.sealed ? 15 : 0.5, () => api(`STREAM.DELETE.${STREAM}`)],
      [1, () => this.#otherStream()],
      [3, () => this.#look()],
      [36, () => this.#publish()],
      [view.stream?.config.allow_atomic ? 5 : 0.5, () => this.#batch()],
      [2.5, () => this.#purge()],
      [3, () => this.#deleteMessage()],
      [4, () => api(`STREAM.MSG.GET.${STREAM}`, this.#query())],
      [view.stream?.config.allow_direct ? 6 : 0.3, () => this.#directGet()],
      [hasConsumers ? 8 : 16, () => this.#putConsumer()],
      [1, () => api(`CONSUMER.DELETE.${STREAM}.${this.#consumer()}`)],
      [1, () => this.#pause()],
      [hasConsumers ? 1.5 : 0, () => this.#reset()],
      [hasConsumers ? 16 : 0, () => this.#pull()],
      [this.#deliveries.length > 0 ? 22 : 0, () => this.#ack()],
    ]);
    return [choose()].flat();
  }

  heard(answer: Answer): void {
    for (const { reply } of answer.received ?? []) if (reply) this.#deliveries.push(reply);
  }

  #updateStream(): Step {
    const config = this.#view.stream?.config ?? { name: STREAM };
    return api(`STREAM.UPDATE.${STREAM}`, changedStream(this.#random, config));
  }

  #otherStream(): Step {
    const subjects = this.#random.pick([undefined, ["t.>"], ["t.a", "t.b"], ["*.none.x", "t.a"]]);
    const verb = this.#random.pick(["CREATE", "CREATE", "UPDATE", "DELETE"]);
    return api(`STREAM.${verb}.T`, verb === "DELETE" ? "" : { name: "T", subjects });
  }

  #look(): Step {
    const offset = this.#random.pick([0, 0, 1, 9]);
    const filter = this.#random.pick([...FILTERS, "", "t.a", ">"]);
    return this.#random.pick([
      api("STREAM.NAMES", { offset, subject: filter }),
      api("STREAM.LIST", { offset, subject: filter }),
      api(`STREAM.INFO.${STREAM}`, { offset, subjects_filter: filter }),
      api(`STREAM.INFO.${this.#random.pick([STREAM, "T"])}`, this.#random.pick(["", "{}", "{", "[]"])),
      api(`CONSUMER.NAMES.${STREAM}`, { offset }),
      api(`CONSUMER.LIST.${STREAM}`, { offset }),
      api(
        `CONSUMER.INFO.${STREAM}.${this.#random.pick(CONSUMERS)}`,
        this.#random.pick(["", "{}", '{"a":1}']),
      ),
    ]);
  }

  #publish(more: Record<string, string> = {}, headerChance = 0.35): Step {
    const random = this.#random;
    const counts = this.#view.stream?.config.allow_msg_counter === true && random.chance(0.9);
    const headers = {
      ...(counts && { "Nats-Incr": random.pick(["+1", "+1", "-7", "0", "+99999999999999999999", "1.5"]) }),
      ...(random.chance(headerChance) && this.#header()),
      ...more,
    };
    const payload = counts && random.chance(0.95) ? "" : "x".repeat(random.pick([0, 1, 5, 5, 20, 60]));
    return { kind: "publish", subject: random.pick(SUBJECTS), headers, payload };
  }

  #header(): Record<string, string> {
    const random = this.#random;
    const id = `id${random.integer(1, 5)}`;
    const last = `${this.#view.stream?.state.last_seq ?? 0}`;
    const sequence = random.pick([last, last, "0", `${this.#sequence()}`]);
    return random.weighted<Record<string, string>>([
      [6, { "Nats-Msg-Id": id }],
      [1, { "Nats-Msg-Id": id, "Nats-Expected-Last-Sequence": sequence }],
      [2, { "Nats-Expected-Last-Msg-Id": id }],
      [1, { "Nats-Expected-Stream": random.pick([STREAM, "T"]) }],
      [2, { "Nats-Expected-Last-Sequence": sequence }],
      [3, { "Nats-Expected-Last-Subject-Sequence": sequence }],
      [
        2,
        {
          "Nats-Expected-Last-Subject-Sequence": sequence,
          "Nats-Expected-Last-Subject-Sequence-Subject": random.pick(FILTERS),
        },
      ],
      [3, { "Nats-Rollup": random.pick(["sub", "sub", "sub", "all", "some"]) }],
      [2, { "Nats-TTL": random.pick(["2h", "7200", "never", "0", "-1h", "1ms", "soon"]) }],
      [1, { Colour: "red" }],
    ]);
  }

  #batch(): Step[] {
    const random = this.#random;
    const id = `batch-${this.seed}-${++this.#batches}`;
    const size = random.integer(1, 4);
    const gap = random.chance(0.1) ? 1 : 0;
    return Array.from({ length: size }, (_, index) => {
      const isLast = index === size - 1;
      const headers = {
        "Nats-Batch-Id": id,
        "Nats-Batch-Sequence": `${index + 1 + (isLast ? gap : 0)}`,
        ...(isLast && { "Nats-Batch-Commit": random.pick(["1", "1", "1", "eob"]) }),
      };
      return this.#publish(headers, 0.15);
    });
  }

  #purge(): Step {
    const random = this.#random;
    return api(`STREAM.PURGE.${STREAM}`, {
      ...(random.chance(0.6) && { filter: random.pick(FILTERS) }),
      ...(random.chance(0.4) && { seq: this.#sequence() }),
      ...(random.chance(0.3) && { keep: random.integer(1, 3) }),
    });
  }

  #deleteMessage(): Step {
    return api(`STREAM.MSG.DELETE.${STREAM}`, { seq: this.#sequence(), no_erase: this.#random.chance(0.9) });
  }

  #query(): Fields {
    const random = this.#random;
    const [seq, filter] = [this.#sequence(), random.pick(FILTERS)];
    const start_time = random.pick([PAST, FUTURE]);
    return random.weighted<Fields>([
      [4, { seq }],
      [3, { last_by_subj: filter }],
      [3, { seq, next_by_subj: filter }],
      [1, { next_by_subj: filter }],
      [1, { start_time }],
      [1, random.pick([{}, { seq, last_by_subj: filter }, { seq, start_time }, { seq, no_hdr: true }])],
    ]);
  }

  #directGet(): Step {
    const random = this.#random;
    if (random.chance(0.15))
      return { kind: "direct", subject: `${STREAM}.${random.pick(SUBJECTS)}`, body: "" };
    const batch = random.integer(1, 5);
    const multi_last = [random.pick(FILTERS), random.pick(FILTERS)];
    const body = random.weighted<Fields>([
      [4, this.#query()],
      [2, { batch, seq: this.#sequence() }],
      [2, { batch, seq: this.#sequence(), next_by_subj: random.pick(FILTERS) }],
      [1, { batch, seq: this.#sequence(), max_bytes: 40 }],
      [2, { multi_last }],
      [1, { multi_last, batch }],
      [1, { multi_last, up_to_seq: this.#sequence() }],
    ]);
    return { kind: "direct", subject: STREAM, body };
  }

  #putConsumer(): Step {
    const random = this.#random;
    const name = random.pick(CONSUMERS);
    const existing = this.#existing(name)?.config;
    return api(`CONSUMER.CREATE.${STREAM}.${name}`, {
      stream_name: STREAM,
      config: existing ? changedConsumer(random, existing) : newConsumer(random, name),
      ...(random.chance(0.2) && { action: random.pick(["create", "update"]) }),
      ...(random.chance(0.05) && { pedantic: true }),
    });
  }

  #pause(): Step {
    const body = this.#random.pick(["", { pause_until: PAST }, { pause_until: FUTURE }]);
    return api(`CONSUMER.PAUSE.${STREAM}.${this.#consumer()}`, body);
  }

  /** nats-server is silent about a consumer that is missing, and about acks from before a reset, so neither is sent. */
  #reset(): Step {
    const body = this.#random.chance(0.4) ? "" : { seq: this.#sequence() };
    const { name } = this.#random.pick(this.#view.consumers);
    this.#deliveries = this.#deliveries.filter((subject) => subject.split(".")[3] !== name);
    return api(`CONSUMER.RESET.${STREAM}.${name}`, body);
  }

  #pull(): Step {
    const random = this.#random;
    const { name, config } = random.pick(this.#view.consumers);
    const body = {
      batch: random.integer(1, 4),
      no_wait: true,
      ...(random.chance(0.1) && { max_bytes: random.pick([10, 150, 400]) }),
      ...(random.chance(config.priority_groups ? 0.9 : 0.02) && { group: "g" }),
    };
    return { kind: "pull", consumer: name, body };
  }

  #ack(): Step {
    const random = this.#random;
    const index = random.integer(0, this.#deliveries.length - 1);
    const subject = this.#deliveries[index]!;
    if (random.chance(0.9)) this.#deliveries.splice(index, 1);
    return { kind: "ack", subject, payload: random.pick(ACKS), confirmed: random.chance(0.5) };
  }

  /** In the stream, or just outside it. */
  #sequence(): number {
    const { first_seq = 0, last_seq = 0 } = this.#view.stream?.state ?? {};
    return this.#random.integer(Math.max(0, first_seq - 1), last_seq + 2);
  }

  #consumer(): string {
    const names = this.#view.consumers.map(({ name }) => name);
    return this.#random.pick(names.length > 0 && this.#random.chance(0.9) ? names : CONSUMERS);
  }

  #existing(name: string) {
    return this.#view.consumers.find((consumer) => consumer.name === name);
  }
}
