import { execFile, spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { EXECUTABLE, temporaryFolder } from "../support/server.js";

const RIG = fileURLToPath(new URL("dns-rig.js", import.meta.url));
const NAMESPACES = ["--map-root-user", "--net", "--mount"];
const hasNamespaces = spawnSync("unshare", [...NAMESPACES, "ip", "link", "set", "lo", "up"]).status === 0;

/** The rig ends only once `a` has linked to both peers, every hanging name has been asked for, and all have exited. */
async function runRig(sources: string, routes: string[]) {
  const args = [...NAMESPACES, process.execPath, RIG, EXECUTABLE, sources, ...routes];
  const { stdout } = await promisify(execFile)("unshare", args, { cwd: temporaryFolder(), timeout: 50_000 });
  return JSON.parse(stdout);
}

describe.skipIf(!hasNamespaces)(
  "look-ups that are never answered hold up neither other routes nor an exit",
  () => {
    test("with names from the hosts file and a search domain", async () => {
      const slow = [1, 2, 3, 4, 5, 6].map((number) => `slow${number}:1`);
      expect(await runRig("files dns", [...slow, "listed:7002", "searched:7003"])).toEqual({
        exitCodes: [0, 0, 0],
      });
    });

    test("with a name that only the system's own look-up knows", async () => {
      const routes = ["127.1:7002", "listed:7003", "fickle.:1"];
      expect(await runRig("files dns [TRYAGAIN=return] another", routes)).toEqual({ exitCodes: [0, 0, 0] });
    });
  },
);
