import fc from "fast-check";
import { expect, test } from "vitest";
import { AckSubjects, parseAck } from "../../../src/streams/delivery/acks.js";
import { formatGoDuration, parseGoDuration } from "../../../src/support/go-duration.js";
import { parsePullRequest } from "../../../src/streams/delivery/pull-request.js";

test.for([
  ["999ns", 999n],
  ["1.5µs", 1500n],
  ["250ms", 250_000_000n],
  ["1m0s", 60_000_000_000n],
  ["1h0m0.000000001s", 3_600_000_000_001n],
])("%s is read and written as Go does", ([text, nanoseconds]) => {
  expect([parseGoDuration(text), formatGoDuration(nanoseconds)]).toEqual([nanoseconds, text]);
});

test.for(["", "5", "s", ".s", "1d", "1s2", "1 s", "--1s", "1.2.3s"])("%j is not a duration", (text) => {
  expect(parseGoDuration(text)).toBeUndefined();
});

test("every duration is read back as it was written", () => {
  const readsBack = (nanoseconds) => parseGoDuration(formatGoDuration(nanoseconds)) === nanoseconds;
  fc.assert(fc.property(fc.bigInt(1n, 2n ** 63n - 1n), readsBack));
});

test("an ack subject gives back its delivery, and has the time in nanoseconds", () => {
  const subjects = new AckSubjects("S", "C");
  const counter = fc.maxSafeNat();
  const deliveries = fc.record({ deliveryCount: counter, sequence: counter, consumerSequence: counter });
  fc.assert(
    fc.property(deliveries, fc.nat(), fc.nat(999_999_999), (delivery, seconds, nanoseconds) => {
      const subject = subjects.format({ ...delivery, pendingCount: 0 }, { seconds, nanoseconds });
      expect(subjects.deliveryOf(subject)).toEqual(delivery);
      expect(subject.split(".").at(-2)).toBe(`${BigInt(seconds) * 1_000_000_000n + BigInt(nanoseconds)}`);
    }),
  );
});

test("whatever follows a nak, its delay is finite and not negative", () => {
  const options = fc.double().map((delay) => JSON.stringify({ delay }));
  fc.assert(
    fc.property(fc.oneof(fc.string(), options), (text) => {
      const { delayMs } = parseAck(1, `-NAK ${text}`);
      return delayMs >= 0 && delayMs < 1e13;
    }),
  );
});

test("any body is a pull for at least one message, or is refused in one line", () => {
  const fields = fc.constantFrom("batch", "max_bytes", "expires", "idle_heartbeat", "no_wait", "id");
  const objects = fc.dictionary(fields, fc.jsonValue()).map((object) => JSON.stringify(object));
  fc.assert(
    fc.property(fc.oneof(fc.string({ unit: "binary" }), objects), (body) => {
      const request = parsePullRequest(body, {});
      if (typeof request === "string") return /^40[09] [ -~]+$/.test(request);
      return Number.isSafeInteger(request.batch) && request.batch >= 1 && request.bytesMax > 0;
    }),
  );
});
