// A queue that tries each job three times, and then moves it to a stream of dead letters.
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { startServer } from "holdfast";

const server = await startServer({ port: 0 });
const nc = await connect({ servers: server.url });
const [js, jsm] = [jetstream(nc), await jetstreamManager(nc)];

await jsm.streams.add({ name: "JOBS", subjects: ["jobs.*"], retention: "workqueue" });
await jsm.streams.add({ name: "DEAD", subjects: ["dead.jobs"] });
await jsm.consumers.add("JOBS", {
  durable_name: "mailers",
  ack_policy: "explicit",
  max_deliver: 3,
  metadata: { "holdfast.dead_letter": "dead.jobs" },
});

for (const address of ["ann@example.com", "bob@example.com", "nobody"])
  await js.publish("jobs.mail", address);

function sendMail(address) {
  if (!address.includes("@")) throw new Error(`"${address}" is not an address`);
  console.log(`sent to ${address}`);
}

const mailers = await js.consumers.get("JOBS", "mailers");
const jobs = await mailers.consume({
  callback(job) {
    try {
      sendMail(job.string());
      job.ack();
    } catch (error) {
      console.log(`try ${job.info.deliveryCount} failed: ${error.message}`);
      job.nak(50); // Again in 50 ms. term() would make it a dead letter at once.
    }
  },
});

const letter = await (await js.consumers.get("DEAD")).next();
const [subject, reason] = ["Subject", "Reason"].map((name) => letter.headers.get(`Holdfast-Dead-${name}`));
console.log(`dead letter from ${subject}, for ${reason}: ${letter.string()}`);

await jobs.close();
await nc.close();
await server.close();
