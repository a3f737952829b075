import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { readEmbeddedOptions } from "../../src/config/embedded.js";
import { limitsOfChannel } from "../../src/config/streaming.js";
import { runExecutable, spawnServer, temporaryFolder } from "../support/server.js";
import { CLUSTER_ID, open } from "./harness.js";

function read(text: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, text);
  return readConfigFile(path, {});
}

test("a streaming block turns JetStream on, and gives it a folder unless it has one", () => {
  expect(
    read("streaming { id: c, store: file, dir: data, hb_interval: '5s', hbf: 2 }").options,
  ).toMatchObject({
    jetstream: true,
    storeDir: join("data", "holdfast"),
    streamingClusterId: "c",
    streamingHeartbeatIntervalMs: 5000,
    streamingHeartbeatsMissedMax: 2,
  });
  expect(read("streaming { dir: data }\nstore_dir: own").options.storeDir).toBe("own");
  expect(read("store_dir: own\nstreaming { dir: data }").options.storeDir).toBe("own");
});

test("a channel takes each limit from the narrowest name that sets it", () => {
  const { streamingLimits } = read(`streaming { store_limits {
    max_msgs: 10, max_bytes: 1MB
    channels { "a.b": { max_msgs: 0 }, "a.>": { max_msgs: 5, max_age: "1h" }, "a.*": { max_subs: 3 } }
  } }`).options;
  const limitsOf = (channel: string) => limitsOfChannel(streamingLimits!, channel);
  expect(limitsOf("a.b")).toMatchObject({
    messagesMax: 0,
    bytesMax: 2 ** 20,
    ageMsMax: 3_600_000,
    subscriptionsMax: 3,
  });
  expect(limitsOf("a.b.c")).toMatchObject({ messagesMax: 5, subscriptionsMax: 1000 });
  expect(limitsOf("b")).toMatchObject({ messagesMax: 10, ageMsMax: 0 });
});

test.each([
  ["encrypt: true", "stored unencrypted"],
  ["store: sql", "must be file"],
  ["cluster { node_id: a }", "top-level cluster block"],
  ["cluster_id: 'a.*'", "without spaces or wildcards"],
  ["store_limits { max_mgs: 1 }", "unknown field"],
])("streaming { %s } is refused", (line, problem) => {
  expect(() => read(`streaming { ${line} }`)).toThrow(problem);
});

test("a setting that is not implemented and does no harm gets a warning", () => {
  expect(read("streaming { store_limits { max_inactivity: '1h' } }").warnings).toEqual([
    expect.stringContaining("max_inactivity"),
  ]);
});

test("startServer refuses a streaming option that it cannot serve", () => {
  expect(() => readEmbeddedOptions({ streaming: { clusterID: "a" } })).toThrow("streaming must be");
  expect(() => readEmbeddedOptions({ streaming: {}, jetstream: false })).toThrow("turned off");
});

test("nats-streaming-server's usual flags start it, unless JetStream is off", async () => {
  const server = await spawnServer(["-cid", CLUSTER_ID, "-hbi", "5s", "-hbt", "5s", "-hbf", "2", "-SD"]);
  await open(server, "one");
  expect(await server.stop()).toBe(0);
  expect((await runExecutable(["--cluster_id", "a", "-js=false"])).stderr).toContain("turned off");
});
