import { expect } from "vitest";
import { jetstreamClient, runExecutable } from "../support/server.js";

export const HOUR = 3600e9;

/** The official client, with short verbs that work the same on either server. */
export async function clientOf(server: { url: string }, options = {}) {
  const { nc, js, jsm } = await jetstreamClient(server, options);
  const api = async (subject: string, body?: object) =>
    (await nc.request(`$JS.API.${subject}`, body && JSON.stringify(body), { timeout: 20_000 })).json();
  const t = {
    nc,
    js,
    jsm,
    api,
    state: async (stream: string) => (await jsm.streams.info(stream)).state,

    async publish(count: number, subjectOf: (index: number) => string) {
      for (let start = 0; start < count; start += 500) {
        const length = Math.min(500, count - start);
        await Promise.all(
          Array.from({ length }, (_, at) =>
            js.publish(subjectOf(start + at), `m${start + at}`, { timeout: 20_000 }),
          ),
        );
      }
    },

    consumer: (stream: string, name: string, config = {}) =>
      jsm.consumers.add(stream, { durable_name: name, ack_policy: "explicit", ack_wait: HOUR, ...config }),

    /** Takes that many, acknowledges all but the `kept` sequences, and gives the sequences of all. */
    async take(stream: string, name: string, count: number, kept: number[] = []) {
      const sequences: number[] = [];
      while (sequences.length < count) {
        const message = await nc.request(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${name}`, "", {
          // A delivery comes on its own subject, by which a shared inbox could not tell whose it is.
          noMux: true,
          timeout: 20_000,
        });
        sequences.push(Number(message.reply!.split(".")[5]));
        if (!kept.includes(sequences.at(-1)!)) await nc.request(message.reply!, "+ACK", { timeout: 20_000 });
      }
      return sequences;
    },

    /** Every sequence's answer, asked for one by one and so in another way than the migration does. */
    async contents(stream: string) {
      const { first_seq, last_seq } = await t.state(stream);
      const messages: unknown[] = [];
      for (let start = Math.max(1, first_seq); start <= last_seq; start += 200) {
        const length = Math.min(200, last_seq - start + 1);
        const answers = await Promise.all(
          Array.from({ length }, (_, at) => api(`STREAM.MSG.GET.${stream}`, { seq: start + at })),
        );
        for (const { message } of answers) if (message) messages.push({ hdrs: "", data: "", ...message });
      }
      return { last_seq, messages };
    },
  };
  return t;
}

export type Client = Awaited<ReturnType<typeof clientOf>>;

export async function expectSameStreams(source: Client, target: Client) {
  for (const name of await source.jsm.streams.names().next())
    expect(await target.contents(name), name).toEqual(await source.contents(name));
}

/** Gives the exit code, and each stream's report by its name. */
export async function migrate(from: { url: string }, to: { url: string }, ...flags: string[]) {
  const { code, stdout, stderr } = await runExecutable([
    "migrate",
    "--from",
    from.url,
    "--to",
    to.url,
    "--json",
    ...flags,
  ]);
  const { streams = [], orphans } = JSON.parse(stdout || "{}");
  const errors = streams.flatMap(({ error }) => error ?? []);
  return {
    code,
    stderr,
    errors,
    orphans,
    streams: Object.fromEntries(streams.map((each) => [each.name, each])),
  };
}

export const SUCCESS = { code: 0, stderr: "", errors: [] };
