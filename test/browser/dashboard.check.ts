import { headers } from "@nats-io/transport-node";
import { connectAsync } from "mqtt";
import type { Page } from "playwright-core";
import { expect, onTestFinished, test } from "vitest";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import { launch } from "../../src/server/launch.js";
import { leafnodes, linked, openCable, site } from "../leaf/harness.js";
import { ACCOUNTS, login, optionsOf, watchedServer } from "../monitor/harness.js";
import { freePort, testCluster } from "../support/cluster.js";
import { jetstreamClient, until } from "../support/server.js";
import { useBrowser } from "./chromium.js";

const MARKUP = "<img/src=x/onerror=alert(1)>";
const newPage = useBrowser();

/** Fails the test if the page throws, breaks its own policy, or asks for anything outside `url`. */
async function visit(url: string, view = "") {
  const page = await newPage();
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  onTestFinished(() => expect(faults).toEqual([]));
  const response = await page.goto(`${url}#/${view}`);
  return { page, policy: response!.headers()["content-security-policy"] };
}

async function served(overrides = {}) {
  const watched = await watchedServer(overrides);
  return { ...watched, origin: new URL((await watched.get("/")).url).origin };
}

const shown = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();
const open = (page: Page, tab: string) => page.getByLabel("Views").getByRole("link", { name: tab }).click();

test("a cluster shows its leader, and a server that goes away comes first with what it took", async () => {
  const cluster = await testCluster();
  const { jsm } = await jetstreamClient(cluster.node("n1"));
  const holder = (await jsm.streams.add({ name: "LONELY" })).cluster!.leader!;
  const { page } = await visit(cluster.except(holder)[0]!.monitorUrl);
  await shown(page, "All is well");
  await shown(page, "3 of 3 servers answering");
  const leader = page.getByRole("article").filter({ hasText: "Cluster leader" });
  expect(await leader.getByRole("heading").textContent()).toBe((await cluster.catalogLeader()).name);

  await cluster.node(holder).stop();
  await shown(page, "Server away");
  await page.getByRole("listitem").first().getByRole("link", { name: "LONELY" }).click();
  await page.getByRole("heading", { name: "LONELY" }).waitFor();
  await shown(page, "The stream has no leader");
});

test("names and payloads stay text, and messages need a sign-in, all under a base path", async () => {
  const server = await served({ ...optionsOf(ACCOUNTS), monitorBasePath: "/ops/nats", mqttPort: 0 });
  const { js, jsm } = await jetstreamClient(server, { ...login("ann"), name: `${MARKUP}\u202e` });
  await jsm.streams.add({ name: "<i&#?", subjects: ["s.*"], description: MARKUP });
  const marked = headers();
  marked.set("Note", MARKUP);
  await js.publish(`s.${MARKUP}`, `<script>alert(1)</script>`, { headers: marked });
  await js.publish("s.binary", Buffer.from([0xff, 0x00, 0x3c, 0x62, 0x3e]));
  const device = await connectAsync(`mqtt://127.0.0.1:${server.server.mqttAddress!.port}`, {
    clientId: "<b>lamp",
    username: "ann",
    password: "secret-ann",
  });
  onTestFinished(() => device.endAsync(true));

  const { page, policy } = await visit(`${server.origin}/ops/nats`, "connections");
  expect(policy).toMatch(/default-src 'none'.*require-trusted-types-for/);
  await shown(page, `${MARKUP}\\u202e`);
  await open(page, "MQTT sessions");
  await shown(page, "<b>lamp");
  await open(page, "Streams");
  await page.getByRole("link", { name: "<i&#?" }).click();
  const signIn = async (user: string, password = `secret-${user}`) => {
    await page.getByLabel("User").fill(user);
    await page.getByLabel("Password or token").fill(password);
    await page.keyboard.press("Enter");
  };
  await signIn("ann", "wrong");
  await shown(page, "was not accepted");
  await signIn("bob");
  await shown(page, "This stream is in another account");
  await page.getByRole("button", { name: "Sign out" }).click();
  await signIn("ann");

  await page.getByText("s.binary").click();
  await shown(page, /^0000 +ff 00 3c 62 3e +\.\.<b>$/);
  await page.getByText(`s.${MARKUP}`).click();
  await shown(page, `Note: ${MARKUP}`);
  expect(await page.locator(".contents pre").last().textContent()).toBe("<script>alert(1)</script>");
  expect(await page.locator("main :is(img, script, b, i)").count()).toBe(0);
});

test("two thousand consumers are paged, sorted, filtered and opened by keyboard alone", async () => {
  const server = await served();
  const { js, jsm } = await jetstreamClient(server);
  await jsm.streams.add({ name: "S", storage: "memory" });
  await js.publish("S");
  for (let first = 1000; first < 3000; first += 250)
    await Promise.all(
      Array.from({ length: 250 }, (_, at) =>
        jsm.consumers.add("S", { name: `c${first + at}`, ack_policy: "none", inactive_threshold: 600e9 }),
      ),
    );
  const { page } = await visit(server.origin, "consumers");
  const { keyboard } = page;
  const press = async (...keys: string[]) => {
    for (const key of keys) await keyboard.press(key);
  };
  await shown(page, "1–50 of 2,000");
  expect(await page.locator("tbody tr").count()).toBe(50);

  await press("/", "Tab", "Tab", "Enter");
  await shown(page, "51–100 of 2,000");
  await press("Tab", "Enter", "Enter");
  await page.locator("tbody tr").first().getByText("c2999").waitFor();
  await press("/");
  await keyboard.type("c123");
  await shown(page, "10 in all");
  await press("Tab", "Tab", "Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter");
  await page.getByRole("heading", { name: "c1238" }).waitFor();
  await shown(page, "no client is pulling; start a worker");

  await page.goBack();
  await shown(page, "10 in all");
});

test("a stream's chart follows it, in either theme, and every view fits a narrow window", async () => {
  const server = await served();
  const { js, jsm } = await jetstreamClient(server);
  const name = "LONG_".repeat(40);
  await jsm.streams.add({ name, subjects: ["s"] });
  await jsm.consumers.add(name, { durable_name: name });
  const stream = `account=$G&stream=${name}`;
  const { page } = await visit(server.origin, `stream?${stream}`);
  const chart = page.getByRole("figure").filter({ hasText: "Messages" });
  await chart.getByText("0", { exact: true }).waitFor();
  for (let count = 0; count < 7; count++) await js.publish("s");
  await chart.getByText("7", { exact: true }).waitFor();

  const hasLineOf = (rgb: string) =>
    chart.locator("canvas").evaluate((canvas: HTMLCanvasElement, wanted) => {
      const { data } = canvas.getContext("2d")!.getImageData(0, 0, canvas.width, canvas.height);
      return data.join().includes(`${wanted},255`);
    }, rgb);
  await until(() => hasLineOf("11,114,133"));
  await page.getByRole("button", { name: "Use the dark theme" }).click();
  await until(() => hasLineOf("86,196,216"));
  await page.reload();
  await page.getByRole("button", { name: "Use the light theme" }).waitFor();

  await page.setViewportSize({ width: 360, height: 700 });
  for (const [view, sign] of [
    ["", "All is well"],
    ["streams", "Healthy"],
    [`stream?${stream}`, "Sign in to read messages"],
    ["consumers", "Nobody is reading"],
    [`consumer?${stream}&consumer=${name}`, "Pulls waiting"],
    ["dead-letters", "No dead-letter subjects"],
    ["connections", "Unnamed"],
    ["leaf-links", "No leaf links"],
    ["sessions", "No sessions"],
  ] as const) {
    await page.goto(`${server.origin}/#/${view}`);
    await shown(page, sign);
    expect(await page.evaluate(() => document.documentElement.scrollWidth), view).toBeLessThanOrEqual(360);
  }
});

test("a link that goes down shows at the leaf, and holds up a source at the hub", async () => {
  const port = await freePort();
  const cable = await openCable(port);
  const hub = await site(
    "hub",
    `jetstream { domain: hub }\n${leafnodes({ listen: port, more: "no_advertise: true" })}`,
  );
  const leaf = await site(MARKUP, `jetstream { domain: edge }\n${leafnodes({ remotes: [cable.port] })}`);
  await linked(hub, leaf);
  await (await jetstreamClient(leaf)).jsm.streams.add({ name: "READINGS" });
  const sources = [{ name: "READINGS", external: { api: "$JS.edge.API" } }];
  await (await jetstreamClient(hub)).jsm.streams.add({ name: "ALL", sources });
  const { page: centre } = await visit(hub.monitorUrl, "leaf-links");
  await shown(centre, MARKUP);
  await shown(centre, "Leaf · domain edge");
  expect(await centre.locator("main img").count()).toBe(0);
  await open(centre, "Streams");
  await centre.getByRole("link", { name: "ALL" }).click();
  await centre.getByLabel("origins").getByText("Caught up").waitFor();

  cable.cut();
  await centre.getByLabel("origins").getByText("Held up").waitFor();
  await shown(centre, "no service import or leaf link");
  const { page: edge } = await visit(leaf.monitorUrl);
  await shown(edge, "Leaf link down");
  await open(edge, "Leaf links");
  await edge.getByRole("row").getByText("Down", { exact: true }).waitFor();
  for (const page of [centre, edge]) {
    await page.setViewportSize({ width: 360, height: 700 });
    await until(async () => (await page.evaluate(() => document.documentElement.scrollWidth)) <= 360);
    await page.setViewportSize({ width: 1280, height: 700 });
  }

  cable.mend();
  await edge.getByRole("row").getByText("Up", { exact: true }).waitFor();
  await centre.getByLabel("origins").getByText("Caught up").waitFor();
});

test("it says when its server has gone, keeps what it showed, and carries on when that returns", async () => {
  const monitorPort = await freePort();
  const options = { ...DEFAULT_OPTIONS, port: 0, jetstream: false, monitorPort, serverName: "first" };
  const first = await launch(options, silentLogger);
  onTestFinished(() => first.close());
  const { page } = await visit(`http://127.0.0.1:${monitorPort}`);
  await page.getByRole("heading", { name: "first" }).waitFor();
  await first.close();
  await page.getByRole("alert").getByText("This page keeps trying").waitFor();
  await page.getByRole("heading", { name: "first" }).waitFor();

  await watchedServer({ monitorPort, serverName: "second" });
  await page.getByRole("heading", { name: "second" }).waitFor();
  expect(await page.getByRole("alert").count()).toBe(0);
});
