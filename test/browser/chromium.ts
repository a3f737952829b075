import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium, type Browser } from "playwright-core";
import { afterAll, beforeAll, onTestFinished } from "vitest";

const NAMES = ["chromium", "chromium-browser"];

function findChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const path = folders.flatMap((folder) => NAMES.map((name) => join(folder, name))).find(existsSync);
  if (path === undefined) throw new Error(`these tests need ${NAMES.join(" or ")} on PATH`);
  return path;
}

/** Call it at the top of a test file, whose tests then share one browser. Each page has its own cookies. */
export function useBrowser() {
  let browser: Browser | undefined;
  beforeAll(async () => {
    // No name resolves but the loopback's, so that neither a page nor the browser itself reaches further.
    const args = [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ];
    browser = await chromium.launch({ executablePath: findChromium(), args });
  });
  afterAll(() => browser?.close());
  return async function newPage() {
    const page = await browser!.newPage();
    onTestFinished(() => page.close());
    return page;
  };
}
