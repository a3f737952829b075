// Requests that go on being served, and leave to respond that a user gives itself.
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { headers, type Msg, type NatsConnection } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import {
  account,
  clustered,
  collect,
  errorsOf,
  LAYOUTS,
  lone,
  optionsOf,
  subjectsOf,
} from "../accounts/support.js";
import { publish, RawDevice } from "../mqtt/harness.js";
import { connectLine, rawClient } from "../nats/harness.js";
import { until } from "../support/server.js";
import { HASH, PASSWORD } from "./harness.js";

const NOT_AUTHORIZED = 0x87;
const NEXT = "$JS.API.CONSUMER.MSG.NEXT.S.C";
const user = (name: string, permissions = "") =>
  `{ user: ${name}, password: ${name}${permissions && `, permissions: { ${permissions} }`} }`;
const denying = (...subjects: string[]) => `publish: { deny: ${JSON.stringify(subjects)} }`;
const users = (permissions = "") => `authorization { users: [${user("admin")}, ${user("a", permissions)}] }`;
const codesOf = (messages: Msg[]) => messages.map((each) => each.headers?.code ?? 0);

async function addConsumer(nc: NatsConnection) {
  const { streams, consumers } = await jetstreamManager(nc);
  await streams.add({ name: "S", allow_direct: true });
  await consumers.add("S", { durable_name: "C", ack_policy: AckPolicy.Explicit });
  return (count: number) => until(async () => (await consumers.info("S", "C")).num_waiting === count);
}

function pull(nc: NatsConnection, inbox: string, subject = NEXT) {
  const messages = collect(nc, inbox);
  nc.publish(subject, '{"batch":5}', { reply: inbox });
  return messages;
}

describe.each(LAYOUTS)("on %s", (_, start) => {
  test("a reload ends the waiting pulls of the user that it forbids, and no others", async () => {
    const { as, reload, settled } = await start(users());
    const admin = await as("admin");
    const waiting = await addConsumer(admin);
    await settled(admin);
    const clients = await Promise.all([0, 1, 2].map((node) => as("a", node)));
    const forbidden = clients.map((nc, node) => pull(nc, `inbox.${node}`));
    const allowed = pull(await as("admin", 1), "inbox.admin");
    await waiting(4);
    await reload(users(denying("other")));
    await settled(admin);
    await waiting(4);
    // One node's word is enough, whichever leads the stream.
    await reload(users(denying(NEXT)), [1]);
    await until(() => forbidden.every(({ length }) => length > 0));
    await jetstream(admin).publish("S");
    await until(() => allowed.length);
    expect([...forbidden, allowed].map(codesOf)).toEqual([[408], [408], [408], [0]]);
  });

  test("and those that came through an import, which the user or its account has lost", async () => {
    const config = (permissions: string, imported = "$JS.API.CONSUMER.MSG.NEXT.S.C") => `accounts {
      ${account("O", 'jetstream: enabled, exports: [{ service: ">", response_type: stream }]')}
      G { users: [${user("a", permissions)}, ${user("b")}], imports: [{ service: { account: O, subject: "${imported}" }, to: next }] }
    }`;
    const { as, reload, settled } = await start(config(""));
    const owner = await as("O");
    const waiting = await addConsumer(owner);
    await settled(owner);
    const pulled = [pull(await as("a", 1), "inbox.a", "next"), pull(await as("b", 2), "inbox.b", "next")];
    await waiting(2);
    await reload(config(denying("next")));
    await waiting(1);
    await jetstream(owner).publish("S");
    await until(() => pulled.every(({ length }) => length > 0));
    expect(pulled.map(codesOf)).toEqual([[408], [0]]);
    await reload(config(denying("next"), "another"));
    await waiting(0);
  });

  test("a reload ends a watch and a backup that it forbids", async () => {
    const { as, reload, settled } = await start(users());
    const [admin, a] = await Promise.all([as("admin"), as("a", 1)]);
    const bucket = await new Kvm(admin).create("b");
    await settled(admin);
    await bucket.put("key", crypto.getRandomValues(new Uint8Array(16_384)));
    const { consumers } = await jetstreamManager(a);
    collect(admin, "for.admin");
    await consumers.add("KV_b", { name: "given", deliver_subject: "for.admin" });
    await (await new Kvm(a).open("b")).watch();
    const chunks = collect(a, "chunks");
    const request = { deliver_subject: "chunks", chunk_size: 1024, window_size: 1024 };
    await a.request("$JS.API.STREAM.SNAPSHOT.KV_b", JSON.stringify(request));
    await until(() => chunks.length);

    await reload(users(denying("$JS.API.CONSUMER.CREATE.>", "$JS.API.STREAM.SNAPSHOT.*")));
    await until(() => chunks.length > 1);
    expect(codesOf(chunks)).toEqual([0, 403]);
    await until(async () => (await consumers.list("KV_b").next()).length === 1);
    expect(await consumers.info("KV_b", "given")).toMatchObject({ push_bound: true });
  });

  const RESPONDER = "publish: [ask, stored], allow_responses: true";

  test("a user who asks itself can answer only itself", async () => {
    const { as, settled } = await start(users(RESPONDER));
    const [admin, responder, twin] = await Promise.all([as("admin", 2), as("a"), as("a", 1)]);
    await (await jetstreamManager(admin)).streams.add({ name: "S", subjects: ["secret.*"] });
    responder.subscribe("ask", { callback: (_error, message) => void message.respond("answer") });
    const [overheard, own] = [collect(admin, "secret.*"), collect(twin, "secret.*")];
    await settled(admin, responder, twin);
    for (const nc of [responder, twin]) {
      nc.publish("ask", "", { reply: "secret.own" });
      expect((await nc.request("ask")).string()).toBe("answer");
    }
    admin.publish("ask", "", { reply: "secret.asked" });
    await until(() => overheard.length > 0 && own.length === 3);
    expect(subjectsOf(overheard)).toEqual(["secret.asked"]);
    expect((await jetstream(admin).publish("secret.last")).seq).toBe(2);
  });

  test("nor can it give one of its devices leave, by any way that a response topic takes", async () => {
    const { as, settled, server } = await start(users(RESPONDER), { mqttPort: 0 });
    const [admin, twin] = await Promise.all([as("admin"), as("a", 1)]);
    await (
      await jetstreamManager(admin)
    ).streams.add({ name: "S", subjects: ["stored"], republish: { src: "stored", dest: "ask" } });
    const connect = (name: string, node: number, more = {}) =>
      RawDevice.connected({ server: server(node) }, 5, {
        username: name,
        password: Buffer.from(name),
        ...more,
      });
    const responder = await connect("a", 0);
    await responder.subscribe("ask", 1);
    const will = { topic: "ask", payload: Buffer.from(""), properties: { responseTopic: "will" } };
    const [sibling, stranger] = [await connect("a", 2, { will }), await connect("admin", 2)];
    await settled(admin);
    const asking = (topic: string, responseTopic: string, qos: number) =>
      publish(topic, "", { qos, messageId: 1, properties: { responseTopic } });
    const fields = headers();
    fields.set("Nmqtt-Response-Topic", "header");
    fields.set("Nmqtt-Requester", "admin");
    const ways = [
      () => twin.publish("ask", "", { reply: "reply" }),
      () => twin.publish("stored", "", { headers: fields }),
      () => sibling.send(asking("ask", "live", 0)),
      () => sibling.send(asking("ask", "logged", 1)),
      () => sibling.send(asking("stored", "republished", 0)),
      () => sibling.socket.destroy(),
      () => stranger.send(asking("ask", "stranger", 1)),
    ];
    const allowed = [];
    for (const ask of ways) {
      ask();
      const topic = (await responder.next()).properties.responseTopic;
      const { reasonCode } = await responder.send(publish(topic, "", { qos: 1, messageId: 2 })).next();
      if (reasonCode !== NOT_AUTHORIZED) allowed.push(topic);
    }
    expect(allowed).toEqual(["stranger"]);
  });
});

test("a reload ends a watch whose reader has moved to another server", async () => {
  const { as, reload, settled } = await clustered(users());
  const [admin, before, after] = await Promise.all([as("admin"), as("a", 1), as("a", 2)]);
  await new Kvm(admin).create("b");
  await settled(admin);
  await (await new Kvm(before).open("b")).watch();
  const { consumers } = await jetstreamManager(admin);
  const [watcher] = await consumers.list("KV_b").next();
  collect(after, watcher!.config.deliver_subject!);
  await settled(after);
  await before.close();
  await settled(admin);
  await reload(users(denying("$JS.API.CONSUMER.CREATE.>")));
  await until(async () => (await consumers.list("KV_b").next()).length === 0);
});

test("a reload ends a batch of gets that is waiting for its client", async () => {
  const { as, reload, server } = await lone(users());
  const admin = await as("admin");
  await addConsumer(admin);
  const count = 48;
  await Promise.all(
    Array.from({ length: count }, () =>
      jetstream(admin).publish("S", Buffer.alloc(1_000_000), { timeout: 30_000 }),
    ),
  );
  const raw = await rawClient(server().address);
  await raw.exchange(`${connectLine({ user: "a", pass: "a" })}SUB inbox 1\r\n`);
  const request = JSON.stringify({ seq: 1, batch: count });
  let [seen, isOver] = ["", false];
  raw.socket
    .removeAllListeners("data")
    .pause()
    .write(`PUB $JS.API.DIRECT.GET.S inbox ${request.length}\r\n${request}\r\n`);
  await until(() => server().parts.accounts.global.router.congestedEndpoint("inbox"));
  await reload(users(denying("$JS.API.DIRECT.GET.>")));
  raw.socket
    .on("data", (text) => (isOver = /NATS\/1.0 \d/.test((seen = seen.slice(-200) + text)) || isOver))
    .resume();
  await until(() => isOver);
  expect(seen).toContain("403 Permissions Violation");
});

test("leave to acknowledge a delivery is not leave to pull the next", async () => {
  const { as, reload } = await lone(users(`publish: "${NEXT}", allow_responses: true`));
  const [admin, a] = await Promise.all([as("admin"), as("a")]);
  await addConsumer(admin);
  for (let count = 0; count < 3; count++) await jetstream(admin).publish("S");
  const next = () => a.request(NEXT, "1", { noMux: true, timeout: 30_000 });
  const [first, second] = [await next(), await next()];
  await reload(users("allow_responses: true"));
  const errors = errorsOf(a);
  a.publish(first.reply!, "+NXT", { reply: "inbox" });
  await a.request(second.reply!, "+ACK", { timeout: 30_000 });
  expect(errors).toEqual([expect.stringContaining(first.reply!)]);
});

test("while a new bcrypt hash is checked, a client has only what it was allowed both before and after", async () => {
  const config = (password: string, deny: string) =>
    `authorization { users: [{ user: a, password: "${password}", permissions: { subscribe: { deny: ${deny} }, ${denying(deny)} } }] }`;
  const { as, server } = await lone(config(PASSWORD, "old"));
  const a = await as("a", 0, { pass: PASSWORD });
  const { authenticator, parts } = server();
  const allowed = () => {
    const [{ endpoint }] = parts.accounts.clients.present.values();
    return ["old", "new", "other"].filter((subject) => endpoint.permissions.mayPublish(subject));
  };
  authenticator.reload({ ...DEFAULT_OPTIONS, ...optionsOf(config(HASH, "new")) });
  expect(allowed()).toEqual(["other"]);
  await until(() => allowed().length === 2);
  expect([allowed(), a.isClosed()]).toEqual([["old", "other"], false]);
});
