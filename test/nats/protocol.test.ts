import { expect, test } from "vitest";
import { until } from "../support/server.js";
import { connectLine, rawClient, startFrontEnd } from "./harness.js";

const QUIET = connectLine();
const REQUESTER = connectLine({ no_responders: true });
const HEADERS = "NATS/1.0\r\nA: b\r\n\r\n";
const noResponders = (subject) => `HMSG r 1 33 33\r\nNATS/1.0 503\r\nNats-Subject: ${subject}\r\n\r\n\r\n`;
const error = (text) => `-ERR '${text}'\r\n`;
const fatal = (text) => `${error(text)}<closed>`;
const empty = (subject) => `PUB ${subject} 0\r\n\r\n`;

const conversations = {
  "a client is verbose before CONNECT": [
    "SUB a 1\r\nPUB a 1\r\nx\r\nUNSUB 9\r\n",
    "+OK\r\n+OK\r\nMSG a 1 1\r\nx\r\n+OK\r\n",
  ],
  "verbs take any case, tabs and a bare line feed": [
    `${QUIET}sUb\ta\t1\npub  a\tr 1\nx\r\n`,
    "MSG a 1 r 1\r\nx\r\n",
  ],
  "CONNECT takes keys in any case, and null for a default": ['CONNECT{"Verbose":false,"name":null}\r\n', ""],
  "a second CONNECT ends the subscriptions": [`${QUIET}SUB a 1\r\nCONNECT {}\r\n${empty("a")}`, ""],
  "INFO and +OK from a client are ignored": [`${QUIET}INFO {}\r\n+OK\r\n`, ""],
  "subjects, replies and ids may be any UTF-8": [
    `${QUIET}SUB é.* ß\r\n${empty("é.日 ü")}`,
    "MSG é.日 ß ü 0\r\n\r\n",
  ],
  "headers are passed on": [
    `${QUIET}SUB a 1\r\nHPUB a r 18 19\r\n${HEADERS}x\r\n`,
    `HMSG a 1 r 18 19\r\n${HEADERS}x\r\n`,
  ],
  "an id in use keeps its first subject": [
    `${QUIET}SUB a 1\r\nSUB b 1\r\n${empty("a")}${empty("b")}`,
    "MSG a 1 0\r\n\r\n",
  ],
  "UNSUB's limit counts earlier messages": [
    `${QUIET}SUB a 1\r\n${empty("a")}UNSUB 1 2\r\n${empty("a").repeat(3)}`,
    "MSG a 1 0\r\n\r\n".repeat(2),
  ],
  "a limit already reached ends it at once": [
    `${QUIET}SUB a 1\r\n${empty("a")}UNSUB 1 1\r\n${empty("a")}`,
    "MSG a 1 0\r\n\r\n",
  ],
  "without echo a client does not hear itself": [
    `${connectLine({ echo: false })}SUB a 1\r\n${empty("a")}`,
    "",
  ],
  "a published wildcard is plain text": [
    `${QUIET}SUB a.b 1\r\nSUB a.* 2\r\n${empty("a.*")}`,
    "MSG a.* 2 0\r\n\r\n",
  ],
  "a subject with an empty token reaches no one": [`${QUIET}SUB > 1\r\n${empty("a..b")}${empty("a.")}`, ""],
  "a pedantic client is told of each wildcard it publishes": [
    connectLine({ pedantic: true }) + empty("a.*").repeat(2),
    error("Invalid Publish Subject").repeat(2),
  ],
  "an invalid filter is refused": [
    `${QUIET}SUB a..b 1\r\nSUB a.>.b 2\r\n`,
    error("Invalid Subject").repeat(2),
  ],
  "an ack subject cannot be a reply subject": [
    `${QUIET}SUB a 1\r\n${empty("a $JS.ACK.s.c")}`,
    error('Permissions Violation for Publish with Reply of "$JS.ACK.s.c"'),
  ],
  "a request that no one takes gets a 503": [`${REQUESTER}SUB r 1\r\n${empty("a r")}`, noResponders("a")],
  "a client that did not ask gets no 503": [`${QUIET}SUB r 1\r\n${empty("a r")}`, ""],
  "a request's own unechoed subscription is no responder": [
    `${connectLine({ no_responders: true, echo: false })}SUB r 1\r\nSUB a 2\r\n${empty("a r")}`,
    noResponders("a"),
  ],
  "an unknown verb ends it, after what came before": [
    `${QUIET}SUB a 1\r\n${empty("a")}HELLO\r\n${empty("a")}`,
    `MSG a 1 0\r\n\r\n${fatal("Unknown Protocol Operation")}`,
  ],
  "a message over max_payload ends it": [`${QUIET}PUB a 1048577\r\n`, fatal("Maximum Payload Violation")],
  "a long line ends it": [`${QUIET}SUB ${"a".repeat(4095)} 1\r\n`, fatal("maximum control line exceeded")],
  "broken JSON ends it": ['CONNECT {"verbose":\r\n', fatal("Parser Error")],
  "a CONNECT field of the wrong type ends it": ['CONNECT {"verbose":"yes"}\r\n', fatal("Parser Error")],
  "an unknown protocol level ends it": [connectLine({ protocol: 2 }), fatal("invalid client protocol")],
  "choosing an account ends it": [connectLine({ account: "x" }), fatal("Authorization Violation")],
  "no_responders needs headers": [
    'CONNECT {"no_responders":true}\r\n',
    fatal("no responders requires headers support"),
  ],
  "HPUB needs headers": [`HPUB a 18 18\r\n${HEADERS}\r\n`, fatal("message headers not supported")],
  "a client's own error ends it": [`${QUIET}-ERR 'no'\r\n`, "<closed>"],
};

test.each(Object.entries(conversations))("%s", async (_, [said, answer]) => {
  const client = await rawClient(await startFrontEnd());
  expect(await client.exchange(said)).toBe(answer);
});

test("INFO announces nats-server's version, and Holdfast's apart", async () => {
  const server = await startFrontEnd({ jetstream: true });
  const client = await rawClient(server);
  const versions = { version: "2.14.5", api_lvl: 4, holdfast_version: "1.2.3" };
  expect(client.info).toMatchObject({
    ...versions,
    port: server.port,
    jetstream: true,
    client_ip: "127.0.0.1",
  });
  expect(await client.exchange(connectLine({ protocol: 1 }))).toMatch(/^INFO .*"remote_account":"\$G"/);
});

test("a client without header support gets the payload alone", async () => {
  const server = await startFrontEnd();
  const [plain, publisher] = [await rawClient(server), await rawClient(server)];
  await plain.exchange(`${connectLine({ headers: false })}SUB a 1\r\n`);
  await publisher.exchange(`${QUIET}HPUB a 18 19\r\n${HEADERS}x\r\n`);
  expect(await plain.exchange()).toBe("MSG a 1 1\r\nx\r\n");
});

test("a 503 goes to the requester alone", async () => {
  const server = await startFrontEnd();
  const [bystander, requester] = [await rawClient(server), await rawClient(server)];
  await bystander.exchange(`${REQUESTER}SUB r 1\r\n`);
  expect(await requester.exchange(`${REQUESTER}SUB r 1\r\n${empty("a r")}`)).toBe(noResponders("a"));
  expect(await bystander.exchange()).toBe("");
});

test("a subscription over the limit is refused until another ends", async () => {
  const client = await rawClient(await startFrontEnd({ maxSubscriptions: 1 }));
  expect(await client.exchange(`${QUIET}SUB a 1\r\nSUB b 2\r\n${empty("b")}`)).toBe(
    error("maximum subscriptions exceeded"),
  );
  expect(await client.exchange(`UNSUB 1\r\nSUB b 2\r\n${empty("b")}`)).toBe("MSG b 2 0\r\n\r\n");
});

test("a connection over the limit is greeted, told and closed", async () => {
  const server = await startFrontEnd({ maxConnections: 1 });
  const [first, second] = [await rawClient(server), await rawClient(server)];
  expect(await second.untilClosed()).toBe(error("maximum connections exceeded"));
  expect(await first.exchange()).toBe("");
});

test("a client that leaves its pings unanswered is stale", async () => {
  const client = await rawClient(await startFrontEnd({ pingIntervalMs: 20 }));
  expect(await client.untilClosed()).toBe(`PING\r\nPING\r\n${error("Stale Connection")}`);
});

test("an exception closes the client whose frame caused it and no other, and is logged", async () => {
  const server = await startFrontEnd();
  const deliver = () => {
    throw new Error("a bug");
  };
  server.router.subscribe({ subject: "trap", queue: "", endpoint: undefined, deliver });
  const [bystander, unlucky] = [await rawClient(server), await rawClient(server)];
  await bystander.exchange(`${QUIET}SUB a 1\r\n`);
  expect(await unlucky.exchange(QUIET + empty("trap") + empty("a"))).toBe("<closed>");
  expect(await bystander.exchange()).toBe("");
  expect(server.log.join("\n")).toContain("Error: a bug");
});

test("the trace shows operations and never a secret", async () => {
  const server = await startFrontEnd({ tracing: true });
  const secrets = { pass: "hunter2", auth_token: "hunter2", jwt: "hunter2", sig: "hunter2" };
  await (await rawClient(server)).exchange(`${connectLine(secrets)}SUB a 1\r\nPUB a 2\r\nhi\r\n`);
  for (const mistake of ['CONNECT {"pass":hunter2}', 'CONECT {"pass":"hunter2"}']) {
    await (await rawClient(server)).exchange(`${mistake}\r\n`);
  }
  const log = server.log.join("\n");
  for (const line of [
    "<<- [CONNECT",
    "<<- [SUB a 1]",
    "<<- [PUB a 2]",
    '<<- MSG_PAYLOAD: ["hi"]',
    "->> [MSG a 1 2]",
  ])
    expect(log).toContain(line);
  expect(log).not.toContain("hunter2");
});

test("stats count traffic, and a client that leaves in mid-message leaves nothing behind", async () => {
  const server = await startFrontEnd();
  const client = await rawClient(server);
  await client.exchange(`${QUIET}SUB a 1\r\nSUB * 2\r\nPUB a 3\r\nabc\r\n`);
  const traffic = {
    totalConnections: 1,
    inMessages: 1,
    inBytes: 3,
    outMessages: 2,
    outBytes: 6,
    slowConsumers: 0,
  };
  expect(server.frontEnd.stats()).toEqual({ ...traffic, connections: 1, subscriptions: 2 });
  client.socket.end("PUB a 100\r\nhalf");
  await until(() => server.router.subscriptionCount === 0);
  expect(server.frontEnd.stats()).toEqual({ ...traffic, connections: 0, subscriptions: 0 });
});

test("a burst larger than max_pending does not drop a client whose socket has room for it", async () => {
  const client = await rawClient(await startFrontEnd({ maxPendingBytes: 1000, maxPayloadBytes: 100 }));
  const heard = await client.exchange(`${QUIET}SUB a 1\r\n${empty("a").repeat(400)}`);
  expect(heard).toBe("MSG a 1 0\r\n\r\n".repeat(400));
});

test("closing sends what is pending first", async () => {
  const server = await startFrontEnd();
  const client = await rawClient(server);
  await client.exchange(`${QUIET}SUB a 1\r\n`);
  server.router.send("a", "bye");
  await server.frontEnd.close();
  expect(await client.untilClosed()).toBe("MSG a 1 3\r\nbye\r\n");
});
