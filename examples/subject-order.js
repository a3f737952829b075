// Three workers share a consumer. Each order's steps are done one at a time and in order, even when one has to be
// tried again, while different orders go on side by side.
import { setTimeout as sleep } from "node:timers/promises";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { startServer } from "holdfast";

const server = await startServer({ port: 0 });
const nc = await connect({ servers: server.url });
const [js, jsm] = [jetstream(nc), await jetstreamManager(nc)];

await jsm.streams.add({ name: "ORDERS", subjects: ["orders.*"] });
await jsm.consumers.add("ORDERS", {
  durable_name: "workers",
  ack_policy: "explicit",
  metadata: { "holdfast.order": "subject" },
});

const done = { "orders.1": [], "orders.2": [], "orders.3": [] };
for (const subject of Object.keys(done)) {
  for (const step of ["placed", "paid", "shipped"]) await js.publish(subject, step);
}

async function work() {
  const consumer = await js.consumers.get("ORDERS", "workers");
  for (let finished = 0; finished < 3;) {
    const message = await consumer.next();
    await sleep(Math.random() * 20);
    if (message.string() === "paid" && !message.redelivered) {
      message.nak(50); // The bank is busy. This order's "shipped" waits.
    } else {
      done[message.subject].push(message.string());
      await message.ackAck();
      finished++;
    }
  }
}
await Promise.all([work(), work(), work()]);

for (const [subject, steps] of Object.entries(done)) console.log(`${subject}: ${steps.join(", ")}`);

await nc.close();
await server.close();
