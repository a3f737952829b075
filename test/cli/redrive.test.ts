import { expect, test } from "vitest";
import { redriveLetters } from "../../src/cli/client/redrive.js";
import { contentsOf, eventually, headersOf, withDeadLetters } from "../jetstream/dead-letters/harness.js";
import { runExecutable } from "../support/server.js";

/** Three letters in DEAD, from `s.a`, `s.b` and `s.a`. */
async function withLetters(streamConfig = {}) {
  const t = await withDeadLetters(streamConfig);
  await t.target();
  await t.js.publish("s.a", "1", {
    msgID: "one",
    expect: { lastSequence: 0 },
    headers: headersOf({ Trace: "7" }),
  });
  await t.publish([2], "s.b");
  await t.publish([3]);
  await t.terminate(3);
  await eventually(() => t.count()).toBe(0);
  return Object.assign(t, { run: (...args) => runExecutable(["redrive", "-s", t.server.url, ...args]) });
}

test("letters go back on their subjects as they were, though the stream remembers their ids", async () => {
  const t = await withLetters();
  await t.js.publish("dead.other", "no letter");
  expect(await t.run("DEAD")).toMatchObject({ code: 0, stdout: "3 went back, 0 could not.\n" });
  const messages = await contentsOf(t.jsm, "S");
  expect(messages.map((message) => `${message.subject} ${message.string()}`)).toEqual([
    "s.a 1",
    "s.b 2",
    "s.a 3",
  ]);
  expect(Object.fromEntries(messages[0].header)).toEqual({
    Trace: ["7"],
    "Holdfast-Original-Msg-Id": ["one"],
    "Nats-Msg-Id": [expect.stringMatching(/^redrive\.DEAD\.1\./)],
  });
  expect(await t.bodies()).toEqual(["no letter"]);
});

test("a dry run lists what the filters select, and changes nothing", async () => {
  const t = await withLetters();
  const { stdout } = await t.run(
    "DEAD",
    "--dry-run",
    "--json",
    "--subject",
    "*.b",
    "--stream",
    "S",
    "--consumer",
    "C",
  );
  const origin = { stream: "S", consumer: "C", subject: "s.b", reason: "terminated" };
  expect(JSON.parse(stdout)).toEqual({ sequence: 2, ...origin, outcome: "would_redrive" });
  expect((await t.run("DEAD", "--consumer", "other")).stdout).toBe("0 went back, 0 could not.\n");
  expect([await t.count(), await t.count("DEAD")]).toEqual([0, 3]);
});

test("a run that ends between a publish and its delete repeats nothing when run again", async () => {
  const t = await withLetters();
  const request = t.nc.request.bind(t.nc);
  t.nc.request = (subject, ...rest) =>
    subject.includes("MSG.DELETE") ? Promise.reject(new Error("cut off")) : request(subject, ...rest);
  await expect(redriveLetters(t.nc, "DEAD", {}, false).next()).rejects.toThrow("cut off");
  expect([await t.count(), await t.count("DEAD")]).toEqual([1, 3]);
  expect((await t.run("DEAD")).code).toBe(0);
  expect([await t.bodies("S"), await t.bodies()]).toEqual([["1", "2", "3"], []]);
});

test("a letter that is refused, or names a subject that no stream may have, is left", async () => {
  const t = await withLetters({ max_msgs: 3, discard: "new" });
  await t.publish(["new"]);
  const forged = {
    Stream: "S",
    Consumer: "C",
    Sequence: "1",
    Subject: "$JS.API.STREAM.DELETE.S",
    Deliveries: "1",
    Reason: "terminated",
  };
  const entries = Object.entries(forged).map(([field, value]) => [`Holdfast-Dead-${field}`, value]);
  await t.js.publish("dead.s", "", { headers: headersOf(Object.fromEntries(entries)) });
  const { code, stdout } = await t.run("DEAD");
  expect(code).toBe(3);
  expect(stdout).toMatch(
    /^3: .*maximum messages exceeded\n4: .*not a subject to publish to\n2 went back, 2 could not/,
  );
  expect([await t.bodies("S"), await t.bodies()]).toEqual([
    ["new", "1", "2"],
    ["3", ""],
  ]);
});

test("a stream that is missing or denies deletes is refused", async () => {
  const t = await withLetters();
  await t.jsm.streams.update("DEAD", { deny_delete: true });
  expect(await t.run("DEAD")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("does not allow deletes"),
  });
  expect(await t.run("NONE")).toMatchObject({ code: 1, stderr: expect.stringContaining("stream not found") });
  expect(await t.count()).toBe(0);
});

test("a stored letter is not given up for a copy in one server's memory, unless that is asked for", async () => {
  const t = await withLetters({ storage: "memory" });
  const { code, stdout } = await t.run("DEAD");
  expect(code).toBe(3);
  expect(stdout).toMatch(/^1: .*stream S is in one server's memory.*--allow-volatile/);
  expect([await t.count(), await t.count("DEAD")]).toEqual([0, 3]);
  expect((await t.run("DEAD", "--allow-volatile")).code).toBe(0);
  expect([await t.bodies("S"), await t.bodies()]).toEqual([["1", "2", "3"], []]);
});

test("a letter goes into a stream that acks before its sync only where one journal has them both", async () => {
  const t = await withLetters({ persist_mode: "async" });
  const problems = async () => {
    const found = [];
    for await (const { problem } of redriveLetters(t.nc, "DEAD", { subject: "s.b" }, false))
      found.push(problem);
    return found;
  };
  t.nc.info.cluster = "several";
  expect(await problems()).toEqual([expect.stringContaining("acknowledges before its sync")]);
  delete t.nc.info.cluster;
  expect(await problems()).toEqual([undefined]);
  expect([await t.count(), await t.count("DEAD")]).toEqual([1, 2]);
});
