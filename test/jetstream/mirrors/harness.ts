import { expect } from "vitest";
import { Bench } from "../../durability/bench.js";

export { range } from "../../durability/bench.js";

/** A simulated server with a stream S on `S.>`, and short verbs for streams that copy it. */
export async function withOrigin(config = {}) {
  const bench = await Bench.withStream(config);
  const put = (verb: string, name: string, settings: object) =>
    bench.api(`STREAM.${verb}.${name}`, { name, ...settings });
  const t = {
    bench,
    api: (subject: string, body?: object) => bench.api(subject, body),
    create: (name: string, settings: object) => put("CREATE", name, settings),
    update: (name: string, settings: object) => put("UPDATE", name, settings),

    async add(name: string, settings: object) {
      expect((await t.create(name, settings)).error).toBeUndefined();
    },

    /** Once everything that can move has. */
    async info(name: string) {
      await bench.world.advance(3000);
      return bench.api(`STREAM.INFO.${name}`);
    },

    async publish(subject: string, payload = "", headers: Record<string, string> = {}) {
      const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
      const headerBlock = Buffer.from(lines.length === 0 ? "" : `NATS/1.0\r\n${lines.join("")}\r\n`);
      const reply = await bench.run(bench.client.request({ subject, headerBlock, payload }));
      return JSON.parse(reply.payload.toString());
    },

    /** Each payload is its subject. */
    async publishAll(...subjects: string[]) {
      for (const subject of subjects) expect((await t.publish(subject, subject)).error).toBeUndefined();
    },

    async contents(name: string) {
      await t.info(name);
      const messages = [];
      for (let next = 1; ;) {
        const { message } = await bench.api(`STREAM.MSG.GET.${name}`, { seq: next, next_by_subj: ">" });
        if (message === undefined) return messages;
        const { seq, time, subject, hdrs = "", data = "" } = message;
        messages.push({ seq, time, subject, headers: headersOf(atob(hdrs)), body: atob(data) });
        next = seq + 1;
      }
    },

    bodies: async (name: string) => (await t.contents(name)).map(({ body }) => body),
    sequences: async (name: string) => (await t.contents(name)).map(({ seq }) => seq),

    listen(subject: string) {
      const heard = [];
      bench.client.subscribe(subject, (message) => {
        const block = message.headerBlock.toString();
        heard.push({ ...message, block, headers: headersOf(block), body: message.payload.toString() });
      });
      return heard;
    },
  };
  return t;
}

function headersOf(block: string): Record<string, string> {
  return Object.fromEntries(
    [...block.matchAll(/\n([^:\r]+): ([^\r]*)/g)].map(([, name, value]) => [name, value]),
  );
}
