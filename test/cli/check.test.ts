import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { expect, onTestFinished, test, vi } from "vitest";
import { check } from "../../src/cli/offline/check.js";
import { ProgressLine } from "../../src/cli/output/progress.js";
import { plantBug } from "../sim/planted-bug.js";
import { runExecutable, serverAndClient, temporaryFolder } from "../support/server.js";

const filesIn = (folder) =>
  readdirSync(folder, { recursive: true, encoding: "utf8" })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());
const contentsOf = (folder) =>
  filesIn(folder).map((path) => [path, statSync(path).mtimeMs, crc32(readFileSync(path))]);

function flip(folder, suffix, text) {
  const path = filesIn(folder).find((each) => each.endsWith(suffix) && readFileSync(each).includes(text));
  const bytes = readFileSync(path);
  bytes[bytes.indexOf(text)] ^= 1;
  writeFileSync(path, bytes);
  return path;
}

/** Each message has a block to itself. */
async function loadedServer() {
  const storeDir = temporaryFolder();
  const started = await serverAndClient({ storeDir });
  await started.jsm.streams.add({ name: "S", subjects: ["s"] });
  for (let at = 1; at <= 4; at++) await started.js.publish("s", `<message ${at}>`.padEnd(20_000));
  return { ...started, storeDir };
}

/** Every check here also shows that it changed nothing. */
async function checked(folder) {
  const before = contentsOf(folder);
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  const code = await check([folder, "--json"]);
  const report = JSON.parse(String(write.mock.calls[0][0]));
  write.mockRestore();
  expect(contentsOf(folder)).toEqual(before);
  return { code, ...report };
}

test("a store in use is refused; a stopped one is judged by what its damage would cost", async () => {
  const { server, storeDir } = await loadedServer();
  await expect(check([storeDir])).rejects.toThrow(/in use by a server/);
  await server.close();
  expect(await checked(storeDir)).toMatchObject({
    code: 0,
    cleanStop: true,
    findings: [],
    streams: [{ name: "S", state: { messages: 4 } }],
  });

  rmSync(join(storeDir, "manifest.1"));
  expect(await checked(storeDir)).toMatchObject({
    code: 3,
    findings: [{ problem: expect.stringMatching(/manifest\.1/) }],
  });

  const file = flip(storeDir, ".segment", "<message 3>");
  const report = await checked(storeDir);
  expect([report.code, report.findings[1]]).toMatchObject([4, { file, lost: [[3, 3]] }]);
  const { code, stdout } = await runExecutable(["check", storeDir]);
  expect([code, stdout]).toEqual([
    4,
    expect.stringMatching(/cannot be read: 3\.\n {2}A start does not notice/),
  ]);

  rmSync(join(storeDir, "manifest.2"));
  expect(await checked(storeDir)).toMatchObject({ code: 5, verdict: "refused" });
});

test("it judges damage to the checkpoints and the superblock by whether a twin makes up for it", async () => {
  const { server, storeDir } = await loadedServer();
  await server.close();
  const file = flip(storeDir, "-1.checkpoint", "membership");
  expect(await checked(storeDir)).toMatchObject({
    code: 3,
    findings: [{ problem: expect.stringContaining(file) }],
    streams: [{ name: "S", state: { messages: 4 } }],
  });

  for (const path of ["manifest.1", "manifest.2"].map((name) => join(storeDir, name))) {
    const bytes = readFileSync(path);
    bytes[bytes.findLastIndex((byte) => byte !== 0)] ^= 1;
    writeFileSync(path, bytes);
  }
  const { code, findings } = await checked(storeDir);
  expect([code, findings[0].problem]).toEqual([4, expect.stringContaining("damaged at their end")]);

  flip(storeDir, "-2.checkpoint", "membership");
  expect(await checked(storeDir)).toMatchObject({ code: 5, verdict: "refused" });
});

test("after a crash it foretells what a start makes of a damaged journal", async () => {
  const { storeDir } = await loadedServer();
  const crashed = temporaryFolder();
  // With the server in this process, nothing is begun while the copy is made.
  cpSync(storeDir, crashed, { recursive: true, filter: (path) => !path.endsWith("lock") });
  expect(await checked(crashed)).toMatchObject({
    code: 0,
    cleanStop: false,
    streams: [{ state: { messages: 4 } }],
  });

  flip(crashed, ".journal", "<message 2>");
  const { code, streams, log } = await checked(crashed);
  expect([code, log]).toEqual([4, [expect.stringMatching(/damage in the journal.* 2\b/)]]);
  const { state } = await (await serverAndClient({ storeDir: crashed })).jsm.streams.info("S");
  expect(streams[0].state).toMatchObject({ messages: state.messages, lastSequence: state.last_seq });
});

test("a folder with no store is not made into one", async () => {
  const folder = temporaryFolder();
  await expect(check([folder])).rejects.toThrow(/There is no store/);
  expect(readdirSync(folder)).toEqual([]);
});

test("progress is drawn only on a terminal, and only once the work has taken a while", () => {
  const drawn = (isTTY) => {
    const written = [];
    let now = 0;
    const progress = new ProgressLine("Copying", {
      output: { isTTY, write: (text) => written.push(text) },
      nowMs: () => now,
    });
    progress.update(1, 4096);
    now = 2000;
    progress.update(2048, 4096);
    progress.end();
    return written;
  };
  expect(drawn(false)).toEqual([]);
  expect(drawn(true)).toEqual([
    "\r\x1b[KCopying [############------------] 50%, 2.0 KB of 4.0 KB, 2 s left",
    "\r\x1b[K",
  ]);
});

test("a stream that a start would quarantine is not called damaged", async () => {
  const { server, storeDir } = await loadedServer();
  await server.close();
  onTestFinished(plantBug("load", () => true));
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  onTestFinished(() => write.mockRestore());
  expect(await check([storeDir])).toBe(6);
  expect(write.mock.calls[0][0]).toContain("A fault in stream '$G > S'");
});
