import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import * as holdfast from "../../src/index.js";
import {
  jetstreamClient,
  serverAndClient,
  spawnNode,
  temporaryFolder,
  testServer,
} from "../support/server.js";

const { startServer } = holdfast;

test("the package exports nothing internal", () => {
  expect(Object.keys(holdfast)).toEqual(["startServer"]);
});

test("the options reach clients", async () => {
  const { server, nc, jsm } = await serverAndClient({
    serverName: "mine",
    maxPayloadBytes: 2048,
    host: undefined,
  });
  expect(server.url).toBe(`nats://127.0.0.1:${server.port}`);
  expect(nc.info).toMatchObject({ server_name: "mine", max_payload: 2048, jetstream: true });
  expect((await jsm.getAccountInfo()).streams).toBe(0);
});

test("without JetStream there is no store", async () => {
  const { server, jsm } = await serverAndClient({ jetstream: false });
  expect(server.storeDir).toBeUndefined();
  await expect(jsm.getAccountInfo()).rejects.toThrow(/not enabled/i);
});

test("a named store keeps messages from one server to the next", async () => {
  const storeDir = join(temporaryFolder(), "new", "store");
  for (const round of [1, 2]) {
    const { server, js, jsm } = await serverAndClient({ storeDir });
    if (round === 1) await jsm.streams.add({ name: "S", subjects: ["s"] });
    expect((await js.publish("s", "x")).seq).toBe(round);
    await server.close();
  }
});

test("closing disconnects clients and removes the temporary store, and may be repeated", async () => {
  const { server, nc } = await serverAndClient();
  expect(existsSync(server.storeDir!)).toBe(true);
  await Promise.all([server.close(), server.close(), nc.closed()]);
  expect(existsSync(server.storeDir!)).toBe(false);
  expect(await server.closed).toBeUndefined();
});

test("several servers in one process share nothing", async () => {
  const all = await Promise.all([serverAndClient(), serverAndClient(), serverAndClient()]);
  for (const { js, jsm } of all) {
    await jsm.streams.add({ name: "S", subjects: ["s"] });
    expect((await js.publish("s", "x")).seq).toBe(1);
  }
});

test("a second server on a store is refused, and the first carries on", async () => {
  const first = await testServer();
  await expect(startServer({ port: 0, storeDir: first.storeDir })).rejects.toMatchObject({
    code: "HOLDFAST_STORE_REFUSED",
  });
  const { jsm } = await jetstreamClient(first);
  expect((await jsm.streams.add({ name: "S" })).config.name).toBe("S");
});

test("a start that fails on a taken port lets go of its store", async () => {
  const { port } = await testServer({ jetstream: false });
  const storeDir = temporaryFolder();
  await expect(startServer({ port, storeDir })).rejects.toMatchObject({ code: "EADDRINUSE" });
  expect((await testServer({ storeDir })).storeDir).toBe(storeDir);
});

test("a store that is a file is refused in plain words", async () => {
  const storeDir = join(temporaryFolder(), "file");
  writeFileSync(storeDir, "");
  await expect(startServer({ port: 0, storeDir })).rejects.toThrow("a file stands where a folder should be");
});

test.each<[unknown, string]>([
  [4222, "takes an object of options"],
  [{ storedir: "data" }, "has no option 'storedir'"],
  [{ port: "4222" }, "port must be a whole number from 0 to 65535, but is '4222'"],
  [{ storeDir: "" }, "storeDir must be a path"],
  [{ serverName: "a b" }, "without spaces"],
  [{ maxPayloadBytes: 2 ** 27 }, "maxPayloadBytes must be"],
])("the options %j are refused", async (options, message) => {
  await expect(startServer(options as never)).rejects.toThrow(message);
});

test("a host program ends by itself, with no output, signal handler or temporary file left", async () => {
  const program = `
    import { once } from "node:events";
    import { connect } from "node:net";
    import { startServer } from ${JSON.stringify(new URL("../../dist/index.js", import.meta.url).href)};

    const events = process.eventNames().length;
    const server = await startServer({ port: 0 });
    await startServer({ port: server.port }).then(() => process.exit(3), () => {});
    if (process.eventNames().length !== events) process.exit(4);

    const socket = connect(server.port, "127.0.0.1").setEncoding("utf8");
    let received = "";
    socket.on("data", (text) => (received += text));
    const request = async (subject, body, awaited) => {
      socket.write("PUB " + subject + " reply " + body.length + "\\r\\n" + body + "\\r\\n");
      while (!received.includes(awaited)) await once(socket, "data");
    };
    socket.write("CONNECT {}\\r\\nSUB reply 1\\r\\n");
    await request("$JS.API.STREAM.CREATE.S", '{"name":"S","max_age":3600000000000}', '"created"');
    await request("S", "x", '"seq":1');
    await request("$JS.API.CONSUMER.CREATE.S", '{"stream_name":"S","config":{"ack_policy":"explicit"}}', "num_pending");
    await server.close();`;
  const folder = temporaryFolder();
  const env = { TMPDIR: folder, TEMP: folder };
  const { exited, output } = spawnNode(["--input-type=module", "--eval", program], { cwd: folder, env });
  expect({ code: await exited, ...output }).toEqual({ code: 0, stdout: "", stderr: "" });
  expect(readdirSync(folder)).toEqual([]);
});
