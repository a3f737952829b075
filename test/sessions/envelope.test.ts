import fc from "fast-check";
import { expect, test } from "vitest";
import { readHeaders, encodePublication, toNats } from "../../src/protocols/mqtt/sessions/envelope.js";
import {
  hasSubject,
  keyIsSubject,
  patternToKeys,
  subjectToTopic,
  topicToKey,
} from "../../src/protocols/mqtt/sessions/topics.js";
import { isLiteralSubject } from "../../src/subject/syntax.js";

const textOf = (...units) => fc.string({ unit: fc.constantFrom(...units) });
const encoded = (properties) =>
  encodePublication({ topic: "t", payload: Buffer.from("p"), qos: 1, retain: false, properties });

test.each([
  ["foo/bar", "foo.bar"],
  ["/foo/bar", "/.foo.bar"],
  ["foo/bar/", "foo.bar./"],
  ["foo//bar", "foo./.bar"],
  ["//foo/bar", "/./.foo.bar"],
  ["foo.bar", "foo//bar"],
])("the topic %s is the subject %s", (topic, subject) => {
  expect([topicToKey(topic), subjectToTopic(subject)]).toEqual([subject, topic]);
});

test("a filter that ends in # also takes its parent", () => {
  expect(["a/+/#", "#"].map(patternToKeys)).toEqual([["a.*.>", "a.*"], [">"]]);
});

test("every topic comes back from its key, which is a literal subject if the topic has one", () => {
  const topics = textOf("a", "/", ".", "*", ">", " ").filter((topic) => topic !== "");
  fc.assert(
    fc.property(topics, (topic) => {
      const key = topicToKey(topic);
      expect(subjectToTopic(key)).toBe(topic);
      expect(keyIsSubject(key)).toBe(hasSubject(topic));
      expect(isLiteralSubject(key) || !hasSubject(topic)).toBe(true);
    }),
    { seed: 1, numRuns: 1000 },
  );
});

test("any properties come back from their headers", () => {
  const text = textOf("a", "é", ":", "=", "%", "%41", " ", "\r\n", "\u00a0", "Nmqtt-Retain");
  fc.assert(
    fc.property(text, fc.array(fc.tuple(text, text), { minLength: 1 }), (contentType, user) => {
      const properties = { contentType, user, responseTopic: "a b", correlationData: Buffer.of(0, 255) };
      const { bytes, start, headerBytes } = toNats(encoded(properties));
      expect(readHeaders(bytes, start, headerBytes)).toEqual({ retain: false, properties });
    }),
    { seed: 1, numRuns: 300 },
  );
});

test("an ordinary user property is a header of its own name", () => {
  const { bytes, start, end } = toNats(encoded({ user: [["Region", "eu west"]] }));
  expect(bytes.toString("utf8", start, end)).toBe("NATS/1.0\r\nNmqtt-Pub:1\r\nRegion: eu west\r\n\r\np");
});
