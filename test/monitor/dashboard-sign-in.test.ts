import { hashSync } from "@node-rs/bcrypt";
import { expect, test, vi } from "vitest";
import { Authenticator } from "../../src/auth/authenticator.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { SIGN_IN_HEADER } from "../../src/monitor/dashboard/shapes.js";
import { SignIns } from "../../src/monitor/dashboard/sign-ins.js";
import { silentLogger } from "../../src/platform/logger.js";
import { createNodePlatform } from "../../src/platform/node/platform.js";
import { DEFAULT_TLS_SETTINGS } from "../../src/platform/tls.js";
import { jetstreamClient } from "../support/server.js";
import { dashboardAt } from "./dashboard-api.js";
import { login, optionsOf, watchedServer } from "./harness.js";

const user = (name: string, permissions = "") =>
  `{ user: ${name}, password: secret-${name} ${permissions && `, permissions: { ${permissions} }`} }`;
const accounts = (inA: string[], inB: string[] = []) =>
  optionsOf(`accounts {
    A { jetstream: enabled, users: [${[user("ann"), ...inA].join(",")}] }
    B { jetstream: enabled, users: [${[user("bob"), ...inB].join(",")}] }
  }`);
const STREAM = { account: "A", stream: "S" };

async function serverWithMessages(options: object, client: object = login("ann")) {
  const watched = await watchedServer(options);
  const { js, jsm } = await jetstreamClient(watched, client);
  await jsm.streams.add({ name: "S", subjects: ["s.*"] });
  await js.publish("s.open", "plain");
  await js.publish("s.private", "hidden");
  const { origin } = new URL((await watched.get("/")).url);
  const reload = (next: object) => watched.server.authenticator.reload({ ...DEFAULT_OPTIONS, ...next });
  return { origin, reload, api: dashboardAt(origin) };
}

test("messages are shown only to a user whom the stream's message get would answer", async () => {
  const { api } = await serverWithMessages(
    accounts([
      user("worker", 'publish: "$JS.API.STREAM.MSG.GET.OTHER"'),
      user(
        "reader",
        'publish: "$JS.API.STREAM.MSG.GET.S", subscribe: { allow: "_INBOX.>", deny: "s.private" }',
      ),
    ]),
  );
  const readAs = async (name: string) => api.messages(await api.tokenOf(name), STREAM);
  expect((await api.get("messages", STREAM)).status).toBe(401);
  expect((await api.messages("guess", STREAM)).status).toBe(401);
  expect((await api.signIn("ann", "wrong")).status).toBe(401);
  expect((await api.signIn()).status).toBe(401);
  expect((await readAs("bob")).status).toBe(403);
  expect((await readAs("worker")).status).toBe(403);
  expect((await readAs("ann")).body.messages).toMatchObject([
    { payload: btoa("hidden") },
    { payload: btoa("plain") },
  ]);
  expect((await readAs("reader")).body.messages).toEqual([
    { sequence: 2, withheld: true },
    expect.objectContaining({ payload: btoa("plain") }),
  ]);
});

test("a reload or a sign-out ends a sign-in for good, and new permissions hold at once", async () => {
  const before = accounts(["gone", "moved", "changed", "narrowed", "leaving"].map((name) => user(name)));
  const { api, reload } = await serverWithMessages(before);
  const tokens = await Promise.all(
    ["gone", "moved", "changed", "narrowed", "leaving", "ann"].map(api.tokenOf),
  );
  const statuses = () => Promise.all(tokens.map(async (token) => (await api.messages(token, STREAM)).status));
  expect(await statuses()).toEqual([200, 200, 200, 200, 200, 200]);

  await api.call("DELETE", "sign-in", { [SIGN_IN_HEADER]: tokens[4]! });
  const narrowed = user("narrowed", 'publish: { deny: "$JS.>" }');
  reload(accounts(["{ user: changed, password: other }", narrowed, user("leaving")], [user("moved")]));
  expect((await api.messages(tokens[3]!, STREAM)).status).toBe(403);
  reload(before);
  expect(await statuses()).toEqual([401, 401, 401, 200, 401, 200]);
});

test("a server with no logins shows messages only to its own page on its own machine", async () => {
  const { api, origin } = await serverWithMessages({}, {});
  const stream = { account: "$G", stream: "S" };
  const token = await api.tokenOf();
  expect((await api.messages(token, stream)).status).toBe(200);
  for (const headers of [
    { host: "rebound.example" },
    { host: "127.0.0.1.example" },
    { origin: "http://other.example" },
    { "x-forwarded-for": "192.0.2.1" },
    { "sec-fetch-site": "same-site" },
  ]) {
    const stranger = dashboardAt(origin, headers);
    expect((await stranger.signIn()).status).toBe(403);
    expect((await stranger.signIn("anyone", "unchecked")).status).toBe(403);
    expect((await stranger.messages(token, stream)).status).toBe(403);
  }
  expect((await api.call("POST", "sign-in", { "content-type": "text/plain" }, "{}")).status).toBe(400);
  expect((await api.signIn("x".repeat(9000), "")).status).toBe(413);
});

test("a token signs in from anywhere", async () => {
  const { origin } = await serverWithMessages({ authToken: "shared" }, { token: "shared" });
  const api = dashboardAt(origin, { host: "holdfast.example" });
  const { token } = (await api.signIn("", "shared")).body;
  expect((await api.messages(token, { account: "$G", stream: "S" })).status).toBe(200);
});

function signIns(overrides: object) {
  const options = { ...DEFAULT_OPTIONS, ...overrides };
  const platform = createNodePlatform();
  const authenticator = new Authenticator(options, platform.random);
  const caller = { host: "192.0.2.1", isLocal: false, isWaiting: () => true };
  const all = new SignIns({ platform, logger: silentLogger, authenticator, options: () => options });
  return {
    clock: platform.clock,
    authenticator,
    begin: async (name: string) => (await all.begin(name, `secret-${name}`, caller)).token,
    identify: (token: string) => all.identify(token, caller),
  };
}

test("a password does not stand in for the certificate that clients need", async () => {
  const { begin } = signIns({ ...accounts([]), tls: { ...DEFAULT_TLS_SETTINGS, verifiesClients: true } });
  await expect(begin("ann")).rejects.toMatchObject({ status: 403 });
});

test("a sign-in lasts eight hours, and a user's 65th ends only that user's first", async () => {
  const { begin, identify, clock } = signIns(accounts([]));
  const bob = await begin("bob");
  const anns = await Promise.all(Array.from({ length: 65 }, () => begin("ann")));
  await expect(identify(anns[0]!)).rejects.toMatchObject({ status: 401 });
  expect([(await identify(anns[1]!)).user, (await identify(bob)).user]).toEqual(["ann", "bob"]);
  vi.spyOn(clock, "monotonicMs").mockReturnValue(clock.monotonicMs() + 8 * 3_600_000);
  await expect(identify(bob)).rejects.toMatchObject({ status: 401 });
});

test("sign-ins share the bound on an address's logins that wait for bcrypt", async () => {
  const { begin, authenticator } = signIns({
    authUser: "ann",
    authPassword: hashSync("secret-ann", 4),
  });
  const asker = { host: "192.0.2.1", isWaiting: () => false };
  const clients = Array.from({ length: 64 }, async (_, at) =>
    authenticator.authenticate({ connectionType: "STANDARD", user: "ann", password: `typo ${at}` }, asker),
  );
  await expect(begin("ann")).rejects.toMatchObject({ status: 429 });
  await Promise.all(clients);
  expect(await begin("ann")).toMatch(/^[\w-]{43}$/);
});
