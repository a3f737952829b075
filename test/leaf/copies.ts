// Short verbs for tests of mirrors and sources across real links, whichever server is at either end.
import { expect } from "vitest";
import { jetstreamClient, until } from "../support/server.js";

/** Several pairs of servers may be busy in one process. */
const PATIENT = { timeout: 30_000 };

export const numbered = (count: number, first = 1) =>
  Array.from({ length: count }, (_, at) => `m${first + at}`);

/** The stream S of a domain, as an origin. */
export const originAt = (domain: string, settings = {}) => ({
  name: "S",
  external: { api: `$JS.${domain}.API` },
  ...settings,
});

export async function streamsOf(server: { url: string }, login = {}) {
  const { nc, js, jsm } = await jetstreamClient(server, login);
  const streams = {
    nc,
    jsm,
    add: (name: string, settings: object) => jsm.streams.add({ name, ...settings }),
    count: async (name: string) => (await jsm.streams.info(name)).state.messages,

    /** Each body is padded with spaces to `bytes`. */
    async publish(bodies: readonly string[], { subject = "s.a", bytes = 0 } = {}) {
      await Promise.all(bodies.map((body) => js.publish(subject, body.padEnd(bytes), PATIENT)));
    },

    async bodies(name: string) {
      const bodies: string[] = [];
      for (let seq = 1; ;) {
        const body = JSON.stringify({ seq, next_by_subj: ">" });
        const { message } = (await nc.request(`$JS.API.STREAM.MSG.GET.${name}`, body, PATIENT)).json<{
          message?: { seq: number; data: string };
        }>();
        if (message === undefined) return bodies;
        bodies.push(atob(message.data).trimEnd());
        seq = message.seq + 1;
      }
    },

    /** Waits for the stream to have so many, and expects just these. */
    async expectCopies(name: string, expected: readonly string[]) {
      await until(async () => (await streams.count(name)) >= expected.length, 90_000);
      expect(await streams.bodies(name)).toEqual(expected);
    },

    /** Waits until the stream's first origin is held up for such a reason. */
    expectTrouble: (name: string, reason: RegExp) =>
      until(async () => {
        const { mirror, sources } = await jsm.streams.info(name);
        expect((mirror ?? sources![0])!.error?.description).toMatch(reason);
        return true;
      }, 50_000),

    consumers: async (name: string) => (await jsm.consumers.list(name).next()).map((each) => each.name),
  };
  return streams;
}
