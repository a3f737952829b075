import { createInbox, type Msg } from "@nats-io/transport-node";
import { expect } from "vitest";
import { serverAndClient, temporaryFolder } from "../../support/server.js";

export const MS = 1_000_000;
export const LONG = 600_000 * MS;

export const range = (first: number, last: number) =>
  Array.from({ length: last - first + 1 }, (_, index) => first + index);

export const eventually = <T>(read: () => T) => expect.poll(read, { timeout: 20_000, interval: 10 });

/** A delivery as its payload, and a status as its code, description and what is left of the pull. */
export function summarize(message: Msg) {
  const { headers } = message;
  if (!headers?.code) return message.string();
  const status = `${headers.code} ${headers.description}`;
  if (!headers.has("Nats-Pending-Messages")) return status;
  return `${status} (${headers.get("Nats-Pending-Messages")}, ${headers.get("Nats-Pending-Bytes")})`;
}

export function deliveryOf(message: Msg) {
  const [count, sequence, consumerSequence, , pending] = message.reply.split(".").slice(-5).map(Number);
  return { count, sequence, consumerSequence, pending };
}

/** A server of the test's own with a stream S on `s.>`, and a client with short verbs for it. */
export async function setUp(streamConfig = {}) {
  const storeDir = temporaryFolder();
  const open = () => serverAndClient({ storeDir });
  const t = {
    ...(await open()),

    async restart() {
      await t.nc.close();
      await t.server.close();
      Object.assign(t, await open());
    },

    consumer: (config = {}, name = "C") =>
      t.jsm.consumers.add("S", { durable_name: name, ack_policy: "explicit", ...config }),
    info: (name = "C") => t.jsm.consumers.info("S", name),
    state: async () => (await t.jsm.streams.info("S")).state,

    /** Publishes each value as text, in order. */
    publish: (values: (string | number)[], subject = "s.a") =>
      Promise.all(values.map((value) => t.js.publish(subject, String(value), { timeout: 20_000 }))),

    listen(subject = createInbox(), options = {}) {
      const messages: Msg[] = [];
      const callback = (error, message) => {
        if (!error) messages.push(message);
      };
      const subscription = t.nc.subscribe(subject, { ...options, callback });
      return { subject, subscription, messages, seen: () => messages.map(summarize) };
    },

    pull(request: string | number | object = "", name = "C") {
      const inbox = t.listen();
      const body = typeof request === "object" ? JSON.stringify(request) : String(request);
      t.nc.publish(`$JS.API.CONSUMER.MSG.NEXT.S.${name}`, body, { reply: inbox.subject });
      return inbox;
    },

    /** Waits for that many deliveries. */
    async take(count: number, name = "C") {
      const { messages } = t.pull(count, name);
      await eventually(() => messages.length).toBe(count);
      return messages;
    },

    /** The payloads of everything that can be delivered now. */
    async drain(name = "C") {
      const inbox = t.pull({ batch: 10_000, no_wait: true }, name);
      await eventually(() => inbox.seen().at(-1)).toBe("404 No Messages");
      return inbox.seen().slice(0, -1);
    },

    /** Waits for the confirmation. */
    ack: (message: Msg, body = "+ACK") => t.nc.request(message.reply, body, { timeout: 20_000 }),

    advisories(event: string) {
      const { messages } = t.listen(`$JS.EVENT.ADVISORY.CONSUMER.${event}.S.*`);
      return () => messages.map((message) => message.json());
    },
  };
  await t.jsm.streams.add({ name: "S", subjects: ["s.>"], ...streamConfig });
  return t;
}
