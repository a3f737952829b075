import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { CACHE, DEPLOYMENTS, pathOf, run } from "./harness.js";

const TESTS = join(CACHE, "go-tests");

beforeAll(async () => {
  await run("go", ["test", "-c", "-o", TESTS], { cwd: pathOf("go") });
});

test.for(DEPLOYMENTS)("the Go client works with $name", async ({ start, replicas }) => {
  const env = { SERVER_URL: await start(), REPLICAS: String(replicas) };
  const listed = await run(TESTS, ["-test.list", "."]);
  const { stdout } = await run(TESTS, ["-test.v", "-test.parallel=4"], { env });
  expect(stdout.match(/(?<=^--- PASS: )\w+/gm)?.sort()).toEqual(listed.stdout.trim().split("\n").sort());
});
