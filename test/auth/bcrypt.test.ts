import { beforeEach, expect, test } from "vitest";
import {
  HASH_CHECKS_MAX,
  HASH_CHECKS_PER_HOST_MAX,
  type Match,
  Secrets,
} from "../../src/auth/authenticator.js";
import { createNodePlatform } from "../../src/platform/node/platform.js";
import { HASH, PASSWORD } from "./harness.js";

const checks = { running: 0, mostAtOnce: 0, total: 0 };
async function verify(given: string) {
  checks.total++;
  checks.mostAtOnce = Math.max(checks.mostAtOnce, ++checks.running);
  await new Promise(setImmediate);
  checks.running--;
  return given === "hunter2";
}
beforeEach(() => void Object.assign(checks, { mostAtOnce: 0, total: 0 }));

const newSecrets = () => new Secrets(createNodePlatform().random, verify);
const from = (host: string | undefined, isWaiting = true) => ({ host, isWaiting: () => isWaiting });
const times = (count: number, compare: (at: number) => Match | Promise<Match>) =>
  Array.from({ length: count }, async (_, at) => compare(at));

test("a storm of guesses takes one pool thread, however many servers the process has, and its queue is bounded", async () => {
  const servers = [newSecrets(), newSecrets()];
  const guesses = servers.flatMap((secrets) =>
    times(HASH_CHECKS_MAX + 10, (at) => secrets.compare(`guess ${at}`, HASH, from(`host ${at}`))),
  );
  const reviewed = servers[0]!.compare(PASSWORD, HASH, from(undefined));
  expect((await Promise.all(guesses)).filter((match) => match === "busy")).toHaveLength(20);
  expect(await reviewed).toBe("right");
  expect(checks.mostAtOnce).toBe(1);
});

test("one address cannot fill the queue", async () => {
  const secrets = newSecrets();
  const guesses = times(HASH_CHECKS_MAX, (at) => secrets.compare(`guess ${at}`, HASH, from("guesser")));
  expect(await secrets.compare(PASSWORD, HASH, from("user"))).toBe("right");
  expect((await Promise.all(guesses)).filter((match) => match === "wrong")).toHaveLength(
    HASH_CHECKS_PER_HOST_MAX,
  );
});

test("a fleet with one password costs one check, and a client that has gone costs none", async () => {
  const secrets = newSecrets();
  await secrets.compare("guess", HASH, from("gone", false));
  const fleet = await Promise.all(times(1000, () => secrets.compare(PASSWORD, HASH, from("fleet"))));
  expect(new Set(fleet)).toEqual(new Set(["right"]));
  expect(secrets.compare(PASSWORD, HASH, from("late"))).toBe("right");
  expect(checks.total).toBe(1);
});
