import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { spawnNode } from "./support/server.js";

/** Inside the package, where "holdfast" names the package itself. */
const ROOT = fileURLToPath(new URL("..", import.meta.url));

const OUTPUTS: Record<string, unknown> = {
  "job-queue.js": lines(
    "sent to ann@example.com",
    "sent to bob@example.com",
    ...[1, 2, 3].map((count) => `try ${count} failed: "nobody" is not an address`),
    "dead letter from jobs.mail, for max_deliver: nobody",
  ),
  "mqtt-device.js": lines("the stream has meters.7.reading: 41.5 kWh", "the meter is back, and gets: reset"),
  "offline-device.js": lines(
    "online: the hub has 20.1",
    "offline: 3 readings wait on the device",
    "online again: the hub has 20.1, 20.4, 20.9, 21.3",
    "0 readings wait on the device",
  ),
  "server-in-a-test.js": expect.stringMatching(/ pass 2\n. fail 0\n/),
  "subject-order.js": lines(...[1, 2, 3].map((order) => `orders.${order}: placed, paid, shipped`)),
};

function lines(...texts: string[]) {
  return `${texts.join("\n")}\n`;
}

async function run(args: string[]) {
  const { exited, output } = spawnNode(args, { cwd: ROOT, env: { FORCE_COLOR: "0" } });
  return { code: await exited, ...output };
}

const programs = readdirSync(`${ROOT}/examples`).filter((name) => name.endsWith(".js"));

test.each(programs)("examples/%s prints what it should, and ends by itself", async (name) => {
  expect(await run([`examples/${name}`])).toMatchObject({ code: 0, stdout: OUTPUTS[name] });
});

test.each(["README.md", "docs/embedding.md"])("the first program in %s stores a message", async (page) => {
  const program = /^```js\n(.*?)^```/ms.exec(readFileSync(`${ROOT}/${page}`, "utf8"))![1]!;
  expect(await run(["--input-type=module", "--eval", program])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/stream: 'ORDERS', seq: 1\b/),
  });
});
