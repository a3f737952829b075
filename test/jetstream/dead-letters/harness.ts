import { headers } from "@nats-io/transport-node";
import { eventually, setUp } from "../delivery/harness.js";

export { eventually, LONG, MS, range } from "../delivery/harness.js";

export const deadLetter = (subject = "dead.s") => ({ metadata: { "holdfast.dead_letter": subject } });

export function headersOf(entries: Record<string, string>) {
  const block = headers();
  for (const [name, value] of Object.entries(entries)) block.set(name, value);
  return block;
}

/** Every message that the stream has. */
export async function contentsOf(jsm, stream: string) {
  const { first_seq, last_seq } = (await jsm.streams.info(stream)).state;
  const messages = [];
  for (let seq = Math.max(1, first_seq); seq <= last_seq; seq++)
    messages.push(await jsm.streams.getMessage(stream, { seq }));
  return messages.filter((message) => message !== null);
}

/** A work queue S with a consumer C whose dead letters go to `dead.s`, which nothing captures yet. */
export async function withDeadLetters(streamConfig = {}, consumerConfig = {}) {
  const t = await setUp({ retention: "workqueue", ...streamConfig });
  await t.consumer({ ...deadLetter(), ...consumerConfig });
  const count = async (stream = "S") => (await t.jsm.streams.info(stream)).state.messages;
  return Object.assign(t, {
    count,
    target: (config = {}) => t.jsm.streams.add({ name: "DEAD", subjects: ["dead.>"], ...config }),
    bodies: async (stream = "DEAD") => (await contentsOf(t.jsm, stream)).map((message) => message.string()),
    why: async () => (await t.nc.request("$JS.API.CONSUMER.WHY.S.C")).json(),

    async terminate(howMany: number) {
      for (const message of await t.take(howMany)) await t.ack(message, "+TERM");
    },

    async letters(howMany: number, stream = "DEAD") {
      await eventually(() => count(stream)).toBe(howMany);
      return contentsOf(t.jsm, stream);
    },
  });
}
