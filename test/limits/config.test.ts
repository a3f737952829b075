import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { temporaryFolder } from "../support/server.js";

function fileOf(text: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, text);
  return path;
}

test("a file past the limit on size is refused", () => {
  const path = fileOf("");
  truncateSync(path, 65 * 2 ** 20);
  expect(() => readConfigFile(path, {})).toThrow(`with ${path}, the config is over 64 MiB`);
});

test("an include counts towards the size each time", () => {
  const contents = { a: Buffer.from("include b\n".repeat(65)), b: Buffer.alloc(2 ** 20, "#") };
  const files = { read: (path: string) => contents[path], identify: (path: string) => path };
  expect(() => readConfigFile("a", {}, files)).toThrow("a:64:1: with b, the config is over 64 MiB");
});

test.each([
  ["max_subscription_tokens: 256", "from 1 to 255"],
  ['jetstream { limits { duplicate_window: "1ms" } }', "at least 100ms"],
  ["jetstream { limits { batch { max_mgs: 1 } } }", 'unknown field "max_mgs"'],
])("%s is refused", (text, complaint) => {
  expect(() => readConfigFile(fileOf(text), {})).toThrow(complaint);
});
