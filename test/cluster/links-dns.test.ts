import { execFile, spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { EXECUTABLE, temporaryFolder } from "../support/server.js";

const RIG = fileURLToPath(new URL("dns-rig.js", import.meta.url));
const NAMESPACES = ["--map-root-user", "--net", "--mount"];
const PROBE =
  "ip link set lo up && mount --bind /etc/hosts /etc/nsswitch.conf && cat /proc/$$/task/$$/children";
const hasNamespaces = spawnSync("unshare", [...NAMESPACES, "sh", "-c", PROBE]).status === 0;

const SLOW = [1, 2, 3, 4, 5, 6].map((number) => `slow${number}:1`);

// The rig ends only once a node has linked by a name in the hosts file and by one in a search domain, has asked for
// every slow name, and has exited, and its process for look-ups has too.
test.skipIf(!hasNamespaces).each([
  ["SIGTERM", 0],
  ["SIGKILL", null],
])(
  "look-ups that are never answered hold up no other route, and nothing outlasts %s",
  async (signal, code) => {
    const args = [
      ...NAMESPACES,
      process.execPath,
      RIG,
      EXECUTABLE,
      signal,
      ...SLOW,
      "listed:7002",
      "searched:7003",
    ];
    const { stdout } = await promisify(execFile)("unshare", args, {
      cwd: temporaryFolder(),
      timeout: 50_000,
    });
    expect(JSON.parse(stdout)).toEqual({ exitCodes: [code, code, code], helpers: 1 });
  },
);
