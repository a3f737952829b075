import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { jetstreamClient, runExecutable, until } from "../support/server.js";
import { Container, loopbackNetwork } from "./container.js";
import { repositoryPath } from "./programs.js";

const read = (path: string) => readFileSync(repositoryPath(`deploy/systemd/${path}`), "utf8");
const CONFIG_PATH = "/etc/holdfast/holdfast.conf";

/** The words of each line of the unit that sets `key`. */
function setting(key: string) {
  const lines = read("holdfast.service").matchAll(new RegExp(`^${key}=(.*)$`, "gm"));
  return [...lines].map(([, value]) => value!.split(" "));
}

test("the systemd unit's commands start a server, reload it, and stop it by lame duck mode", async () => {
  const network = await loopbackNetwork(["host"], [4222, 8222]);
  const machine = new Container("host", network, [
    "/etc/holdfast",
    `/var/lib/${setting("StateDirectory")[0]![0]}`,
  ]);
  const config = read("holdfast.conf").replaceAll("127.0.0.1", "host");
  machine.write(CONFIG_PATH, config);
  machine.start(setting("ExecStart")[0]!.slice(1));
  await until(() => machine.log.includes("Server is ready"));

  const [check, signal] = setting("ExecReload");
  const runCheck = () => runExecutable(check!.slice(1).map((word) => machine.localize(word)));
  machine.write(CONFIG_PATH, `${config}max_payload: plenty`);
  expect(await runCheck()).toMatchObject({ code: 1 });
  machine.write(CONFIG_PATH, `${config}max_payload: 2048`);
  expect(await runCheck()).toMatchObject({ code: 0 });
  machine.process.child.kill(signal![1]!.replace("-", "SIG") as NodeJS.Signals);
  await until(() => machine.log.includes("Reloaded server configuration"));
  const { nc, jsm } = await jetstreamClient({ url: machine.address(4222) });
  expect(nc.info?.max_payload).toBe(2048);
  await jsm.streams.add({ name: "ORDERS" });
  await nc.close();

  expect(await machine.process.stop(setting("KillSignal")[0]![0] as NodeJS.Signals)).toBe(0);
  expect(machine.log).toMatch(/lame duck/i);
});
