import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { spawnNode } from "../support/server.js";

const BUILT = new URL("../../dist/", import.meta.url).href;
const OPTIONAL_FILES =
  /src\/(?:cli|mqtt|stan|monitor\/metrics|platform\/node\/websocket)\/|terminator|hub-dialler|dashboard\/api/;
const OPTIONAL_PACKAGES = /node_modules\/(?:@nats-io|@node-rs|commander|mqtt-packet|pino|protobufjs|ws)\//;

test("a plain embedded server loads none of the optional parts", async () => {
  // The debugger is told of every script that has been loaded, by `import` or by `require`. It opens no port.
  const program = `
    import { Session } from "node:inspector";
    import { startServer } from ${JSON.stringify(`${BUILT}index.js`)};

    await (await startServer({ port: 0 })).close();
    const session = new Session();
    session.connect();
    session.on("Debugger.scriptParsed", ({ params }) => console.log(params.url));
    session.post("Debugger.enable");`;
  const { exited, output } = spawnNode(["--input-type=module", "--eval", program]);
  expect(await exited).toBe(0);
  const loaded = output.stdout.split("\n");
  expect(loaded).toContainEqual(expect.stringContaining("node_modules/fs-native-extensions/"));
  expect(loaded.filter((url) => OPTIONAL_PACKAGES.test(url))).toEqual([]);
  // The bundler marks where each source file begins.
  const sources = loaded
    .filter((url) => url.startsWith(BUILT))
    .flatMap((url) => readFileSync(new URL(url), "utf8").match(/(?<=^\/\/ )src\/\S+$/gm) ?? []);
  expect(sources).toContain("src/server/launch.ts");
  expect(sources.filter((path) => OPTIONAL_FILES.test(path))).toEqual([]);
});
