import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { fileURLToPath } from "node:url";
import { build } from "vite";
import { expect, onTestFinished, test } from "vitest";
import { testClient, testServer } from "../support/server.js";
import { configuredServer, HOST } from "../transport/harness.js";
import { useBrowser } from "./chromium.js";

declare const nats: typeof import("@nats-io/jetstream") & typeof import("@nats-io/nats-core");
declare const mqtt: typeof import("mqtt");

const newPage = useBrowser();
const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

const built = await build({
  configFile: false,
  logLevel: "silent",
  build: {
    write: false,
    minify: false,
    lib: { entry: pathOf("client.js"), name: "nats", formats: ["iife"] },
  },
});
const [bundle] = [built].flat().flatMap((result) => ("output" in result ? result.output[0].code : []));

/** A page with both clients loaded, from an origin of its own. */
async function visitSite(cookies: string[] = []) {
  const site = createServer((_, response) => {
    response.writeHead(200, { "Content-Type": "text/html", "Set-Cookie": cookies }).end("<!doctype html>");
  });
  await once(site.listen(0, HOST), "listening");
  onTestFinished(() => void site.close());
  const origin = `http://${HOST}:${(site.address() as AddressInfo).port}`;
  const page = await newPage();
  await page.goto(origin);
  await page.addScriptTag({ content: bundle! });
  await page.addScriptTag({ path: pathOf("../../node_modules/mqtt/dist/mqtt.min.js") });
  return { page, origin };
}

test("a page stores a large message in a stream and consumes it, through compression", async () => {
  const server = await configuredServer(
    `jetstream {}\nwebsocket { listen: "${HOST}:-1", no_tls: true, compression: true }`,
  );
  const { page } = await visitSite();
  const text = "héllo ".repeat(100_000);
  const consumed = await page.evaluate(
    async ([servers, payload]) => {
      const nc = await nats.wsconnect({ servers });
      await (await nats.jetstreamManager(nc)).streams.add({ name: "S", subjects: ["s"] });
      const js = nats.jetstream(nc);
      await js.publish("s", payload);
      return (await (await js.consumers.get("S")).next())?.string();
    },
    [server.websocketUrl, text],
  );
  expect(consumed).toBe(text);
});

test("a page's MQTT publish reaches a NATS subscriber", async () => {
  const server = await testServer({ websocketPort: 0, mqttPort: 0 });
  const nc = await testClient(server);
  const subscription = nc.subscribe("from.page", { max: 1 });
  await nc.flush();
  const { page } = await visitSite();
  await page.evaluate(async (url) => {
    await (await mqtt.connectAsync(url)).publishAsync("from/page", "hello", { qos: 1 });
  }, `${server.websocketUrl}/mqtt`);
  const { value } = await subscription[Symbol.asyncIterator]().next();
  expect(value.string()).toBe("hello");
});

test("a cookie that scripts cannot read logs in our own page, and not another site's", async () => {
  const cookies = ["session=secret; HttpOnly"];
  const [ours, theirs] = [await visitSite(cookies), await visitSite(cookies)];
  const server = await configuredServer(`authorization { token: secret }
    websocket { listen: "${HOST}:-1", no_tls: true, token_cookie: session, allowed_origins: ["${ours.origin}"] }`);
  const connects = (servers: string) =>
    nats.wsconnect({ servers, reconnect: false }).then(
      () => true,
      () => false,
    );
  expect(await ours.page.evaluate(connects, server.websocketUrl)).toBe(true);
  expect(await theirs.page.evaluate(connects, server.websocketUrl)).toBe(false);
  await server.logged(`the origin ${theirs.origin} is not in allowed_origins`);
});
