import { existsSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { CACHE, DEPLOYMENTS, pathOf, run } from "./harness.js";

const ENVIRONMENT = join(CACHE, "python");
const PYTHON = join(ENVIRONMENT, "bin", "python");
const cwd = pathOf("python");

beforeAll(async () => {
  if (!existsSync(join(ENVIRONMENT, "bin", "pip"))) await run("python3", ["-m", "venv", ENVIRONMENT]);
  await run(PYTHON, ["-m", "pip", "install", "--disable-pip-version-check", "-r", "requirements.txt"], {
    cwd,
  });
});

test.for(DEPLOYMENTS)("the Python client works with $name", async ({ start, replicas }) => {
  const env = { SERVER_URL: await start(), REPLICAS: String(replicas) };
  const { stderr } = await run(PYTHON, ["-B", "-m", "unittest", "-v"], { cwd, env });
  expect(stderr).toMatch(/^Ran [1-9]\d* tests.*\n\nOK$/m);
});
