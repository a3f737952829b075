import fs from "node:fs";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { isDiskFull, isMissing } from "../../src/platform/disk.js";
import { NodeDisk } from "../../src/platform/node/disk.js";
import { backgroundDisk } from "../../src/platform/node/descriptor.js";
import { Limiter } from "../../src/support/limiter.js";
import { temporaryFolder } from "../support/server.js";

const disk = new NodeDisk();
const noRoom = Object.assign(new Error("no space left on device"), { code: "ENOSPC" });
const bytes = (...texts: string[]) => texts.map((text) => Buffer.from(text));

async function newFile() {
  const path = join(temporaryFolder(), "file");
  const file = await disk.create(path);
  onTestFinished(() => file.close());
  return { path, file };
}

afterEach(() => void vi.restoreAllMocks());

test.each(["write", "writeThrough"] as const)("%s writes thousands of parts back to back", async (method) => {
  const { file } = await newFile();
  const parts = Array.from({ length: 3000 }, (_, index) => Buffer.from(index % 7 ? `${index},` : ""));
  await file[method](0, []);
  await file[method](5, parts);
  expect(await file.read(0, 1_000_000)).toEqual(Buffer.concat([Buffer.alloc(5), ...parts]));
});

test.each(["write", "writeThrough"] as const)("%s carries on after short writes", async (method) => {
  const { path, file } = await newFile();
  vi.spyOn(fs, "writev").mockImplementation((descriptor, parts, position, done) =>
    done(
      null,
      fs.writeSync(descriptor, Buffer.concat(parts as Buffer[]).subarray(0, 3), 0, undefined, position),
      [],
    ),
  );
  await file[method](0, bytes("ab", "", "cdefg", "hi", "j"));
  expect(fs.readFileSync(path, "utf8")).toBe("abcdefghij");
});

test("writeThrough follows a file that was renamed, and leaves a new one of the old name alone", async () => {
  const { path, file } = await newFile();
  await disk.rename(path, `${path}.moved`);
  fs.writeFileSync(path, "other");
  await file.writeThrough(0, bytes("journal"));
  expect(fs.readFileSync(`${path}.moved`, "utf8")).toBe("journal");
  expect(fs.readFileSync(path, "utf8")).toBe("other");
});

test("writeThrough finishes while other disk work is stuck", async () => {
  const { file } = await newFile();
  let unstick = () => {};
  const stuck = new Promise<void>((resolve) => (unstick = resolve));
  const blockers = [backgroundDisk.run(() => stuck), backgroundDisk.run(() => stuck)];
  const size = file.size();
  await file.writeThrough(0, bytes("first"));
  unstick();
  await Promise.all(blockers);
  expect(await size).toBe(5);
});

test("a write that finds no room is a full disk, and a sync that finds none is not", async () => {
  const { file } = await newFile();
  vi.spyOn(fs, "writev").mockImplementation((_descriptor, _parts, _position, done) => done(noRoom, 0, []));
  vi.spyOn(fs, "fdatasync").mockImplementation((_, done) => done(noRoom));
  expect(isDiskFull(await file.write(0, bytes("x")).catch((error) => error))).toBe(true);
  await expect(file.sync()).rejects.toMatchObject({ code: "EIO", cause: noRoom });
});

test("close waits for what was asked before it, and refuses what comes after", async () => {
  const { path, file } = await newFile();
  const writes = Array.from({ length: 20 }, (_, index) => file.write(index, bytes("x")));
  const closed = file.close();
  await expect(file.write(0, bytes("late"))).rejects.toMatchObject({ code: "EBADF" });
  await Promise.all([...writes, closed]);
  expect(fs.readFileSync(path, "utf8")).toBe("x".repeat(20));
});

test("resize cuts a file or extends it with zeros", async () => {
  const { file } = await newFile();
  await file.write(0, bytes("abcd"));
  await file.resize(2);
  await file.resize(4);
  expect(String(await file.read(0, 10))).toBe("ab\0\0");
});

test("folders are created with their parents and listed in order", async () => {
  const folder = join(temporaryFolder(), "a", "b");
  await disk.createFolder(folder);
  await disk.createFolder(folder);
  for (const name of ["z", "m", "c"]) await (await disk.create(join(folder, name))).close();
  await disk.remove(join(folder, "m"));
  await disk.remove(join(folder, "m"));
  expect(await disk.list(folder)).toEqual(["c", "z"]);
  expect(isMissing(await disk.open(join(folder, "m")).catch((error) => error))).toBe(true);
  expect(await disk.freeBytes(folder)).toBeGreaterThan(0);
});

test.skipIf(process.platform === "win32")("files and folders are private to their owner", async () => {
  const { path } = await newFile();
  await disk.createFolder(`${path}.folder`);
  expect(fs.statSync(path).mode & 0o777).toBe(0o600);
  expect(fs.statSync(`${path}.folder`).mode & 0o777).toBe(0o700);
});

test("a lock excludes its own process until it is released, however often that tries", async () => {
  const path = join(temporaryFolder(), "lock");
  const lock = await disk.lock(path);
  expect(await disk.lock(path)).toBeUndefined();
  expect(await disk.lock(path)).toBeUndefined();
  await lock!.release();
  const next = await disk.lock(path);
  expect(next).toBeDefined();
  await next!.release();
});

test("a limiter starts tasks in order, a bounded number at a time, even when they fail", async () => {
  const limiter = new Limiter(2);
  const started: number[] = [];
  let running = 0;
  let most = 0;
  const task = async (index: number) => {
    started.push(index);
    most = Math.max(most, ++running);
    await new Promise(setImmediate);
    running--;
    if (index % 2) throw new Error("failed");
  };
  await Promise.allSettled([0, 1, 2, 3, 4, 5, 6].map((index) => limiter.run(() => task(index))));
  expect({ started, most }).toEqual({ started: [0, 1, 2, 3, 4, 5, 6], most: 2 });
});
