// Each test gets a real server of its own, on a free port and with a store that is removed afterwards.
import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { startServer } from "holdfast";

/** The code under test. */
const placeOrder = (js, order) => js.publish("orders.new", JSON.stringify(order), { msgID: order.id });

let server, nc, jsm;

beforeEach(async () => {
  server = await startServer({ port: 0 });
  nc = await connect({ servers: server.url });
  jsm = await jetstreamManager(nc);
  await jsm.streams.add({ name: "ORDERS", subjects: ["orders.>"] });
});

afterEach(async () => {
  await nc.close();
  await server.close();
});

await test("an order is stored", async () => {
  await placeOrder(jetstream(nc), { id: "a1", item: "anchor" });
  const stored = await jsm.streams.getMessage("ORDERS", { seq: 1 });
  assert.equal(stored.json().item, "anchor");
});

await test("an order that is placed twice is stored once", async () => {
  await placeOrder(jetstream(nc), { id: "b2", item: "rope" });
  await placeOrder(jetstream(nc), { id: "b2", item: "rope" });
  assert.equal((await jsm.streams.info("ORDERS")).state.messages, 1);
});
