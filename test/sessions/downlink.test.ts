import { expect, test } from "vitest";
import { Downlink } from "../../src/protocols/mqtt/sessions/downlink.js";
import { readNotice } from "../../src/protocols/mqtt/sessions/frames.js";
import { GatewayRow } from "../../src/protocols/mqtt/sessions/machine/rows.js";
import { tuningFor } from "../../src/store/tuning.js";
import { ByteReader } from "../../src/support/bytes.js";

const ANSWER = Buffer.alloc(100_000, 1);

test.each(["owed from before", "of one entry"])("large answers %s are spread over frames", (when) => {
  const gateway = new GatewayRow("n", 1);
  const frames = [];
  const channel = { congested: false, send: (frame) => frames.push(frame) };
  const open = () =>
    new Downlink(gateway, { tuning: tuningFor(Infinity) }, { read: () => [] }, channel, expect.unreachable);
  const early = when === "of one entry" ? open() : undefined;
  const requests = Array.from({ length: 50 }, (_, at) => 2 * at + 1);
  for (const request of requests) {
    gateway.answers.set(request, ANSWER);
    early?.addAnswer(request, ANSWER);
  }
  gateway.applied = 100;
  (early ?? open()).flush();

  const heard = [];
  let through = 0;
  for (const frame of frames) {
    expect(frame.length).toBeLessThan(2 ** 21);
    for (const reader = new ByteReader(frame); !reader.done;) {
      const notice = readNotice(reader);
      while (notice.kind === "answers" && through < notice.through)
        if (notice.answers.has(++through)) heard.push(through);
    }
  }
  expect([through, heard]).toEqual([100, requests]);
});
