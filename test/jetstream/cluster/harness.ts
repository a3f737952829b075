import { createInbox, type Msg } from "@nats-io/transport-node";
import { jetstreamClient, until } from "../../support/server.js";

export { deliveryOf, eventually, LONG, MS, range, summarize } from "../delivery/harness.js";

/** The official client on one node, with short verbs for a stream S on `s.>`. */
export async function clientOf(node: { url: string }) {
  const { nc, js, jsm } = await jetstreamClient(node);
  const t = {
    nc,
    js,
    jsm,

    api: async (subject: string, body: object | string = "") => {
      const payload = typeof body === "string" ? body : JSON.stringify(body);
      return (await nc.request(`$JS.API.${subject}`, payload, { timeout: 20_000 })).json();
    },

    create: (config = {}) => jsm.streams.add({ name: "S", subjects: ["s.>"], num_replicas: 3, ...config }),

    /** Tries until it is acknowledged. The id keeps it from being stored twice. */
    publish: (value: string | number) =>
      until(() => js.publish("s.a", String(value), { msgID: String(value), timeout: 1000 })),

    /** Waits until the stream has that many replicas, all current. */
    settled: (replicas = 3, stream = "S") =>
      until(async () => {
        const { cluster } = await jsm.streams.info(stream);
        const others = cluster?.replicas ?? [];
        if (others.length !== replicas - 1 || !others.every(({ current }) => current)) return undefined;
        const leader = cluster!.leader!;
        return { leader, nodes: [leader, ...others.map(({ name }) => name)].sort() };
      }),

    listen(subject = createInbox()) {
      const messages: Msg[] = [];
      nc.subscribe(subject, {
        callback: (error, message) => {
          if (!error) messages.push(message);
        },
      });
      return { subject, messages };
    },

    pull(request: object) {
      const inbox = t.listen();
      nc.publish("$JS.API.CONSUMER.MSG.NEXT.S.C", JSON.stringify(request), { reply: inbox.subject });
      return inbox.messages;
    },
  };
  return t;
}
