import { expect, test } from "vitest";
import { STREAM_TUNING } from "../../src/config/stream-tuning.js";
import { apiClient } from "./api-client.js";

const COUNT = 3 * STREAM_TUNING.removalSlice;
const isOdd = (sequence: number) => sequence % 2 === 1;

/** Odd sequences share a subject, and each even one has its own. */
async function largeStream() {
  const client = await apiClient();
  await client.createStream();
  await client.putConsumer("all");
  await client.putConsumer("odd", { filter_subject: "s.odd" });
  for (let sequence = 1; sequence < COUNT; sequence++)
    client.nc.publish(isOdd(sequence) ? "s.odd" : `s.even.${sequence}`);
  await client.publish(`s.even.${COUNT}`);
  return client;
}

const purges: [{ filter?: string; seq?: number; keep?: number }, (sequence: number) => boolean][] = [
  [{ keep: 5 }, (sequence) => sequence <= COUNT - 5],
  [{ seq: 5001 }, (sequence) => sequence < 5001],
  [{ filter: "s.odd" }, isOdd],
  [{ filter: "s.odd", keep: COUNT }, () => false],
  [{ filter: "s.even.*", keep: 2500 }, (sequence) => !isOdd(sequence) && sequence <= COUNT - 5000],
  [{ filter: "s.even.*", seq: 2 * COUNT }, (sequence) => !isOdd(sequence)],
];

test.each(purges)("a purge of %j in slices removes just what it names", async (request, removes) => {
  const { api } = await largeStream();
  const left = Array.from({ length: COUNT }, (_, at) => at + 1).filter((sequence) => !removes(sequence));
  expect((await api("STREAM.PURGE.S", request)).purged).toBe(COUNT - left.length);

  const { state } = await api("STREAM.INFO.S", { deleted_details: true });
  const deleted = new Set(state.deleted);
  expect([state.first_seq, state.messages]).toEqual([left[0], left.length]);
  expect(left.filter((sequence) => deleted.has(sequence))).toEqual([]);
  expect(await api("CONSUMER.INFO.S.all")).toMatchObject({
    num_pending: left.length,
    ack_floor: { stream_seq: left[0]! - 1 },
  });
  expect((await api("CONSUMER.INFO.S.odd")).num_pending).toBe(left.filter(isOdd).length);
});

test("a subject that takes the place of one that is gone counts for its own consumers", async () => {
  const { api, createStream, putConsumer, publish } = await apiClient();
  await createStream();
  for (const name of ["a", "b"]) await putConsumer(name, { filter_subject: `s.${name}` });
  await publish("s.a");
  await api("STREAM.MSG.DELETE.S", { seq: 1, no_erase: true });
  await publish("s.b");
  const pending = async (name: string) => (await api(`CONSUMER.INFO.S.${name}`)).num_pending;
  expect([await pending("a"), await pending("b")]).toEqual([0, 1]);
});

test("a consumer whose messages waited for a pull is woken by the next publish once it has one", async () => {
  const { nc, createStream, putConsumer, publish, request } = await apiClient();
  await createStream();
  await putConsumer("c");
  for (const payload of ["1", "2"]) await publish("s.a", payload);
  const pulled = nc.subscribe("pulled", { max: 3 })[Symbol.asyncIterator]();
  const next = async () => (await pulled.next()).value.string();
  nc.publish("$JS.API.CONSUMER.MSG.NEXT.S.c", JSON.stringify({ batch: 3 }), { reply: "pulled" });
  expect([await next(), await next()]).toEqual(["1", "2"]);
  await request("CONSUMER.INFO.S.c");
  await publish("s.a", "3");
  expect(await next()).toBe("3");
});
