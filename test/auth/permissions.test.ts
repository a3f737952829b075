import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { until } from "../support/server.js";
import { launchConfig, listen, MQTT, PASSWORD, signIn, user, WEBSOCKET, type Guarded } from "./harness.js";
import { WAYS_IN } from "./ways-in.js";

/** What a NATS Streaming client needs beside its channels. */
const PLUMBING = `"_STAN.>", "_INBOX.>"`;
const CONFIG = `${MQTT}\n${WEBSOCKET}\nstreaming {}
authorization {
  default_permissions { publish: { deny: "closed" } }
  users: [
    ${user("admin", `permissions: { publish: ">" }`)}
    ${user("allowed", `permissions: { publish: [open, ${PLUMBING}], subscribe: [open, ${PLUMBING}] }`)}
    ${user("denied", `permissions: { publish: { deny: closed }, subscribe: { deny: [closed, news.private] } }`)}
    ${user("worker", `permissions: { subscribe: { allow: ["open v1.*", ${PLUMBING}], deny: "open v1.bad" } }`)}
    ${user("responder", `permissions: { allow_responses: true }`)}
    ${user("streamer", `permissions: { publish: [${PLUMBING}], allow_responses: true }`)}
    ${user("plain")}
    ${user("leaf", "allowed_connection_types: [LEAFNODE]")}
  ]
}`;

let server: Guarded;
beforeAll(async () => {
  server = await launchConfig(CONFIG);
});
afterAll(() => server.close());

describe.each(Object.entries(WAYS_IN))("by %s", (name, enter) => {
  const isStreaming = name === "NATS Streaming";

  test("a wrong password, an unknown user and the wrong type of connection are refused", async () => {
    await enter(server, "admin");
    await expect(enter(server, "admin", `${PASSWORD}x`)).rejects.toThrow(/Authorization Violation|refused/);
    await expect(enter(server, "nobody")).rejects.toThrow(/Authorization Violation|refused/);
    await expect(enter(server, "leaf")).rejects.toThrow(/Authorization Violation|refused/);
  });

  test.each([
    ["outside what is allowed", "allowed"],
    ["that is denied", "denied"],
    ["that the default permissions deny", "plain"],
  ])("a publish %s is refused, and reaches nobody", async (_, restricted) => {
    const [closedWatcher, openWatcher] = [await enter(server, "admin"), await enter(server, "admin")];
    const [closed, open] = [await closedWatcher.subscribe("closed"), await openWatcher.subscribe("open")];
    expect(await (await enter(server, restricted)).publish("closed")).toBe(false);
    expect(await (await enter(server, restricted)).publish("open")).toBe(true);
    await until(() => open!.length > 0);
    expect(await closedWatcher.publish("elsewhere")).toBe(true);
    expect(closed).toEqual([]);
  });

  test.each([
    ["outside what is allowed", "allowed"],
    ["that is denied", "denied"],
  ])("a subscription %s is refused", async (_, restricted) => {
    const [visitor, admin] = [await enter(server, restricted), await enter(server, "admin")];
    expect(await visitor.subscribe("closed")).toBeUndefined();
    const open = await visitor.subscribe("open");
    await admin.publish("closed");
    await admin.publish("open");
    await until(() => open!.length > 0);
    expect(open).toEqual(["open"]);
  });

  test("only the queues that are named may be joined", async () => {
    const worker = await enter(server, "worker");
    for (const queue of [undefined, "v2.a", "v1.bad"])
      expect(await worker.subscribe("open", queue)).toBeUndefined();
    expect(await worker.subscribe("open", "v1.a")).toEqual([]);
  });

  // Channels have no wildcards.
  test.skipIf(isStreaming)(
    "a wildcard is not sent a denied subject, and cannot exceed what is allowed",
    async () => {
      expect(await (await enter(server, "allowed")).subscribe("*")).toBeUndefined();
      const heard = await (await enter(server, "denied")).subscribe("news.*");
      const [admin, nc] = [await enter(server, "admin"), await signIn(server, "admin")];
      nc.publish("news.private");
      await nc.flush();
      await admin.publish("news.private");
      await admin.publish("news.public");
      await until(() => heard!.length > 0);
      expect(heard).toEqual(["news.public"]);
    },
  );

  test("allow_responses opens a request's reply subject once, and nothing else", async () => {
    const restricted = isStreaming ? "streamer" : "responder";
    expect(await (await enter(server, restricted)).publish("answer")).toBe(false);
    // A channel's messages are not requests.
    if (isStreaming) return;
    const responder = await enter(server, restricted);
    const requests = await responder.serve!("ask");
    const nc = await signIn(server, "admin");
    const answers = await listen(nc, "answer");
    nc.publish("ask", "", { reply: "answer" });
    await until(() => requests.length > 0);
    expect(await responder.publish(requests[0]!)).toBe(true);
    expect(await responder.publish(requests[0]!)).toBe(false);
    await nc.flush();
    expect(answers).toEqual(["answer"]);
  });
});
