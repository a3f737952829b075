import { createInbox, headers, type Msg, type NatsConnection } from "@nats-io/transport-node";
import type { StartOptions } from "../../src/index.js";
import { serverAndClient } from "../support/server.js";

export const SECOND = 1_000_000_000;

export function headersOf(fields: Record<string, string>) {
  const block = headers();
  for (const [name, value] of Object.entries(fields)) block.set(name, value);
  return block;
}

/** Requests as bare JSON, since the official client would refuse or fill in some of them itself. */
export function apiOf(nc: NatsConnection) {
  const encode = (body: unknown) => (typeof body === "string" ? body : JSON.stringify(body));
  const request = (subject: string, body: unknown = "") =>
    nc.request(`$JS.API.${subject}`, encode(body), { timeout: 30_000 });
  const api = async (subject: string, body?: unknown) => JSON.parse((await request(subject, body)).string());
  return {
    request,
    api,
    createStream: (config = {}) => api("STREAM.CREATE.S", { name: "S", subjects: ["s.>"], ...config }),
    updateStream: (config = {}) => api("STREAM.UPDATE.S", { name: "S", subjects: ["s.>"], ...config }),
    state: async () => (await api("STREAM.INFO.S")).state,
    putConsumer: (name: string, config = {}, options = {}) =>
      api(`CONSUMER.CREATE.S.${name}`, {
        stream_name: "S",
        config: { durable_name: name, ack_policy: "explicit", ...config },
        ...options,
      }),
    /** Gives the acknowledgement, or the error in its place. */
    publish: async (subject: string, payload = "", fields?: Record<string, string>) => {
      const ack = await nc.request(subject, payload, {
        timeout: 30_000,
        headers: fields && headersOf(fields),
      });
      return JSON.parse(ack.string());
    },
    /** Every response to a direct get, through the status that ends them. */
    directBatch: (body: unknown) =>
      new Promise<Msg[]>((resolve) => {
        const [reply, responses] = [createInbox(), [] as Msg[]];
        nc.subscribe(reply, {
          callback(_, message) {
            responses.push(message);
            if (message.headers?.code) resolve(responses);
          },
        });
        nc.publish("$JS.API.DIRECT.GET.S", encode(body), { reply });
      }),
  };
}

export async function apiClient(options: StartOptions = {}) {
  const client = await serverAndClient(options);
  return { ...client, ...apiOf(client.nc) };
}

/** A client of a server that has the stream S on `s.>`, with one message for each subject: "1", "2" and so on. */
export async function withStream(config = {}, subjects: string[] = []) {
  const client = await apiClient();
  await client.jsm.streams.add({ name: "S", subjects: ["s.>"], ...config });
  await Promise.all(subjects.map((subject, index) => client.publish(subject, `${index + 1}`)));
  return client;
}

export function errorCode(response: { error?: { err_code: number } }) {
  return response.error?.err_code;
}
