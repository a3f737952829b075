import { describe, expect } from "vitest";
import { inBatch, outgoing } from "../../sim/client/visitor.js";
import { scenario } from "./harness.js";

const ABANDONED = "$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.S";

describe("an atomic batch", () => {
  const ATOMIC = { allow_atomic: true, allow_rollup_hdrs: true };

  scenario("is unseen until its commit, and then is in a row", ATOMIC, async (t) => {
    expect(await t.publish("S.a", inBatch("x", 1))).toEqual({});
    await t.publish("S.between");
    await t.publish("S.b", inBatch("x", 2));
    expect(await t.publish("S.c", inBatch("x", 3, "eob"))).toEqual({
      stream: "S",
      seq: 3,
      batch: "x",
      count: 2,
    });
    expect(await t.subjects()).toEqual(["S.between", "S.a", "S.b"]);
    expect((await t.messages())[2].headers["Nats-Batch-Commit"]).toBe("1");
  });

  scenario("stores nothing if its last message cannot follow its first", ATOMIC, async (t) => {
    const faults = [
      [{ "Nats-Msg-Id": "first" }, 10201],
      [{ "Nats-Expected-Last-Sequence": "0" }, 10071],
      [{ "Nats-Expected-Last-Sequence": "1" }, 10164],
      [{ "Nats-Expected-Last-Subject-Sequence": "0" }, 10164],
      [{ "Nats-Expected-Last-Msg-Id": "first" }, 10177],
      [{ "Nats-Rollup": "sub" }, 10111],
      [{ "Nats-TTL": "5s" }, 10166],
      [{ "Nats-Required-Api-Level": "99" }, 10185],
      [{ "Nats-Batch-Sequence": "3" }, 10176],
      [{ "Nats-Batch-Commit": "yes" }, 10200],
    ] as const;
    for (const [fields, code] of faults) {
      await t.publish("S.a", { ...inBatch("x", 1), "Nats-Msg-Id": "first" });
      expect(await t.code("S.a", { ...inBatch("x", 2, "1"), ...fields })).toBe(code);
    }
    expect(await t.subjects()).toEqual([]);
  });

  scenario(
    "needs room for all of it where new messages are discarded",
    { ...ATOMIC, discard: "new", max_msgs: 2 },
    async (t) => {
      await t.publish("S.kept");
      await t.publish("S.a", inBatch("x", 1));
      expect(await t.code("S.b", inBatch("x", 2, "1"))).toBe(10077);
      expect(await t.subjects()).toEqual(["S.kept"]);
    },
  );

  scenario("may have a thousand messages and no more", ATOMIC, async (t) => {
    const advisories = await t.listen(ABANDONED);
    const client = await t.visitor.connection();
    const send = (id: string, size: number) => {
      for (let place = 1; place < size; place++) client.publish(outgoing("S.a", inBatch(id, place)));
      return t.publish("S.a", inBatch(id, size, "1"));
    };
    expect((await send("over", 1001)).error.err_code).toBe(10199);
    expect(await send("full", 1000)).toMatchObject({ seq: 1000, count: 1000 });
    expect(advisories).toMatchObject([{ stream: "S", batch: "over", reason: "large" }]);
  });

  scenario("holds one of fifty places until it has been idle for ten seconds", ATOMIC, async (t) => {
    const advisories = await t.listen(ABANDONED);
    for (let at = 0; at < 50; at++) await t.publish("S.a", inBatch(`${at}`, 1));
    expect(await t.code("S.a", inBatch("more", 1))).toBe(10210);
    await t.world.sleep(6000);
    await t.publish("S.a", inBatch("0", 2));
    await t.world.sleep(6000);
    expect(advisories).toMatchObject(Array(49).fill({ reason: "timeout" }));
    expect(await t.code("S.a", inBatch("1", 2, "1"))).toBe(10176);
    expect((await t.publish("S.a", inBatch("0", 3, "1"))).count).toBe(3);
  });
});

describe("a fast batch", () => {
  /** Each step is a place and an operation, with "!" if the stream is to refuse it. */
  const story = (name: string, gaps: string, steps: string, answers: object[], stored: string) =>
    scenario(name, { allow_batched: true }, async (t) => {
      const heard = await t.listen("fast.>");
      for (const step of steps.split(" ")) {
        const message = outgoing("S.a", step.endsWith("!") ? { "Nats-Expected-Stream": "T" } : {}, step[0]);
        (await t.visitor.connection()).publish(message, `fast.x.2.${gaps}.${step.replace("!", "")}.$FI`);
        await t.world.sleep(100);
      }
      expect(heard).toMatchObject(answers);
      expect((await t.messages()).map(({ payload }) => payload).join("")).toBe(stored);
    });
  const ack = (seq: number) => ({ type: "ack", seq, msgs: 2 });
  const refused = (code: number) => ({ error: { err_code: code } });
  const gap = { type: "gap", last_seq: 2, seq: 3 };
  const failed = { type: "err", seq: 2, ...refused(10060) };

  story(
    "is acknowledged at its flow, and on a ping",
    "fail",
    "1.0 2.1 3.1 3.4 4.2",
    [ack(0), ack(2), ack(2), { seq: 4, batch: "x", count: 4 }],
    "1234",
  );
  story("may end without a message", "fail", "1.0 2.3", [ack(0), { seq: 1, count: 1 }], "1");
  story(
    "that forbids gaps ends at one",
    "fail",
    "1.0 3.1 4.1",
    [ack(0), gap, { count: 1 }, refused(10208)],
    "1",
  );
  story(
    "that allows gaps is told of one",
    "ok",
    "1.0 3.1 4.2",
    [ack(0), gap, ack(3), { seq: 3, count: 4 }],
    "134",
  );
  story("that forbids gaps ends at a refusal", "fail", "1.0 2.1!", [ack(0), failed, { count: 1 }], "1");
  story(
    "that allows gaps outlasts a refusal",
    "ok",
    "1.0 2.1! 3.2",
    [ack(0), failed, ack(2), { count: 3 }],
    "13",
  );
  story("needs a valid reply subject", "maybe", "1.0", [refused(10206)], "");
  story(
    "is forgotten after ten seconds",
    "fail",
    `1.0 ${"0.9 ".repeat(101)}2.1`,
    [ack(0), ...Array(101).fill(refused(10206)), refused(10208)],
    "1",
  );
});
