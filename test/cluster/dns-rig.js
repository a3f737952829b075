// Run in a network and mount namespace of its own, with the executable, a signal and routes as arguments, in an empty folder.
// It is the namespace's resolver, starts node `a` with routes by name, and prints what happened as JSON.
import { execFileSync, spawn } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const [executable, signal, ...routes] = process.argv.slice(2);
const TYPE_A = 1;
const NO_SUCH_NAME = 3;

execFileSync("ip", ["link", "set", "lo", "up"]);
// A look-up that is not answered lasts far longer than the test may.
const files = {
  "resolv.conf": "nameserver 127.0.0.1\nsearch other.test bus.test\noptions timeout:30 attempts:5\n",
  hosts: "127.0.0.1 localhost\n127.0.0.1 elsewhere Listed # a comment\n",
  "nsswitch.conf": "hosts: files dns\n",
};
for (const [name, text] of Object.entries(files)) {
  writeFileSync(name, text);
  execFileSync("mount", ["--bind", name, `/etc/${name}`]);
}

/** `searched.bus.test` is known, and names that begin with `slow` are never answered. */
const unanswered = new Set();
const resolver = createSocket("udp4", (query, from) => {
  const labels = [];
  let at = 12;
  for (; query[at] > 0; at += query[at] + 1)
    labels.push(query.toString("latin1", at + 1, at + 1 + query[at]));
  const name = labels.join(".").toLowerCase();
  if (name.startsWith("slow")) {
    unanswered.add(labels[0].toLowerCase());
    return void resolver.emit("progress");
  }
  const isKnown = name === "searched.bus.test";
  const hasAnswer = isKnown && query.readUInt16BE(at + 1) === TYPE_A;
  const head = [
    query[0],
    query[1],
    0x81,
    0x80 | (isKnown ? 0 : NO_SUCH_NAME),
    0,
    1,
    0,
    Number(hasAnswer),
    0,
    0,
    0,
    0,
  ];
  const answer = hasAnswer ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1] : [];
  resolver.send(Buffer.from([...head, ...query.subarray(12, at + 5), ...answer]), from.port, from.address);
});
await once(resolver.bind(53, "127.0.0.1"), "listening");

const children = [];
process.on("exit", () => children.forEach((child) => child.kill("SIGKILL")));
process.on("SIGTERM", () => process.exit(1));

async function start(name, port, cluster) {
  writeFileSync(
    `${name}.conf`,
    `server_name: ${name}\ncluster { name: c, listen: "127.0.0.1:${port}", ${cluster} }`,
  );
  const child = spawn(process.execPath, [executable, "-c", `${name}.conf`, "-a", "127.0.0.1", "-p", "-1"]);
  children.push(child);
  child.log = "";
  child.stderr.on("data", (text) => ((child.log += text), resolver.emit("progress")));
  await until(() => child.log.includes("Server is ready"));
  return child;
}

async function until(isMet) {
  while (!isMet()) await once(resolver, "progress");
}

// They have no routes, and the names that they advertise are never answered, so only `a` can find them.
await Promise.all([start("b", 7002, 'advertise: "slowb:1"'), start("c", 7003, 'advertise: "slowc:1"')]);
const a = await start("a", 7001, `routes: [${routes.map((route) => `"nats://${route}"`).join(", ")}]`);
const hanging = routes.map((route) => route.split(/[.:]/)[0]).filter((name) => name.startsWith("slow"));
await until(() => a.log.includes("Linked to b") && a.log.includes("Linked to c"));
await until(() => [...hanging, "slowb", "slowc"].every((name) => unanswered.has(name)));
const helpers = readFileSync(`/proc/${a.pid}/task/${a.pid}/children`, "utf8").trim().split(" ");
const exits = await Promise.all(children.map((child) => (child.kill(signal), once(child, "exit"))));
for (const pid of helpers) while (isRunning(pid)) await sleep(20);
console.log(JSON.stringify({ exitCodes: exits.map(([code]) => code), helpers: helpers.length }));
resolver.close();

function isRunning(pid) {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}
