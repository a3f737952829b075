import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { nkeys } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { Authenticator } from "../../src/auth/authenticator.js";
import { Permissions } from "../../src/auth/permissions.js";
import { REPLY_GRANTS_MAX, ReplyGrants } from "../../src/auth/rights.js";
import { Budget } from "../../src/platform/budget.js";
import { accessProblems, accessWarnings } from "../../src/config/access-rules.js";
import { readConfigFile } from "../../src/config/config-file.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { createNodePlatform } from "../../src/platform/node/platform.js";
import { openPortWarnings } from "../../src/server/access.js";
import { temporaryFolder } from "../support/server.js";
import { HASH, user, users } from "./harness.js";

const { random } = createNodePlatform();

function read(text: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, text);
  const file = readConfigFile(path, { PIN: "007" });
  const options = { ...DEFAULT_OPTIONS, ...file.options };
  const [problem] = accessProblems(options);
  if (problem !== undefined) throw new Error(problem);
  return { options, warnings: [...file.warnings, ...accessWarnings(options)] };
}

test.each([
  ["authorization { user: a, token: b }", "both a user and a token"],
  [`authorization { token: a, users: [${user("a")}] }`, "both a token and a list of users"],
  ["authorization { password: hunter2 }", "a password but no user"],
  ['authorization { token: "" }', "token is empty"],
  ['authorization { token: "$2a$11$hunter2" }', "not a whole one"],
  ["authorization { auth_callout { issuer: a } }", "does not implement auth_callout"],
  [`${users(user("a"))}\naccounts { A: { users: [${user("a")}] } }`, '"a" is defined twice'],
  [users("{ password: hunter2 }"), "needs a name or an nkey"],
  [users("hunter2"), "each user must be a block"],
  [users(`{ nkey: ${nkeys.createAccount().getPublicKey()} }`), "must be a user's public key"],
  [users(`{ nkey: U${"A".repeat(55)} }`), "must be a user's public key"],
  [users(user("a", "permissions: { publsh: a }")), 'unknown field "publsh"'],
  [users(user("a", 'permissions: { publish: "a b" }')), "is not a subject"],
  [users(user("a", "allowed_connection_types: [FAX]")), "not a connection type"],
  ["no_auth_user: a", "not among the users"],
  ["system_account: A", "not among the accounts"],
  ["accounts { $G: {} }", "reserved account"],
  ['accounts { "a.b": {} }', "an account's name"],
])("%s is refused, and no secret is quoted", (text, cause) => {
  expect(() => read(text)).toThrow(cause);
  expect(() => read(text)).not.toThrow(/hunter2/);
});

test("a plain password gets a warning, and digits stay a password", () => {
  const { options, warnings } = read("authorization { user: a, password: $PIN }");
  expect([options.authPassword, warnings]).toEqual(["007", [expect.stringContaining("Plaintext passwords")]]);
  expect(read(`authorization { user: a, password: "${HASH}" }`).warnings).toEqual([]);
});

test.each([
  ["", ["client"]],
  ["host: 127.0.0.1", []],
  ["authorization { token: a }\nmqtt { port: 1 }", []],
  [
    "mqtt { port: 1, authorization { token: a } }\nwebsocket { port: 2, no_tls: true }",
    ["client", "WebSocket"],
  ],
  ["host: 127.0.0.1\nmqtt { port: 1 }", ["MQTT"]],
  [`accounts { $SYS: { users: [${user("a")}] } }`, ["client"]],
])("%j warns of these open ports: %j", (text, ports) => {
  const { options } = read(text);
  const warnings = openPortWarnings(options, new Authenticator(options, random));
  expect(warnings.map((warning) => /^The (\w+) port is open on 0.0.0.0/.exec(warning)?.[1])).toEqual(ports);
});

test.each([
  [["ann@example.com", "CN=bob,O=Acme"], "ann@example.com"],
  [["host.example.com", "CN=bob,OU=a\\, b,O=Acme"], "o=Acme, OU=a\\, b, CN=bob"],
  [["CN=bob,OU=a,O=Acme"], undefined],
  [["CN=bob\\,OU=a\\, b,O=Acme"], undefined],
  [[], undefined],
])("a certificate for %j is the user %j, whatever else is presented", (certificateNames, name) => {
  const { options } = read(users("{ user: ann@example.com }", "{ user: 'o=Acme, OU=a\\, b, CN=bob' }"));
  const login = { connectionType: "STANDARD", user: "ann@example.com", certificateNames } as const;
  expect((new Authenticator(options, random).authenticate(login) as { user?: string }).user).toBe(name);
});

test("a filter is allowed only if all that it takes is", () => {
  const permissions = new Permissions({ subscribe: { allow: ["a.*", "b.>"], deny: ["b.x.*"] } });
  const filters = ["a.x", "a.*", "a.>", "*.x", "b.>", "b.x.*", "b.x.y", "b.x.>"];
  expect(filters.filter((filter) => permissions.maySubscribe(filter))).toEqual([
    "a.x",
    "a.*",
    "b.>",
    "b.x.>",
  ]);
  expect(filters.filter((filter) => permissions.withholdsFrom(filter))).toEqual([
    "b.>",
    "b.x.*",
    "b.x.y",
    "b.x.>",
  ]);
});

function grantsWithin(budgetBytes: number, monotonicMs: () => number): ReplyGrants {
  const clock = { monotonicMs } as never;
  return new ReplyGrants({ clock, budget: new Budget(budgetBytes, clock) });
}

test("unanswered requests with long reply subjects take a small part of the budget", () => {
  const grants = grantsWithin(64 * 1024 * 1024, () => 0);
  const replies = Array.from({ length: 1000 }, (_, count) => String(count).padEnd(4000, "x"));
  for (const reply of replies) grants.add(reply, "anyone", { messagesMax: 1, expiresMs: 10 });
  const kept = replies.filter((reply) => grants.take(reply) !== undefined);
  expect(kept.length).toBeLessThan(260);
  expect(kept.slice(-200)).toEqual(replies.slice(-200));
});

test("leave to respond runs out by count, by time, and when too much is unanswered", () => {
  let nowMs = 0;
  const grants = grantsWithin(2 ** 31, () => nowMs);
  const takes = (reply: string) => grants.take(reply) === "anyone";
  const rules = { messagesMax: 2, expiresMs: 10 };
  for (const reply of ["a", "b"]) grants.add(reply, "anyone", rules);
  expect(["a", "a", "a", "b"].map(takes)).toEqual([true, true, false, true]);
  nowMs = 11;
  expect(takes("b")).toBe(false);
  for (let count = 0; count <= REPLY_GRANTS_MAX; count++) grants.add(`r${count}`, "anyone", rules);
  expect([takes("r0"), takes(`r${REPLY_GRANTS_MAX}`)]).toEqual([false, true]);
});
