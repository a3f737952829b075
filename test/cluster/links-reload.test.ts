import { expect, test } from "vitest";
import { World } from "../sim/platform/index.js";
import { peersOf, PORT, routesTo, settingsOf, startNode } from "./links-fixture.js";

const login = (password: string, timeoutMs = 2000) => ({ user: "route", password, timeoutMs });

test("new routes are dialled, and a node whose route is dropped stays linked", async () => {
  const world = new World(1);
  await startNode(world, "b");
  await startNode(world, "c");
  const a = await startNode(world, "a", { routes: routesTo("b") });
  await world.advance(500);
  a.mesh.reconfigure(settingsOf("a", { routes: routesTo("c") }));
  await world.advance(500);
  expect(a.events).toEqual(["up b", "up c"]);
});

test("a new password ends the links accepted with the old one, which come back once both ends have it", async () => {
  const world = new World(1);
  const a = await startNode(world, "a", { authorization: login("old") });
  const b = await startNode(world, "b", { authorization: login("old"), routes: routesTo("a") });
  await world.advance(500);
  a.mesh.reconfigure(settingsOf("a", { authorization: login("new") }));
  await world.advance(5000);
  expect([peersOf(a), peersOf(b)]).toEqual([[], []]);
  b.mesh.reconfigure(settingsOf("b", { authorization: login("new"), routes: routesTo("a") }));
  await world.advance(1500);
  expect([peersOf(a), peersOf(b)]).toEqual([["b"], ["a"]]);
});

test("a link that this node dialled outlasts its new password, and every link outlasts a new timeout", async () => {
  const world = new World(1);
  const a = await startNode(world, "a", { authorization: login("old") });
  const b = await startNode(world, "b", { authorization: login("old"), routes: routesTo("a") });
  await world.advance(500);
  b.mesh.reconfigure(settingsOf("b", { authorization: login("new"), routes: routesTo("a") }));
  a.mesh.reconfigure(settingsOf("a", { authorization: login("old", 300) }));
  const { network } = world.machine("client").boot();
  const connection = await world.run(network.connect({ host: "a", port: PORT }));
  await world.run(new Promise<void>((onClose) => connection.start({ onData() {}, onClose })), 400);
  expect([a.events, b.events]).toEqual([["up b"], ["up a"]]);
});

test("nodes that link afterwards pass on the new advertised address", async () => {
  const world = new World(1);
  const nowhere = { host: "nowhere", port: 1 };
  const a = await startNode(world, "a", { advertise: nowhere });
  await startNode(world, "b");
  a.mesh.reconfigure(settingsOf("a", { advertise: { host: "a", port: PORT }, routes: routesTo("b") }));
  const c = await startNode(world, "c", { advertise: nowhere, routes: routesTo("b") });
  await world.advance(1000);
  expect(peersOf(c)).toEqual(["a", "b"]);
});
