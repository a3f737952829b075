import { describe, expect, test } from "vitest";
import { deadLetter, eventually, headersOf, MS, withDeadLetters } from "./harness.js";

const detail = (t) => eventually(async () => (await t.why()).detail);

test("a terminated message is stored with its body, its headers and how it died", async () => {
  const t = await withDeadLetters();
  await t.target();
  await t.js.publish("s.é", "job", { headers: headersOf({ Trace: "7" }) });
  await t.terminate(1);
  const [letter] = await t.letters(1);
  expect([letter.subject, letter.string()]).toEqual(["dead.s", "job"]);
  expect(Object.fromEntries(letter.header)).toEqual({
    "Holdfast-Dead-Stream": ["S"],
    "Holdfast-Dead-Consumer": ["C"],
    "Holdfast-Dead-Sequence": ["1"],
    "Holdfast-Dead-Subject": ["s.é"],
    "Holdfast-Dead-Deliveries": ["1"],
    "Holdfast-Dead-Reason": ["terminated"],
    Trace: ["7"],
  });
  await eventually(() => t.count()).toBe(0);
});

test("a message whose last ack wait ends is a letter, though nobody is pulling", async () => {
  const t = await withDeadLetters({ retention: "limits" }, { max_deliver: 2, ack_wait: 50 * MS });
  await t.target();
  await t.publish([1]);
  await t.take(2);
  const [{ header }] = await t.letters(1);
  expect([header.get("Holdfast-Dead-Reason"), header.get("Holdfast-Dead-Deliveries")]).toEqual([
    "max_deliver",
    "2",
  ]);
  expect(await t.count()).toBe(1);
});

test("with ack policy all, only the message that was terminated is a letter", async () => {
  const t = await withDeadLetters({ retention: "interest" }, { ack_policy: "all" });
  await t.publish([1, 2, 3]);
  const messages = await t.take(3);
  await t.ack(messages[1], "+TERM");
  await t.ack(messages[2]);
  expect(await t.bodies("S")).toEqual(["2"]);
  await t.target();
  await eventually(() => t.bodies()).toEqual(["2"]);
});

test("the original's id, expectations and rollup do nothing in the target", async () => {
  const t = await withDeadLetters({ allow_rollup_hdrs: true });
  await t.target({ allow_rollup_hdrs: true });
  await t.js.publish("dead.s", "before", { msgID: "same" });
  const expectations = { streamName: "S", lastSequence: 0 };
  await t.js.publish("s.a", "job", {
    msgID: "same",
    expect: expectations,
    headers: headersOf({ "Nats-Rollup": "all" }),
  });
  await t.terminate(1);
  await eventually(() => t.bodies()).toEqual(["before", "job"]);
});

test("headers that no longer fit move to the body, and hold nothing up", async () => {
  const t = await withDeadLetters();
  await t.target();
  await t.js.publish("s.a", "big", { headers: headersOf({ Big: "x".repeat(65_480) }) });
  await t.publish(["small"]);
  await t.terminate(2);
  const [big, small] = await t.letters(2);
  expect(big.header.get("Holdfast-Dead-Subject")).toBe("s.a");
  expect(big.string().slice(Number(big.header.get("Holdfast-Dead-Folded")))).toBe("big");
  expect(big.string()).toContain(`Big: ${"x".repeat(65_480)}\r\n`);
  expect(small.string()).toBe("small");
});

describe("letters that cannot be stored yet", () => {
  test.each(["workqueue", "interest"])(
    "are kept by a %s stream through a restart, in order of dying",
    async (retention) => {
      const t = await withDeadLetters({ retention }, { max_ack_pending: 3 });
      await t.publish([1, 2, 3, 4]);
      const [first, second, third] = await t.take(3);
      for (const message of [third, first, second]) await t.ack(message, "+TERM");
      await t.ack(first);
      await t.ack((await t.take(1))[0]);
      await t.restart();
      await detail(t).toContain("no stream captures dead.s");
      expect((await t.why()).status).toBe("dead_letter_blocked");
      expect(await t.count()).toBe(3);
      await t.target();
      await eventually(() => t.bodies()).toEqual(["3", "1", "2"]);
      await eventually(() => t.count()).toBe(0);
      expect((await t.why()).status).toBe("caught_up");
    },
  );

  test("wait for room in a full target, and none passes another", async () => {
    const t = await withDeadLetters();
    await t.publish([1, "2".repeat(600), 3]);
    await t.terminate(3);
    await t.target({ max_bytes: 900, discard: "new" });
    await detail(t).toContain("maximum bytes exceeded");
    expect([await t.bodies(), await t.count()]).toEqual([["1"], 2]);
    await t.jsm.streams.update("DEAD", { max_bytes: -1 });
    await eventually(() => t.bodies()).toEqual(["1", "2".repeat(600), "3"]);
  });

  test("are retried when a purge makes room", async () => {
    const t = await withDeadLetters();
    await t.target({ max_msgs: 1, discard: "new" });
    await t.publish([1, 2]);
    await t.terminate(2);
    await detail(t).toContain("maximum messages exceeded");
    await t.jsm.streams.purge("DEAD");
    await eventually(() => t.bodies()).toEqual(["2"]);
  });

  test("go with their messages when a limit, a delete or a purge takes those", async () => {
    const t = await withDeadLetters({ max_msgs: 3 });
    await t.publish([1]);
    await t.terminate(1);
    await t.jsm.streams.purge("S");
    await t.publish([2, 3, 4]);
    await t.terminate(3);
    await t.publish([5]);
    await t.jsm.streams.deleteMessage("S", 3);
    await t.target();
    await eventually(() => t.bodies("S")).toEqual(["5"]);
    expect(await t.bodies()).toEqual(["4"]);
  });

  test("follow a corrected subject, and outlast a change of filter", async () => {
    const t = await withDeadLetters({ retention: "interest" }, deadLetter("typo"));
    await t.target();
    await t.publish([1]);
    await t.terminate(1);
    await t.jsm.consumers.update("S", "C", { filter_subject: "s.other" });
    await t.jsm.consumers.update("S", "C", deadLetter());
    await eventually(() => t.bodies()).toEqual(["1"]);
    await eventually(() => t.count()).toBe(0);
  });

  test("keep to the stream that may have them when the subject changes, and later ones do not", async () => {
    const t = await withDeadLetters();
    await t.target({ max_msgs: 1, discard: "new" });
    await t.target({ name: "NEW", subjects: ["new"] });
    await t.publish([1, 2, 3]);
    await t.terminate(2);
    await detail(t).toContain("maximum messages exceeded");
    await t.jsm.consumers.update("S", "C", deadLetter("new"));
    await t.terminate(1);
    await t.restart();
    await t.jsm.streams.purge("DEAD");
    await eventually(() => t.count()).toBe(0);
    expect([await t.bodies(), await t.bodies("NEW")]).toEqual([["2"], ["3"]]);
  });

  test("go to a target that was deleted and made again", async () => {
    const t = await withDeadLetters();
    await t.target({ max_msgs: 1, discard: "new" });
    await t.publish([1, 2]);
    await t.terminate(2);
    await detail(t).toContain("maximum messages exceeded");
    await t.jsm.streams.delete("DEAD");
    await t.target();
    await eventually(() => t.bodies()).toEqual(["2"]);
  });

  test("stay in a work queue, for the next consumer, when theirs is deleted", async () => {
    const t = await withDeadLetters();
    await t.publish([1]);
    await t.terminate(1);
    await t.jsm.consumers.delete("S", "C");
    await t.consumer();
    await t.ack((await t.take(1))[0]);
    expect(await t.count()).toBe(0);
  });
});

test("messages that ran out of deliveries become letters when the setting is added", async () => {
  const t = await withDeadLetters({}, { metadata: {}, max_deliver: 1 });
  await t.target();
  await t.publish([1]);
  await t.ack((await t.take(1))[0], "-NAK");
  await t.jsm.consumers.update("S", "C", deadLetter());
  await eventually(() => t.bodies()).toEqual(["1"]);
});

describe("a loop", () => {
  const onTarget = (subject) => ({ durable_name: "D", ack_policy: "explicit", ...deadLetter(subject) });

  test("is refused when a consumer is created or updated, directly or through another stream", async () => {
    const t = await withDeadLetters();
    await t.target();
    await expect(t.jsm.consumers.update("S", "C", deadLetter("s.dead"))).rejects.toThrow(/loop/);
    await expect(t.jsm.consumers.add("DEAD", onTarget("dead.again"))).rejects.toThrow(/loop/);
    await expect(t.jsm.consumers.add("DEAD", onTarget("s.again"))).rejects.toThrow(/loop/);
  });

  test("blocks when the stream comes to capture the subject, until it stops", async () => {
    const t = await withDeadLetters();
    await t.jsm.streams.update("S", { subjects: ["s.>", "dead.>"] });
    await t.publish([1]);
    await t.terminate(1);
    await detail(t).toContain("loop");
    expect((await t.state()).last_seq).toBe(1);
    await t.jsm.streams.update("S", { subjects: ["s.>"] });
    await t.target();
    await eventually(() => t.bodies()).toEqual(["1"]);
  });

  test("that is closed later through another stream stops a letter from going round", async () => {
    const t = await withDeadLetters();
    await t.target();
    await t.jsm.consumers.add("DEAD", onTarget("back"));
    await t.jsm.streams.update("S", { subjects: ["s.>", "back"] });
    await t.publish([1]);
    await t.terminate(1);
    const letter = await (await t.js.consumers.get("DEAD", "D")).next();
    letter.term();
    const why = async () => (await t.nc.request("$JS.API.CONSUMER.WHY.DEAD.D")).json().detail;
    await eventually(why).toContain("has already died in S");
    expect((await t.state()).last_seq).toBe(1);
  });
});

test.each(["$JS.API.STREAM.DELETE.S", "$SYS.REQ.SERVER.PING", "x".repeat(5000)])(
  "a subject of the server's own, or too long, is refused: %#",
  async (subject) => {
    await expect(withDeadLetters({}, deadLetter(subject))).rejects.toThrow(/invalid holdfast.dead_letter/);
  },
);
