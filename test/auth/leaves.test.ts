import { nkeys } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { Authenticator } from "../../src/auth/authenticator.js";
import { Denial, type Login } from "../../src/auth/identity.js";
import { Pass } from "../../src/auth/pass.js";
import type { Connection } from "../../src/platform/network.js";
import { createNodePlatform } from "../../src/platform/node/platform.js";
import { openPortWarnings } from "../../src/server/access.js";
import { settle } from "../transport/harness.js";

const { clock, random } = createNodePlatform();
const PAIR = nkeys.createUser();

const ACCOUNTS = `accounts {
  A { users: [{ user: ann, password: a, permissions { publish { deny: barred } } }] }
  B { users: [{ user: bob, password: b, allowed_connection_types: [STANDARD, LEAFNODE_WS] }] }
}`;
const leaves = (authorization: string, more = "") =>
  `leafnodes { port: -1, authorization { ${authorization} }, ${more} }`;
const OWN_USERS = `${ACCOUNTS}\n${leaves("users: [{ user: edge, password: e, account: B }, { user: any, password: x }]")}`;
const MAPPED = "tls { cert_file: a, key_file: b, ca_file: c, verify_and_map: true }";
const CERTIFIED = `${ACCOUNTS}\n${leaves("users: [{ user: edge, account: B }, { user: both, password: p }]", MAPPED)}`;
const NKEY = `${ACCOUNTS}\n${leaves(`nkey: ${PAIR.getPublicKey()}, account: A`)}`;

const signed = (text: string) => ({
  nkey: PAIR.getPublicKey(),
  nonce: "nonce",
  signature: Buffer.from(PAIR.sign(Buffer.from(text))).toString("base64url"),
});

async function authenticatorOf(config: string) {
  return new Authenticator((await settle(config)).options, random);
}

test.each<[string, string, Partial<Login>, string]>([
  ["anyone, where nothing is asked", "", {}, "$G"],
  ["anyone, to the block's account", `accounts: [A]\n${leaves("account: A")}`, {}, "A"],
  [
    "no client to that account",
    `accounts: [A]\n${leaves("account: A")}`,
    { connectionType: "STANDARD" },
    "$G",
  ],
  ["a user of the server", ACCOUNTS, { user: "ann", password: "a" }, "A"],
  ["nobody without a login", `${ACCOUNTS}\n${leaves("account: A")}`, {}, "denied"],
  ["no user of another connection type", ACCOUNTS, { user: "bob", password: "b" }, "denied"],
  [
    "a user of its connection type",
    ACCOUNTS,
    { connectionType: "LEAFNODE_WS", user: "bob", password: "b" },
    "B",
  ],
  ["no_auth_user", `${ACCOUNTS}\nno_auth_user: ann`, {}, "A"],
  [
    "the websocket's no_auth_user",
    `${ACCOUNTS}\nwebsocket { no_auth_user: bob }`,
    { connectionType: "LEAFNODE_WS" },
    "B",
  ],
  ["the server's token", "authorization { token: t }", { token: "t" }, "$G"],
  ["no wrong token", "authorization { token: t }", { token: "u" }, "denied"],
  ["its own user", OWN_USERS, { user: "edge", password: "e" }, "B"],
  ["its own user who names no account", OWN_USERS, { user: "any", password: "x" }, "$G"],
  ["no wrong password", OWN_USERS, { user: "edge", password: "x" }, "denied"],
  ["no user of the server, once it has its own", OWN_USERS, { user: "ann", password: "a" }, "denied"],
  ["no no_auth_user, once it has its own", `${OWN_USERS}\nno_auth_user: ann`, {}, "denied"],
  [
    "none of its users as a client",
    OWN_USERS,
    { connectionType: "STANDARD", user: "edge", password: "e" },
    "denied",
  ],
  ["its nkey", NKEY, signed("nonce"), "A"],
  ["no signature of another nonce", NKEY, signed("other"), "denied"],
  ["the user that a certificate names", CERTIFIED, { certificateNames: ["edge"] }, "B"],
  ["no such user by name alone", CERTIFIED, { connectionType: "LEAFNODE_WS", user: "edge" }, "denied"],
  ["no certificate without its user's password", CERTIFIED, { certificateNames: ["both"] }, "denied"],
  ["a certificate with its user's password", CERTIFIED, { certificateNames: ["both"], password: "p" }, "$G"],
])("a hub admits %s", async (_, config, login, expected) => {
  const verdict = await (
    await authenticatorOf(config)
  ).authenticate({ connectionType: "LEAFNODE", ...login });
  expect(verdict instanceof Denial ? "denied" : verdict.account).toBe(expected);
});

test("a leaf is asked for its own login, in its own time, with a nonce to sign", async () => {
  const authenticator = await authenticatorOf(leaves(`nkey: ${PAIR.getPublicKey()}, timeout: 7`));
  const types = ["LEAFNODE", "LEAFNODE_WS", "STANDARD"] as const;
  expect(types.map((type) => authenticator.asksForCredentials(type))).toEqual([true, true, false]);
  expect(types.map((type) => authenticator.timeoutMs(type))).toEqual([7000, 7000, 2000]);
  expect(authenticator.newNonce()).toBeDefined();
});

test("a leaf's pass has its user's permissions, and is judged again at a reload", async () => {
  const authenticator = await authenticatorOf(ACCOUNTS);
  const denials: string[] = [];
  const ignore = () => {};
  const pass = new Pass({ clock, authenticator }, { remote: { host: "", port: 0 } } as Connection, "leaf", {
    onAdmitted: ignore,
    onReviewed: ignore,
    onLoginTimeout: ignore,
    onDenied: ({ reason }) => void denials.push(reason),
  });
  pass.present({ user: "ann", password: "a" });
  expect(pass.connectionType).toBe("LEAFNODE");
  expect(pass.identity?.permissions.options.publish?.deny).toEqual(["barred"]);
  authenticator.reload((await settle(OWN_USERS)).options);
  expect(denials).toEqual(["there is no user of that name"]);
});

test.each([
  ["leafnodes { port: -1 }", ["leaf node"]],
  ["leafnodes { listen: '127.0.0.1:-1' }", []],
  [leaves("user: a, password: b"), []],
  [`leafnodes { port: -1, ${MAPPED} }`, []],
  [
    "leafnodes { listen: '127.0.0.1:-1' }, websocket { port: -1, no_tls: true, authorization { token: t } }",
    [],
  ],
])("with %s, the ports that are open to all are %j", async (config, ports) => {
  const { options } = await settle(config);
  const warnings = openPortWarnings(options, new Authenticator(options, random));
  expect(warnings.map((warning) => /^The (.*) port is open on 0.0.0.0/.exec(warning)?.[1])).toEqual(ports);
});

test.each([
  ["", "", true],
  ["", "authorization { token: t }", false],
  ["tls { cert_file: c, key_file: k, verify: true }", "", false],
])(
  "with %j for leaves and %j for WebSocket, a leaf with no login gets in there: %s",
  async (leaf, websocket, isAdmitted) => {
    const { options } = await settle(
      `leafnodes { port: -1\n${leaf} }, websocket { port: -1, no_tls: true\n${websocket} }`,
    );
    const verdict = new Authenticator(options, random).claimant({ connectionType: "LEAFNODE_WS" });
    expect("account" in verdict).toBe(isAdmitted);
  },
);
