// Each front end's own client, behind one interface, so that every permission is tried on every way in.
import { wsconnect, type NatsConnection } from "@nats-io/transport-node";
import type { IClientOptions } from "mqtt";
import { onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { device, type Version } from "../mqtt/harness.js";
import * as streaming from "../stan/harness.js";
import { listen, PASSWORD, signIn, type Guarded } from "./harness.js";

export interface Visitor {
  /** False if the client was told of a refusal. */
  publish(subject: string): Promise<boolean>;
  /** The subjects that arrive, or undefined if it was refused. */
  subscribe(subject: string, queue?: string): Promise<string[] | undefined>;
  /** Subscribes, and gives the reply subject of each request. */
  serve?(subject: string): Promise<string[]>;
}
export type WayIn = (server: Guarded, user: string, password?: string) => Promise<Visitor>;

export const WAYS_IN: Record<string, WayIn> = {
  NATS: async (server, user, pass = PASSWORD) => natsVisitor(await signIn(server, user, { pass })),
  WebSocket: async (server, user, pass = PASSWORD) =>
    natsVisitor(await overWebSocket(server, { user, pass })),
  "MQTT 3.1.1": mqttWay(4),
  "MQTT 5": mqttWay(5),
  "MQTT over WebSocket": mqttWay(5, ({ server }) => ({
    protocol: "ws",
    port: server.websocketAddress!.port,
    path: "/mqtt",
  })),
  "NATS Streaming": streamingWay,
};

export async function overWebSocket({ server }: Guarded, options: object, cookie = "") {
  const url = `ws://127.0.0.1:${server.websocketAddress!.port}`;
  const wsFactory = async () => ({ socket: new WebSocket(url, { headers: { cookie } }), encrypted: false });
  const nc = await wsconnect({ servers: url, reconnect: false, wsFactory, ...options });
  onTestFinished(() => nc.close());
  return nc;
}

function natsVisitor(nc: NatsConnection): Visitor {
  let violations = 0;
  void (async () => {
    for await (const status of nc.status()) if (status.type === "error") violations++;
  })();
  return {
    async publish(subject) {
      const before = violations;
      nc.publish(subject);
      await nc.flush();
      await nc.flush();
      return violations === before;
    },
    async subscribe(subject, queue) {
      const heard = await listen(nc, subject, queue);
      return heard[0]?.startsWith("Permissions Violation for Subscription") ? undefined : heard;
    },
    async serve(subject) {
      const replies: string[] = [];
      nc.subscribe(subject, { callback: (_, { reply }) => void replies.push(reply!) });
      await nc.flush();
      return replies;
    },
  };
}

const toTopic = (subject: string) => subject.replaceAll(".", "/").replace("*", "+").replace(">", "#");
const toSubject = (topic: string) => topic.replaceAll("/", ".");

function mqttWay(version: Version, reach: (server: Guarded) => IClientOptions = () => ({})): WayIn {
  return async (server, username, password = PASSWORD) => {
    const { client } = await device(server, version, { username, password, ...reach(server) });
    const subscribe = (filter: string, pick: (packet) => string) =>
      new Promise<string[] | undefined>((resolve) => {
        const heard: string[] = [];
        client.on("message", (_topic, _payload, packet) => heard.push(toSubject(pick(packet))));
        client.subscribe(filter, { qos: 1 }, (error) => resolve(error ? undefined : heard));
      });
    return {
      publish: (subject) =>
        new Promise((resolve) => {
          client.once("close", () => resolve(false));
          client.publish(toTopic(subject), "", { qos: 1 }, (error) => resolve(!error));
        }),
      subscribe: (subject, queue) =>
        subscribe((queue ? `$share/${queue}/` : "") + toTopic(subject), ({ topic }) => topic),
      // MQTT 3.1.1 is not told the reply subject, so it answers on one that it knows.
      serve: async (subject) =>
        (await subscribe(toTopic(subject), ({ properties }) => properties?.responseTopic ?? "answer"))!,
    };
  };
}

async function streamingWay(server: Guarded, user: string, pass = PASSWORD): Promise<Visitor> {
  const client = await streaming.open(server, crypto.randomUUID(), { user, pass });
  const refused = (error: Error) => {
    if (!/Permissions Violation/.test(error.message ?? error)) throw error;
  };
  return {
    publish: (channel) =>
      streaming.publish(client, channel).then(
        () => true,
        (error) => refused(error) ?? false,
      ),
    subscribe: (channel, group = "") =>
      new Promise((resolve, reject) => {
        const heard: string[] = [];
        client
          .subscribe(channel, group, client.subscriptionOptions())
          .on("message", (message) => heard.push(message.getSubject()))
          .on("ready", () => resolve(heard))
          .on("error", (error) => void Promise.resolve(error).then(refused).then(resolve, reject));
      }),
  };
}
