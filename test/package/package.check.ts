import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { jetstreamClient, temporaryFolder, until } from "../support/server.js";
import { CHECKOUT, installBothWays, run, USER_ENVIRONMENT } from "./install.js";

const folder = mkdtempSync(join(tmpdir(), "holdfast-test-"));
let tarball: string;
beforeAll(async () => void (tarball = await installBothWays(folder)));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

/** The same text is compiled as an ES module and as CommonJS. It turns on the parts that load only when asked for. */
const PROGRAM = `
  import { startServer, type HoldfastServer, type StartOptions } from "holdfast";

  const options: StartOptions = { port: 0, mqttPort: 0, websocketPort: 0, streaming: {} };
  // @ts-expect-error
  const misspelt: StartOptions = { storDir: "data" };

  void startServer(options).then(async (server: HoldfastServer) => {
    console.log([server.url, server.mqttUrl, server.websocketUrl].map((url) => url?.split(":")[0]).join());
    await server.close();
  });`;

async function npxHoldfast(project: string) {
  const args = [
    "--no",
    "--",
    "holdfast",
    "-a",
    "127.0.0.1",
    "-p",
    "-1",
    "-m",
    "-1",
    "-sd",
    temporaryFolder(),
  ];
  // In a group of its own, since the server is not npx's process but one below it.
  const npx = spawn("npx", args, { cwd: project, env: USER_ENVIRONMENT, detached: true });
  const closed = once(npx, "close");
  onTestFinished(async () => {
    if (npx.exitCode === null) process.kill(-npx.pid!, "SIGKILL");
    await closed;
  });
  let log = "";
  npx.stderr.setEncoding("utf8").on("data", (text) => (log += text));
  await until(() => log.includes("Server is ready") || npx.exitCode !== null);
  expect(log).toContain("Server is ready");
  return {
    url: /client connections on (\S+)/.exec(log)![1]!,
    dashboard: `http://${/monitor on (\S+)/.exec(log)![1]}/`,
  };
}

describe.each(["tarball", "git"])("installed from %s", (way) => {
  const project = join(folder, way);
  const installed = join(project, "node_modules/holdfast");
  const files = () =>
    readdirSync(installed, { recursive: true, encoding: "utf8" }).filter(
      (path) => !path.startsWith("node_modules") && statSync(join(installed, path)).isFile(),
    );

  test("npx holdfast stores a message, and serves the dashboard with all that it links to", async () => {
    const server = await npxHoldfast(project);
    const { js, jsm } = await jetstreamClient(server);
    await jsm.streams.add({ name: "ORDERS", subjects: ["orders"] });
    expect(await js.publish("orders")).toMatchObject({ seq: 1 });

    const page = await (await fetch(server.dashboard)).text();
    const links = [...page.matchAll(/(?:src|href)="([^"]+)"/g)].map(([, link]) => link!);
    expect(links).toContain("./assets/index.js");
    for (const link of [...links, "api/overview"]) {
      const response = await fetch(new URL(link, server.dashboard));
      expect([link, response.status, (await response.text()).length > 0]).toEqual([link, 200, true]);
    }
  });

  test("startServer has types that need no other package, and runs from import and from require", async () => {
    for (const name of ["program.mts", "program.cts"]) writeFileSync(join(project, name), PROGRAM);
    const tsc = [join(CHECKOUT, "node_modules/.bin/tsc"), "--strict", "program.mts", "program.cts"] as const;
    await run(project, ...tsc, "--module", "nodenext", "--noEmit");
    await run(project, ...tsc, "--module", "node16");
    expect(readFileSync(join(project, "program.cjs"), "utf8")).toContain('require("holdfast")');
    for (const name of ["program.mjs", "program.cjs"])
      expect(await run(project, process.execPath, name)).toBe("nats,mqtt,ws\n");
  });

  test("it exports startServer, and no other value or file", async () => {
    const program = `
      console.log(Object.keys(require("holdfast")).join());
      import("holdfast/dist/cli/main.js").catch(({ code }) => console.log(code));`;
    const printed = await run(project, process.execPath, "--eval", program);
    expect(printed).toBe("startServer\nERR_PACKAGE_PATH_NOT_EXPORTED\n");
  });

  test("it holds what runs and the public types, and no more", () => {
    expect(
      files()
        .filter((path) => !/^dist\/(?:dashboard\/|.*\.js$)/.test(path))
        .toSorted(),
    ).toEqual([
      "LICENSE",
      "README.md",
      "dist/config/start-options.d.ts",
      "dist/index.d.cts",
      "dist/index.d.ts",
      "package.json",
    ]);
  });

  test("its dependencies are exactly the packages that it imports", () => {
    const imports =
      /(?:^(?:import|export) .*\bfrom |^import |\bimport\()"(?!node:)((?:@[\w-]+\/)?\w[\w.-]*)/gm;
    const imported = files()
      .filter((path) => path.endsWith(".js") && !path.startsWith("dist/dashboard/"))
      .flatMap((path) => [...readFileSync(join(installed, path), "utf8").matchAll(imports)])
      .map(([, name]) => name);
    const { dependencies } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
    expect(new Set(imported)).toEqual(new Set(Object.keys(dependencies)));
  });
});

test("the tarball is under a megabyte", () => {
  expect(statSync(tarball).size).toBeLessThan(1_000_000);
});
