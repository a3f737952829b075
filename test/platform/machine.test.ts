import { expect, test } from "vitest";
import { cgroupMemoryBytes } from "../../src/platform/node/machine.js";

const V1 = "/sys/fs/cgroup/memory";
const V2 = "/sys/fs/cgroup";

test.each<[string, string, Record<string, string>, number]>([
  ["no cgroups", "", {}, Infinity],
  ["no limit", "0::/a\n", { [`${V2}/a/memory.max`]: "max\n" }, Infinity],
  ["a container's own namespace", "0::/\n", { [`${V2}/memory.max`]: "300\n" }, 300],
  [
    "a limit on a parent",
    "0::/a/b\n",
    { [`${V2}/a/b/memory.max`]: "900\n", [`${V2}/a/memory.max`]: "200\n" },
    200,
  ],
  [
    "a lower memory.high",
    "0::/a\n",
    { [`${V2}/a/memory.max`]: "900\n", [`${V2}/a/memory.high`]: "500\n" },
    500,
  ],
  [
    "version 1, nested",
    "5:cpu:/x\n4:memory:/a/b\n0::/\n",
    { [`${V1}/a/memory.limit_in_bytes`]: "400\n" },
    400,
  ],
  [
    "the host's path in a container",
    "4:cpu,memory:/docker/1\n",
    { [`${V1}/memory.limit_in_bytes`]: "100\n" },
    100,
  ],
])("the cgroup's memory with %s", (_, own, files, expected) => {
  expect(cgroupMemoryBytes((path) => (path === "/proc/self/cgroup" ? own : (files[path] ?? "")))).toBe(
    expected,
  );
});
