import { expect, onTestFinished, test, vi } from "vitest";
import { budgetBytesFor } from "../../../src/platform/budget.js";
import { FetchService } from "../../../src/streams/features/mirrors/origin.js";
import { serverAndClient, until } from "../../support/server.js";

const MIRRORS = 10;

test("the fetches of all mirrors together fit a small budget", async () => {
  const memoryLimitBytes = 256 * 1024 * 1024;
  const { js, jsm } = await serverAndClient({ memoryLimitBytes });
  await jsm.streams.add({ name: "S", subjects: ["s"] });
  for (let count = 0; count < MIRRORS; count++)
    await jsm.streams.add({ name: `M${count}`, mirror: { name: "S" } });
  const send = vi.spyOn(FetchService.prototype, "send");
  onTestFinished(() => send.mockRestore());
  await js.publish("s");
  await until(() => send.mock.calls.length >= MIRRORS);
  const largestBytes = Math.max(...send.mock.calls.map(([{ softBytes }]) => softBytes));
  expect(MIRRORS * largestBytes).toBeLessThan(budgetBytesFor(memoryLimitBytes) / 8);
});
