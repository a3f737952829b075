import { expect, test } from "vitest";
import { readEmbeddedOptions } from "../../src/config/embedded.js";
import * as streaming from "../stan/harness.js";
import { testCluster } from "../support/cluster.js";
import { jetstreamClient, until } from "../support/server.js";
import { listen, PASSWORD, signIn } from "./harness.js";
import { WAYS_IN } from "./ways-in.js";

test("permissions hold on every server, wherever the stream or the service is led", async () => {
  const deny = ["closed", "deliver.secret"];
  const restricted = {
    user: "a",
    password: PASSWORD,
    permissions: { publish: { deny }, subscribe: { deny } },
  };
  const options = readEmbeddedOptions({
    streaming: {},
    authorization: { users: [{ user: "admin", password: PASSWORD }, restricted] },
  });
  const { nodes } = await testCluster(3, () => options);
  const { nc, js, jsm } = await jetstreamClient(nodes[0]!, { user: "admin", pass: PASSWORD });
  const overheard = await Promise.all(
    nodes.map(async (node) => listen(await signIn(node, "a"), "deliver.*")),
  );
  await until(() => (nc.publish("deliver.ready"), overheard.every((heard) => heard.length > 0)));

  await jsm.streams.add({ name: "S", subjects: ["s"] });
  await js.publish("s");
  const delivered = await listen(nc, "deliver.secret");
  await jsm.consumers.add("S", { deliver_subject: "deliver.secret" });
  await until(() => delivered.length > 0);
  // From the same leader, and so behind it on every link.
  await jsm.streams.update("S", { republish: { src: "s", dest: "deliver.last" } });
  await js.publish("s");
  await until(() => overheard.every((heard) => heard.includes("deliver.last")));
  expect(new Set(overheard.flat())).toEqual(new Set(["deliver.ready", "deliver.last"]));

  for (const node of nodes) {
    const visitor = await WAYS_IN["NATS Streaming"]!(node as never, "a");
    expect([await visitor.subscribe("closed"), await visitor.publish("closed")]).toEqual([undefined, false]);
    expect(await visitor.publish("open")).toBe(true);
  }

  const payloads: string[][] = [];
  for (const node of nodes) {
    const heard: string[] = [];
    const listener = await signIn(node, "a");
    listener.subscribe("_INBOX.>", { callback: (_, message) => void heard.push(message.string()) });
    await until(() => (nc.publish("_INBOX.ready"), heard.length > 0));
    payloads.push(heard);
  }
  const admin = await streaming.open(nodes[0]!, "admin", { user: "admin", pass: PASSWORD });
  const closed = await streaming.subscribe(admin, "closed");
  await streaming.publish(admin, "closed");
  await closed.received(1);
  await streaming.subscribe(admin, "open");
  await until(async () => {
    await streaming.publish(admin, "open");
    return payloads.every((heard) => heard.join().includes("open"));
  });
  expect(payloads.join()).not.toContain("closed");
});
