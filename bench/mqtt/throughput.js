import { spawnSync } from "node:child_process";
import { userInfo } from "node:os";
import { driveOpen } from "../load.js";
import { HOST, natsServer } from "../servers.js";
import { RawDevice } from "./raw-device.js";

const PAYLOAD = Buffer.alloc(128, "m");
/** Within the `max_ack_pending` that Holdfast and nats-server come with. */
const IN_FLIGHT = 1000;

export const connectProbe = (port) => RawDevice.connect(port, `probe-${port}`);

/** One publisher and one subscriber, both with lasting sessions. A message counts once both are done with it. */
export const mqttWorkloads = new Map([0, 1, 2].map((qos) => [`mqtt-qos${qos}`, oneToOne(qos)]));

export function asMqtt({ label, command, jetstream }) {
  const listen = (port) => ({ port: -1, server_name: "bench", mqtt: { host: HOST, port } });
  return { ...natsServer(label, command, jetstream, listen), connect: connectProbe };
}

/** It acknowledges from memory, and saves every half hour. None if it cannot be run. */
export function mosquitto(executable) {
  if (spawnSync(executable, ["-h"]).error !== undefined) return [];
  const config = (folder, port) => `
listener ${port} ${HOST}
allow_anonymous true
user ${userInfo().username}
persistence true
persistence_location ${folder}/
set_tcp_nodelay true
max_inflight_messages 1024
max_queued_messages 100000
`;
  return [{ label: "Mosquitto", command: [executable], config, connect: connectProbe }];
}

/** The devices stay connected until their server ends, because a session that is resumed may be sent messages again. */
function oneToOne(qos) {
  return async ({ port }) => {
    const receiver = await RawDevice.connect(port, "receiver");
    await receiver.subscribe(["bench/ticks"], qos);
    const sender = await RawDevice.connect(port, "sender");
    let [sent, heard] = [0, 0];
    receiver.onMessage = () => heard++;
    return (durationMs) => {
      const sentBefore = sent;
      return driveOpen([sender, receiver], durationMs, (elapsedMs) => {
        const settled = qos === 0 ? heard : Math.min(heard, sender.completed);
        if (elapsedMs >= durationMs) return settled >= sent && { count: sent - sentBefore, elapsedMs };
        const room = IN_FLIGHT - (sent - settled);
        if (room > 0) sender.publish("bench/ticks", PAYLOAD, qos, room);
        sent += room;
        return false;
      });
    };
  };
}
