import { expect, test } from "vitest";
import { account, optionsOf } from "./support.js";

const pair = (a: string, b: string) => `accounts {\n${account("A", a)}${account("B", b)}${account("C")}}`;
const from = (kind: string, name: string, subject: string, more = "") =>
  `imports: [{ ${kind}: { account: ${name}, subject: "${subject}" }, ${more} }]`;

test.each([
  ["is not authorized", pair("", from("stream", "A", "x"))],
  ["is not authorized", pair("exports: [{ service: x }]", from("stream", "A", "x"))],
  ["is not authorized", pair('exports: [{ stream: "x.*" }]', from("stream", "A", "x.>"))],
  [
    "is not authorized",
    pair('exports: [{ stream: x, accounts: [C] }, { stream: ">" }]', from("stream", "A", "x")),
  ],
  [
    "is not authorized",
    pair('exports: [{ stream: "x.*", account_token_position: 2 }]', from("stream", "A", "x.C")),
  ],
  ["not defined", pair("", from("stream", "Z", "x"))],
  ["not defined", pair("exports: [{ stream: x, accounts: [Z] }]", "")],
  ...["stream", "service"].map((kind) => [
    "forms a cycle",
    pair(
      `exports: [{ ${kind}: x }], ${from(kind, "B", "y", "to: x")}`,
      `exports: [{ ${kind}: y }], ${from(kind, "A", "x", "to: y")}`,
    ),
  ]),
  ["not using all", pair('exports: [{ stream: "x.*" }]', from("stream", "A", "x.*", "to: y"))],
  ["either a stream or a service", pair("exports: [{ accounts: [B] }]", "")],
  ["singleton, stream or chunked", pair("exports: [{ service: x, response_type: many }]", "")],
  ['unknown field "max_things"', pair("jetstream { max_things: 1 }", "")],
  ["system account", `${pair("jetstream: enabled", "")}\nsystem_account: A`],
  ["more than 100%", "mappings { a: [{ dest: b, weight: 60% }, { dest: c, weight: 41% }] }"],
  ["unknown function", 'mappings { "a.*": "{{upper(1)}}" }'],
  ["without spaces, dots", 'jetstream { domain: "a.b" }'],
])("a config is refused with %j (%#)", (reason, config) => {
  expect(() => optionsOf(config)).toThrow(reason);
});

test("accounts may import from each other where no message could go round", () => {
  const config = pair(
    `exports: [{ stream: "a.>" }], ${from("stream", "B", "b.>")}`,
    `exports: [{ stream: "b.>" }], ${from("stream", "A", "a.>", "prefix: from")}`,
  );
  expect(optionsOf(config).accounts?.[1]?.imports).toMatchObject([{ localSubject: "from.a.>" }]);
});
