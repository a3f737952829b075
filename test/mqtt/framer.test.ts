import fc from "fast-check";
import { generate } from "mqtt-packet";
import { expect, test } from "vitest";
import { Framer } from "../../src/protocols/mqtt/wire/framer.js";
import { checkFilter, checkTopic } from "../../src/protocols/mqtt/wire/fields.js";

function framing(packetBytesMax: number) {
  const packets: Buffer[] = [];
  const onPacket = (bytes, start, _, end) => void packets.push(bytes.subarray(start, end));
  return { packets, framer: new Framer({ admits: () => true, onPacket }, packetBytesMax) };
}

test("packets come out whole and stay unchanged, however their bytes are cut", () => {
  const sizes = fc.array(fc.oneof(fc.nat(200), fc.nat(20_000)), { minLength: 1, maxLength: 6 });
  const cuts = fc.array(fc.oneof(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 9000 })), {
    minLength: 1,
  });
  fc.assert(
    fc.property(sizes, cuts, (payloadSizes, readSizes) => {
      const sent = payloadSizes.flatMap((size, index) => [
        generate({ cmd: "publish", topic: "t", payload: Buffer.alloc(size, index + 1) }),
        generate({ cmd: "pingreq" }),
      ]);
      const all = Buffer.concat(sent);
      const { framer, packets } = framing(30_000);
      for (let at = 0, read = 0; at < all.length; read++) {
        framer.push(all.subarray(at, (at += readSizes[read % readSizes.length])));
      }
      expect(packets.map((each) => each.toString("hex"))).toEqual(sent.map((each) => each.toString("hex")));
    }),
    { numRuns: 60 },
  );
});

test("a packet over the limit is refused by its header alone", () => {
  expect(() => framing(100).framer.push(Buffer.from([0x30, 98]))).not.toThrow();
  expect(() => framing(100).framer.push(Buffer.from([0x30, 99]))).toThrow(/101 bytes exceeds/);
});

test("a length of five bytes is malformed", () => {
  expect(() => framing(Infinity).framer.push(Buffer.from([0x30, 255, 255, 255, 255]))).toThrow(/four bytes/);
});

test.each(["#", "+", "/", "a/#", "+/+/#", "a//b", "a b/*", "$share", "$share/g/#", "$share/g//"])(
  "%j is a filter",
  (filter) => expect(checkFilter(filter)).toBe(filter),
);

test.each(["", "a#", "#/a", "#\n", "a/+b", "++", "$share/g", "$share/g/", "$share//a", "$share/+/a"])(
  "%j is not a filter",
  (filter) => expect(() => checkFilter(filter)).toThrow(/the filter/),
);

test("a topic has up to 256 levels", () => {
  expect(() => checkTopic("/".repeat(255))).not.toThrow();
  expect(() => checkTopic("/".repeat(256))).toThrow(/more than 256 levels/);
});
