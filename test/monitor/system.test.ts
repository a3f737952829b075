import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { testCluster } from "../support/cluster.js";
import { jetstreamClient, spawnServer, temporaryFolder, testClient, until } from "../support/server.js";
import { ACCOUNTS, ask, login, optionsOf, overhear, watchedServer } from "./harness.js";

test("in a cluster every server answers a ping unless it is filtered out, and its events reach the others", async () => {
  const access = optionsOf(ACCOUNTS);
  const cluster = await testCluster(3, (index) => ({ ...access, serverTags: index === 1 ? ["Zone:B"] : [] }));
  const sys = await testClient(cluster.node("n1"), login("sys"));
  const events = await overhear(sys, "$SYS.SERVER.*.*");
  await until(() => new Set(events.map(({ body }) => body.server.name)).size === 3);
  expect(events[0]!.body.statsz).toMatchObject({ active_servers: 3 });

  // Each server answers in order, so those of the unfiltered ping come after any answer to the first.
  let pings = 0;
  const answerers = async (subject: string, filter: object) => {
    const inbox = `answers.${++pings}`;
    const heard = await overhear(sys, `${inbox}.*`);
    sys.publish(`$SYS.REQ.SERVER.${subject}`, JSON.stringify(filter), { reply: `${inbox}.asked` });
    sys.publish("$SYS.REQ.SERVER.PING.IDZ", "", { reply: `${inbox}.end` });
    await until(() => heard.filter((one) => one.subject.endsWith(".end")).length === 3);
    return heard
      .flatMap((one) => (one.subject.endsWith(".asked") ? [one.body.server.name as string] : []))
      .sort();
  };
  expect(await answerers("PING", {})).toEqual(["n1", "n2", "n3"]);
  expect(await answerers("PING.VARZ", { tags: ["zone:b"] })).toEqual(["n2"]);
  expect(await answerers("PING.VARZ", { server_name: "3" })).toEqual(["n3"]);
  expect(await answerers("PING.VARZ", { server_name: "3", exact_match: true })).toEqual([]);
  expect(await answerers("PING.JSZ", { leader_only: true })).toEqual([(await cluster.catalogLeader()).name]);

  const { id } = cluster.node("n3").server;
  expect((await ask(sys, `SERVER.${id}.ROUTEZ`)).data.routes).toMatchObject([
    { remote_name: "n1" },
    { remote_name: "n2" },
  ]);
  expect((await ask(sys, `SERVER.${id}.HEALTHZ`)).data).toEqual({ status: "ok", status_code: 200 });
  await cluster.node("n3").server.lameDuck();
  await until(() => events.some(({ subject }) => subject === `$SYS.SERVER.${id}.SHUTDOWN`));
  expect(events.find(({ subject }) => subject === `$SYS.SERVER.${id}.LAMEDUCK`)?.body).toMatchObject({
    name: "n3",
  });
});

test("an account learns about itself and nothing about another", async () => {
  const watched = await watchedServer(optionsOf(ACCOUNTS));
  const { jsm } = await jetstreamClient(watched, { ...login("ann"), name: "ann's" });
  await jsm.streams.add({ name: "ANNS" });
  const bob = await testClient(watched, { ...login("bob"), name: "bob's" });

  expect((await ask(bob, "USER.INFO")).data).toMatchObject({
    user: "bob",
    account: "B",
    permissions: { publish: { deny: ["x"] } },
  });
  const prying = { acc: "A", account: "A", accounts: ["A"] };
  for (const subject of ["ACCOUNT.PING.CONNZ", "SERVER.PING.CONNZ"])
    expect((await ask(bob, subject, prying)).data.connections).toMatchObject([{ name: "bob's" }]);
  expect((await ask(bob, "ACCOUNT.PING.STATZ", prying)).data.account_statz).toMatchObject([{ acc: "B" }]);
  expect((await ask(bob, "SERVER.PING.STATUSZ", prying)).data).toMatchObject({ account: "B", streams: 0 });
  for (const subject of [
    "SERVER.PING",
    "SERVER.PING.JSZ",
    "ACCOUNT.A.CONNZ",
    `SERVER.${watched.server.id}.KICK`,
  ])
    await expect(ask(bob, subject)).rejects.toThrow(/no responders/);

  const sys = await testClient(watched, login("sys"));
  expect((await ask(sys, "ACCOUNT.A.JSZ", { streams: true })).data.stream_detail).toMatchObject([
    { name: "ANNS" },
  ]);
  expect(await ask(sys, "ACCOUNT.A.CONNS")).toMatchObject({ acc: "A", conns: 1 });
});

test("a server without logins may be read by anyone, and changed by nobody", async () => {
  const watched = await watchedServer();
  const nc = await testClient(watched);
  const everything = await overhear(nc, "$SYS.ACCOUNT.>");
  await testClient(watched);
  expect((await ask(nc, "SERVER.PING")).statsz.connections).toBe(2);
  expect((await ask(nc, `SERVER.${watched.server.id}.KICK`, { cid: 2 })).error.code).toBe(403);
  expect(everything).toEqual([]);
});

test("the system account hears of clients, and can move them on", async () => {
  const watched = await watchedServer(optionsOf(ACCOUNTS));
  const sys = await testClient(watched, login("sys"));
  const events = await overhear(sys, "$SYS.ACCOUNT.A.>");
  const refusals = await overhear(sys, "$SYS.SERVER.*.CLIENT.AUTH.ERR");
  const ann = await testClient(watched, { ...login("ann"), name: "worker" });
  const cid = ann.info!.client_id;
  const own = `SERVER.${watched.server.id}`;
  await until(() => events.some(({ body }) => body.conns === 1));
  ann.publish("a", "123");
  await ann.flush();

  expect((await ask(sys, `${own}.LDM`, { cid })).error).toBeUndefined();
  await until(() => ann.info!.ldm);
  expect((await ask(sys, `${own}.KICK`, { cid })).error).toBeUndefined();
  await ann.closed();
  await until(() => events.some(({ body }) => body.conns === 0));
  expect(events.filter(({ body }) => body.client)).toMatchObject([
    { subject: "$SYS.ACCOUNT.A.CONNECT", body: { client: { id: cid, user: "ann", name: "worker" } } },
    { subject: "$SYS.ACCOUNT.A.DISCONNECT", body: { reason: "Kicked", sent: { msgs: 1, bytes: 3 } } },
  ]);

  await expect(testClient(watched, { user: "ann", pass: "secret-guess" })).rejects.toThrow(/authorization/i);
  await until(() => refusals.length === 1);
  expect(JSON.stringify([events, refusals])).not.toContain("secret");
  for (const [subject, body, code] of [
    [`${own}.KICK`, { cid }, 500],
    [`${own}.KICK`, {}, 400],
    [`${own}.CONNZ`, "{", 400],
    [`${own}.CONNZ`, { limit: {} }, 400],
    [`${own}.CONNZ`, " ".repeat(100_000), 400],
    [`${own}.PROFILEZ`, {}, 400],
    [`${own}.RELOAD`, {}, 500],
  ] as const)
    expect([subject, (await ask(sys, subject, body)).error.code]).toEqual([subject, code]);
});

test("RELOAD reads the config file again, and answers with what is wrong with it", async () => {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, ACCOUNTS);
  const server = await spawnServer(["-c", path]);
  const sys = await testClient(server, login("sys"));
  const subject = `SERVER.${sys.info!.server_id}.RELOAD`;
  writeFileSync(path, `${ACCOUNTS}\nnonsense: 1`);
  expect((await ask(sys, subject)).error.description).toContain("nonsense");
  writeFileSync(path, `${ACCOUNTS}\nmax_payload: 1000`);
  expect((await ask(sys, subject)).error).toBeUndefined();
  expect((await ask(sys, "SERVER.PING.VARZ")).data.max_payload).toBe(1000);
});
