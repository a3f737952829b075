import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { hashSync } from "@node-rs/bcrypt";
import { describe, expect, onTestFinished, test } from "vitest";
import { jetstreamClient, spawnWithConfig, testClient, until } from "../support/server.js";

function limitHandles(pid: number | undefined, limit: number) {
  execFileSync("prlimit", [`--pid=${pid}`, `--nofile=${limit}:`]);
}

/** Opens connections that say nothing, and resolves once the last has been accepted or turned away. */
async function crowd(port: number, count: number) {
  const sockets = Array.from({ length: count }, () => connect(port, "127.0.0.1").on("error", () => {}));
  const leave = () => sockets.forEach((socket) => socket.destroy());
  onTestFinished(leave);
  await Promise.all(sockets.map((socket) => once(socket, "connect")));
  return leave;
}

describe.runIf(process.platform === "linux")("with more clients than file handles", () => {
  const CONFIG = `jetstream {}, http: "127.0.0.1:-1", mqtt { listen: "127.0.0.1:-1", connect_timeout: 5m }
    websocket { listen: "127.0.0.1:-1", no_tls: true, handshake_timeout: 2m }`;

  test.each([
    ["NATS", /client connections on \S+:(\d+)/],
    ["MQTT", /MQTT clients on \S+:(\d+)/],
    ["WebSocket", /websocket clients on \S+:(\d+)/],
  ])("a crowd on the %s port is turned away, and the store and probes go on", async (_, listening) => {
    const server = await spawnWithConfig(CONFIG);
    limitHandles(server.child.pid, 256);
    const { js, jsm } = await jetstreamClient(server);
    const leave = await crowd(Number(listening.exec(server.output.stderr)![1]), 300);
    await until(() => /\[WRN\] Too many open files.*256 file handles/.test(server.output.stderr));
    const attempt = async () => (await testClient(server)).flush();
    await until(() => attempt().catch((error) => /maximum connections exceeded/i.test(error.message)));

    for (let index = 0; index < 20; index++) {
      await jsm.streams.add({ name: `S${index}`, subjects: [`s.${index}`] });
      await js.publish(`s.${index}`, Buffer.alloc(500_000, index));
      expect((await jsm.streams.getMessage(`S${index}`, { seq: 1 }))?.data[0]).toBe(index);
    }
    const page = async (path: string) => (await fetch(`${server.monitorUrl}/${path}`)).text();
    expect(await page("healthz")).toContain('"ok"');
    expect(await page("metrics")).toMatch(/^holdfast_connections_turned_away_total [1-9]/m);
    expect(await page("statusz")).toContain("for want of file handles");

    leave();
    await until(() => testClient(server));
  });

  // A client that is reconnecting believes any INFO: it forgets the servers left out, and refuses larger publishes.
  test("one that is turned away is told the truth about the server and its cluster", async () => {
    const server = await spawnWithConfig(
      'max_payload: 2MB, client_advertise: "example.com:1", cluster { name: c, listen: "127.0.0.1:-1" }',
    );
    limitHandles(server.child.pid, 256);
    await crowd(server.port, 300);
    const farewell = await until(async () => {
      const said = await text(connect(server.port, "127.0.0.1"));
      return /^INFO (.*)\r\n-ERR 'maximum connections exceeded'/i.exec(said)?.[1];
    });
    expect(JSON.parse(farewell)).toMatchObject({ max_payload: 2 << 20, connect_urls: ["example.com:1"] });
  });

  test("with no handle at all, the system account is answered, and a bcrypt password is checked", async () => {
    const server = await spawnWithConfig(`authorization { timeout: 1m }, accounts {
      "$SYS" { users: [{ user: admin, password: plain }] }
      APP { users: [{ user: app, password: "${hashSync("right", 4)}" }] }
    }`);
    const admin = await testClient(server, { user: "admin", pass: "plain" });
    const socket = connect(server.port, "127.0.0.1").setEncoding("utf8");
    onTestFinished(() => void socket.destroy());
    await once(socket, "data");
    limitHandles(server.child.pid, 3);

    expect((await admin.request("$SYS.REQ.SERVER.PING")).json()).toMatchObject({
      statsz: { mem: expect.toSatisfy((bytes) => bytes > 0) },
    });
    socket.write('CONNECT {"user":"app","pass":"right","verbose":false}\r\nPING\r\n');
    expect(await once(socket, "data")).toEqual([expect.stringContaining("PONG")]);
  });
});
