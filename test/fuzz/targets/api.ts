// Requests of the JSON API, publishes, pulls and acks, to the real server, with restarts and changes of its clock
// between them. The input's bytes choose each step, and each value from a list of edges.
import assert from "node:assert/strict";
import { backUp, restore } from "../../sim/client/backup.js";
import { SeededRandom } from "../../sim/platform/index.js";
import { runToEnd } from "../../sim/run-to-end.js";
import { Site } from "../sample-store.js";

export const GUIDES = ["jetstream/", "stream/", "subject/", "support/json", "support/time"];
export const WORDS = ["\\ud83d", "\\udc00", '"filter_subject":', '"config":', "null", "1e21", "-1"];

const STEPS_MAX = 60;
const SIMULATED_MS_MAX = 3_600_000;
const DAY_MS = 86_400_000;

// Each value is JSON as it is sent, since neither these integers nor these escapes would survive being parsed.
const quoted = (texts: readonly string[]): string[] => texts.map((text) => `"${text}"`);
const TOKENS = ["a", "b", "é", "😀", "\ufffd"];
const FILTERS = quoted([
  "S.>",
  "S.*",
  "S.*.*",
  "S.a",
  "S.a.>",
  "S.*.b",
  "S.é",
  "S.😀",
  "S.\\ud83d\\ude00",
  "S.\\ufffd",
  "S.\\ud83d",
  "S.\\ude00.*",
  "S.*.\\ud83d",
  "S.",
  "S..a",
  ">",
  "",
  "S.a*",
]);
const COUNTS = [
  "1",
  "2",
  "3",
  "0",
  "100",
  "-1",
  "2147483648",
  "4503599627370496",
  "9007199254740993",
  "9223372036854775807",
  "-9223372036854775808",
  "18446744073709551615",
  "1e3",
  "1.5",
];
const DURATIONS = [
  "1000000000",
  "100000000",
  "3000000000",
  "60000000000",
  "0",
  "1",
  "-1",
  "2147483648000000",
  "9223372036854775807",
  "-9223372036854775808",
];
const TIMES = [
  "2030-01-01T00:00:01Z",
  "2030-01-01T02:00:05+02:00",
  "2030-01-02T00:00:00Z",
  "0001-01-01T00:00:00Z",
  "0000-01-01T00:00:00+23:59",
  "1677-09-21T00:12:43Z",
  "1969-12-31T23:59:59.999999999Z",
  "1970-01-01T00:00:00Z",
  "2262-04-12T00:00:00Z",
  "9999-12-31T23:59:59Z",
  "9999-12-31T23:59:59-23:59",
];
const FLAGS = ["true", "false"];
const TEXTS = quoted(["x", "\\ud83d", "\\\\ud83d", "😀"]);
const METADATA = [
  '{"holdfast.order":"subject"}',
  '{"holdfast.order":"stream"}',
  '{"holdfast.dead_letter":"T.\\ud83d"}',
  '{"\\ud83d":"a","\\ud83e":"\\udc00"}',
  '{"__proto__":"a"}',
  '{"$digits":"1234567890123456"}',
];

type Fields = Readonly<Record<string, readonly string[]>>;

const STREAM_FIELDS: Fields = {
  retention: quoted(["limits", "interest", "workqueue"]),
  storage: quoted(["file", "memory"]),
  discard: quoted(["old", "new"]),
  ...each(["max_msgs", "max_bytes", "max_msgs_per_subject", "max_consumers", "first_seq"], COUNTS),
  ...each(["max_age", "duplicate_window", "subject_delete_marker_ttl"], DURATIONS),
  ...each(["allow_msg_ttl", "allow_msg_schedules", "allow_rollup_hdrs", "allow_direct", "sealed"], FLAGS),
  description: TEXTS,
  metadata: METADATA,
  subject_transform: FILTERS.map((dest) => `{"src":"S.a","dest":${dest}}`),
  republish: FILTERS.map((src) => `{"src":${src},"dest":"out"}`),
};
const ORIGIN_FIELDS: Fields = {
  filter_subject: FILTERS,
  opt_start_seq: COUNTS,
  opt_start_time: quoted(TIMES),
};
const CONSUMER_FIELDS: Fields = {
  filter_subject: FILTERS,
  filter_subjects: FILTERS.map((filter) => `[${filter},"S.b.a"]`),
  ack_policy: quoted(["explicit", "all", "none"]),
  deliver_policy: [
    ...quoted(["all", "last", "new", "last_per_subject"]),
    ...COUNTS.map((sequence) => `"by_start_sequence","opt_start_seq":${sequence}`),
    ...TIMES.map((time) => `"by_start_time","opt_start_time":"${time}"`),
  ],
  replay_policy: quoted(["instant", "original"]),
  ...each(["max_deliver", "max_ack_pending", "max_batch", "max_bytes"], COUNTS),
  ...each(["ack_wait", "inactive_threshold", "max_expires"], DURATIONS),
  backoff: DURATIONS.map((step) => `[1000000000,${step}]`),
  pause_until: quoted(TIMES),
  description: TEXTS,
  metadata: METADATA,
};
const GET_FIELDS: Fields = {
  seq: COUNTS,
  start_time: quoted(TIMES),
  next_by_subj: FILTERS,
  last_by_subj: FILTERS,
};
const PULL_FIELDS: Fields = { batch: COUNTS, max_bytes: COUNTS, expires: DURATIONS, no_wait: FLAGS };
const HEADERS = [
  "",
  "",
  "",
  "Nats-Msg-Id: 1",
  "Nats-Msg-Id: 2",
  "Nats-Rollup: sub",
  "Nats-Rollup: all",
  ...["1", "never", "2562047h", "999999999999999999"].map((ttl) => `Nats-TTL: ${ttl}`),
  ...["@every 2s", "@every 2562047h", "0 0 0 29 2 *", "*/5 * * * * *", ...TIMES.map((at) => `@at ${at}`)].map(
    (pattern) => `Nats-Schedule: ${pattern}\r\nNats-Schedule-Target: S.b.b`,
  ),
];
const ACKS = ["+ACK", "-NAK", "+TERM", "+WPI", ...DURATIONS.map((delay) => `-NAK {"delay":${delay}}`)];

function each(names: readonly string[], values: readonly string[]): Fields {
  return Object.fromEntries(names.map((name) => [name, values]));
}

export function seeds(): Buffer[] {
  return Array.from({ length: 20 }, (_, seed) => new SeededRandom(seed).bytes(300));
}

export async function fuzz(input: Buffer): Promise<void> {
  const site = new Site();
  await runToEnd(site.world, new Script(site, input).run(), SIMULATED_MS_MAX);
}

interface Answer {
  readonly state?: { readonly messages: number; readonly last_seq: number };
  readonly config?: { readonly storage: string };
  readonly consumers?: readonly {
    readonly name: string;
    readonly num_pending: number;
    readonly config: { readonly inactive_threshold?: number };
  }[];
}

class Script {
  #at = 0;
  readonly #ackSubjects: string[] = [];

  constructor(
    private readonly site: Site,
    private readonly input: Buffer,
  ) {}

  async run(): Promise<void> {
    const { site } = this;
    await site.start();
    await this.#putStream("CREATE");
    for (let step = 0; step < STEPS_MAX && this.#at < this.input.length; step++) {
      await this.#pick(this.#steps)();
      assert.equal(site.failure, undefined);
      assert.deepEqual(site.logger.errors, []);
    }
    await this.#restart();
  }

  readonly #steps: readonly (() => Promise<unknown>)[] = [
    ...Array.from({ length: 5 }, () => () => this.#publish()),
    ...Array.from({ length: 3 }, () => () => this.#putConsumer()),
    ...Array.from({ length: 3 }, () => () => this.#pull()),
    () => this.#acknowledge(),
    () => this.#putStream(this.#pick(["UPDATE", "CREATE"])),
    () => this.#putCopy(),
    () => this.#api("STREAM.PURGE.S", this.#object({ filter: FILTERS, seq: COUNTS, keep: COUNTS })),
    () => this.#api("STREAM.MSG.DELETE.S", this.#object({ seq: COUNTS, no_erase: FLAGS })),
    () => this.#api("STREAM.MSG.GET.S", this.#object(GET_FIELDS)),
    () => this.#api(`STREAM.INFO.${this.#pick(["S", "T"])}`, this.#object({ subjects_filter: FILTERS })),
    () => this.#api(`CONSUMER.PAUSE.S.${this.#name()}`, this.#object({ pause_until: quoted(TIMES) })),
    () => this.#api(`CONSUMER.RESET.S.${this.#name()}`, this.#object({ seq: COUNTS })),
    () => this.#api(`CONSUMER.${this.#pick(["WHY", "INFO", "DELETE"])}.S.${this.#name()}`, ""),
    () => this.#api(this.#pick(["CONSUMER.CREATE.S", "STREAM.UPDATE.S", "STREAM.PURGE.S"]), this.#text()),
    () => this.site.world.sleep(this.#pick([100, 1100, 4000])),
    async () => (this.site.machine.clockOffsetMs = this.#pick([0, DAY_MS, -DAY_MS, 2000])),
    () => this.#restart(),
    () => this.#backUpAndRestore(),
  ];

  #putStream(verb: string): Promise<Answer> {
    return this.#api(`STREAM.${verb}.S`, this.#object(STREAM_FIELDS, '"name":"S"', '"subjects":["S.>"]'));
  }

  #putCopy(): Promise<Answer> {
    const origin = this.#object(ORIGIN_FIELDS, '"name":"S"');
    const role = this.#pick([`"mirror":${origin}`, `"subjects":["T.>"],"sources":[${origin}]`]);
    return this.#api("STREAM.CREATE.T", this.#object({ max_age: DURATIONS }, '"name":"T"', role));
  }

  #putConsumer(): Promise<Answer> {
    const name = this.#name();
    const [subject, naming] = this.#pick([
      [`S.${name}`, `"durable_name":"${name}"`],
      ["S", `"name":${this.#pick(TEXTS)}`],
    ] as const);
    const config = this.#object(CONSUMER_FIELDS, naming, '"ack_policy":"explicit"');
    return this.#api(`CONSUMER.CREATE.${subject}`, `{"stream_name":"S","config":${config}}`);
  }

  async #publish(): Promise<void> {
    const tokens = Array.from({ length: this.#pick([1, 2]) }, () => this.#pick(TOKENS));
    const header = this.#pick(HEADERS);
    checkJson(await this.site.ask(`S.${tokens.join(".")}`, "x", header && `NATS/1.0\r\n${header}\r\n\r\n`));
  }

  async #pull(): Promise<void> {
    const client = this.site.client!;
    const inbox = client.newInbox();
    client.subscribe(inbox, ({ reply, headerBlock }) => {
      assert.doesNotMatch(reply + headerBlock.toString(), /\de\+|NaN|Infinity/);
      if (reply !== "") this.#ackSubjects.push(reply);
    });
    const subject = `$JS.API.CONSUMER.MSG.NEXT.S.${this.#name()}`;
    client.publish({ subject, payload: this.#object(PULL_FIELDS) }, inbox);
    await this.site.world.sleep(20);
  }

  async #acknowledge(): Promise<void> {
    if (this.#ackSubjects.length === 0) return;
    this.site.client!.publish({ subject: this.#pick(this.#ackSubjects), payload: this.#pick(ACKS) });
    await this.site.world.sleep(20);
  }

  /** A start counts each consumer's messages afresh, which must give what was kept up message by message. */
  async #restart(): Promise<void> {
    const { site } = this;
    const before = await this.#survey();
    if (this.#pick([true, false])) await site.server!.close();
    site.machine.powerCut();
    await site.start();
    const after = await this.#survey();
    if (before === undefined) return;
    assert(after !== undefined && after.state.last_seq >= before.state.last_seq, "a message was lost");
    if (before.state.messages !== after.state.messages || before.state.last_seq !== after.state.last_seq)
      return;
    if (before.pending && after.pending) assert.deepEqual(after.pending, before.pending);
  }

  /** Undefined unless the stream is on disk. It has no counts unless the stream stood still while they were read. */
  async #survey() {
    const { state, config } = await this.#api("STREAM.INFO.S", "");
    const { consumers = [] } = await this.#api("CONSUMER.LIST.S", "");
    if (state === undefined || config?.storage !== "file") return undefined;
    for (const { num_pending } of consumers) assert(num_pending >= 0, "a count is negative");
    const lasting = consumers.filter((consumer) => consumer.config.inactive_threshold === undefined);
    const { state: later } = await this.#api("STREAM.INFO.S", "");
    const isStill = later?.messages === state.messages && later.last_seq === state.last_seq;
    return {
      state,
      pending: isStill ? lasting.map(({ name, num_pending }) => [name, num_pending]) : undefined,
    };
  }

  async #backUpAndRestore(): Promise<void> {
    const client = this.site.client!;
    const backup = await backUp(client, "S");
    if (typeof backup === "string") return;
    await this.#api("STREAM.DELETE.S", "");
    // A limit may refuse the stream, but nothing may be wrong with its archive.
    const restored = await restore(client, backup);
    if (typeof restored === "string") assert.doesNotMatch(restored, /archive/);
    await this.#putStream("CREATE");
  }

  async #api(subject: string, body: string): Promise<Answer> {
    return checkJson(await this.site.ask(`$JS.API.${subject}`, body));
  }

  #object(fields: Fields, ...fixed: string[]): string {
    const chosen = Array.from({ length: this.#pick([1, 2, 0, 3]) }, () => {
      const [name, values] = this.#pick(Object.entries(fields));
      return `"${name}":${this.#pick(values)}`;
    });
    return `{${[...fixed, ...chosen].join(",")}}`;
  }

  #name(): string {
    return this.#pick(["C", "D"]);
  }

  #text(): string {
    const length = this.#byte() % 64;
    return this.input.toString("utf8", this.#at, (this.#at += length));
  }

  #pick<Choice>(choices: readonly Choice[]): Choice {
    return choices[this.#byte() % choices.length]!;
  }

  #byte(): number {
    return this.input[this.#at++] ?? 0;
  }
}

/** A typed client has to be able to read every string, integer and time. */
function checkJson(json = ""): Answer {
  if (json === "") return {};
  const numbers = json.replace(/"(?:[^"\\]|\\.)*"/g, "").match(/-?\d[\d.eE+-]*/g) ?? [];
  for (const number of numbers)
    assert(
      /^-?\d+$/.test(number) && BigInt.asIntN(64, BigInt(number)) === BigInt(number),
      `${number} in ${json}`,
    );
  return JSON.parse(json, (key, value: unknown) => {
    assert(key.isWellFormed() && (typeof value !== "string" || value.isWellFormed()), json);
    if (/^(?:created|ts|time)$|_(?:ts|time|until)$|^last_active$/.test(key))
      assert.match(String(value), /^\d{4}-\d\d-\d\dT/);
    return value;
  }) as Answer;
}
