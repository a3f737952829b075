import { describe, expect, test } from "vitest";
import { eventually, LONG, MS, range, setUp } from "./harness.js";

async function withPolicy(priority_policy: string, config = {}) {
  const t = await setUp();
  await t.consumer({ ack_wait: LONG, priority_policy, priority_groups: ["g"], ...config });
  const api = async (request: string, body = "") =>
    (await t.nc.request(`$JS.API.CONSUMER.${request}.S.C`, body)).json();
  return { ...t, api, pull: (request = {}) => t.pull({ group: "g", expires: LONG, ...request }) };
}

const pinOf = (inbox) => inbox.messages[0].headers.get("Nats-Pin-Id");

test("a configuration that makes no sense is refused with nats-server's code", async () => {
  const t = await setUp();
  const overflow = { priority_policy: "overflow", priority_groups: ["g"] };
  for (const [config, code] of [
    [{ priority_policy: "overflow" }, 10159],
    [{ ...overflow, priority_groups: [""] }, 10161],
    [{ ...overflow, priority_groups: ["no spaces"] }, 10162],
    [{ ...overflow, deliver_subject: "out" }, 10178],
    [{ priority_groups: ["g"] }, 10196],
    [{ priority_timeout: LONG }, 10197],
    [{ rate_limit_bps: 8 }, 10086],
    [{ sample_freq: "often" }, 10095],
  ] as const) {
    const reply = await t.nc.request(
      "$JS.API.CONSUMER.CREATE.S.C",
      JSON.stringify({ stream_name: "S", config }),
    );
    expect(reply.json()).toMatchObject({ error: { err_code: code } });
  }
});

test("a pull must name one of the groups, and only what the policy uses", async () => {
  const t = await withPolicy("overflow");
  for (const [request, problem] of [
    [{ group: "" }, "Priority Group missing"],
    [{ group: "other" }, "Invalid Priority Group"],
    [{ id: "x" }, "Not a Pinned Client Priority consumer"],
    [{ failover: 5 }, "failover is not supported by this server"],
  ] as const) {
    await eventually(t.pull(request).seen).toEqual([`400 Bad Request - ${problem}`]);
  }
});

describe("overflow", () => {
  test("min_pending takes only what lies above the threshold, and says why it stops", async () => {
    const t = await withPolicy("overflow");
    await t.publish(range(1, 5));
    const spare = t.pull({ batch: 10, min_pending: 4 });
    await eventually(spare.seen).toEqual(["1", "2"]);
    await eventually(() => t.api("WHY")).toMatchObject({ status: "below_threshold" });
    await t.publish([6]);
    await eventually(spare.seen).toEqual(["1", "2", "3"]);
    await eventually(t.pull({ batch: 3 }).seen).toEqual(["4", "5", "6"]);
  });

  test("min_ack_pending is served once others hold that many", async () => {
    const t = await withPolicy("overflow");
    await t.publish(range(1, 4));
    const spare = t.pull({ batch: 2, min_ack_pending: 2, min_pending: 100 });
    await eventually(t.pull({ batch: 2 }).seen).toEqual(["1", "2"]);
    await eventually(spare.seen).toEqual(["3", "4"]);
  });

  test("a pull that will not wait ends below its threshold", async () => {
    const t = await withPolicy("overflow");
    await t.publish([1]);
    await eventually(t.pull({ no_wait: true, expires: 0, min_pending: 2 }).seen).toEqual(["404 No Messages"]);
  });
});

test("prioritized fills the lowest numbers first, whichever came first", async () => {
  const t = await withPolicy("prioritized");
  const [far, near, middle] = [9, 0, 4].map((priority) => t.pull({ batch: 3, priority }));
  await t.nc.flush();
  await t.publish([1]);
  await t.publish(range(2, 7));
  await eventually(() => [near, middle, far].map(({ seen }) => seen().join())).toEqual([
    "1,2,3",
    "4,5,6",
    "7",
  ]);
});

describe("pinned_client", () => {
  test("one client gets everything until it is unpinned, and then a standby does", async () => {
    const t = await withPolicy("pinned_client");
    const [pinned, unpinned] = [t.advisories("PINNED"), t.advisories("UNPINNED")];
    const [first, standby] = [t.pull({ batch: 2 }), t.pull({ batch: 9 })];
    await t.publish(range(1, 3));
    await eventually(first.seen).toEqual(["1", "2"]);
    const id = pinOf(first);
    expect((await t.info()).priority_groups).toMatchObject([{ group: "g", pinned_client_id: id }]);
    expect(await t.api("WHY")).toMatchObject({
      status: "pinned_elsewhere",
      detail: expect.stringContaining(id),
    });
    await eventually(t.pull({ id: "other" }).seen).toEqual(["423 Nats-Pin-Id mismatch (1, 0)"]);

    const again = t.pull({ batch: 5, id });
    await eventually(again.seen).toEqual(["3"]);
    expect(await t.api("UNPIN", '{"group":"other"}')).toMatchObject({ error: { err_code: 10160 } });
    await t.jsm.consumers.unpin("S", "C", "g");
    await t.publish([4]);
    await eventually(standby.seen).toEqual(["4"]);
    expect(again.seen()).toEqual(["3", "423 Nats-Wrong-Pin-Id (4, 0)"]);
    expect(pinned()).toMatchObject([{ group: "g", pinned_id: id }, { pinned_id: pinOf(standby) }]);
    expect(unpinned()).toMatchObject([{ group: "g", reason: "admin" }]);
  });

  test("a client that stops pulling loses its pin", async () => {
    const t = await withPolicy("pinned_client", { priority_timeout: 50 * MS });
    const unpinned = t.advisories("UNPINNED");
    await t.publish([1, 2]);
    const [first, standby] = [t.pull(), t.pull()];
    await eventually(() => [first.seen(), standby.seen()]).toEqual([["1"], ["2"]]);
    expect(pinOf(standby)).not.toBe(pinOf(first));
    expect(unpinned()[0]).toMatchObject({ reason: "timeout" });
  });

  test("a pull too small for the next message keeps no pin", async () => {
    const t = await withPolicy("pinned_client");
    await t.publish([1]);
    await eventually(t.pull({ max_bytes: 5 }).seen).toEqual(["409 Message Size Exceeds MaxBytes (1, 5)"]);
    await eventually(t.pull().seen).toEqual(["1"]);
  });

  test("max_bytes counts the pin's header", async () => {
    const t = await withPolicy("pinned_client");
    await t.publish([1]);
    const inbox = t.pull({ max_bytes: 1000 });
    await eventually(() => inbox.messages.length).toBe(2);
    expect(inbox.seen()[1]).toBe(`409 Batch Completed (0, ${1000 - inbox.messages[0].size()})`);
  });
});
