// A meter speaks MQTT, and the back end NATS. A stream keeps the meter's readings, and a command that is sent while
// the meter is away waits in its session.
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { startServer } from "holdfast";
import mqtt from "mqtt";

const server = await startServer({ port: 0, mqttPort: 0 });
const nc = await connect({ servers: server.url });
const jsm = await jetstreamManager(nc);
await jsm.streams.add({ name: "READINGS", subjects: ["meters.*.reading"] });

const session = { clientId: "meter-7", clean: false };
const meter = await mqtt.connectAsync(server.mqttUrl, session);
await meter.subscribeAsync("meters/7/command", { qos: 2 });
await meter.publishAsync("meters/7/reading", "41.5 kWh", { qos: 2 });
await meter.endAsync();

const reading = await (await jetstream(nc).consumers.get("READINGS")).next();
console.log(`the stream has ${reading.subject}: ${reading.string()}`);

const office = await mqtt.connectAsync(server.mqttUrl);
await office.publishAsync("meters/7/command", "reset", { qos: 2 });
await office.endAsync();

// It listens before it has connected, since what was waiting comes at once.
const returned = mqtt.connect(server.mqttUrl, session);
const command = await new Promise((resolve) => returned.on("message", (_topic, payload) => resolve(payload)));
console.log(`the meter is back, and gets: ${command.toString()}`);

await returned.endAsync();
await nc.close();
await server.close();
