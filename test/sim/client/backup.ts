// Backs up and restores a stream as the `nats` command does.
import { statusOf } from "./jetstream.js";
import type { NatsClient, Received } from "./nats-client.js";

interface Reply {
  readonly error?: { readonly err_code: number; readonly description: string };
}

export interface Backup {
  readonly config: { readonly name: string };
  readonly state: { readonly messages: number; readonly last_seq: number };
  readonly archive: Buffer;
}

/** Each gives a description of what went wrong instead of its result. */
export const CUT_OFF = "cut off";

export async function backUp(
  client: NatsClient,
  stream: string,
  options: object = {},
): Promise<Backup | string> {
  const deliver_subject = `chunks.${client.newInbox()}`;
  const reply = await ask<Backup>(client, `$JS.API.STREAM.SNAPSHOT.${stream}`, {
    deliver_subject,
    ...options,
  });
  if (typeof reply === "string") return reply;
  const chunks: Buffer[] = [];
  let unsubscribe = (): Promise<void> => Promise.resolve();
  const status = await new Promise<string | undefined>((resolve) => {
    client.whenClosed(() => resolve(CUT_OFF));
    if (client.closed) resolve(CUT_OFF);
    unsubscribe = client.subscribe(deliver_subject, (chunk) => {
      if (chunk.payload.length === 0) return resolve(statusOf(chunk));
      chunks.push(chunk.payload);
      client.publish({ subject: chunk.reply, payload: "" });
    });
  });
  await unsubscribe();
  return status === "204"
    ? { config: reply.config, state: reply.state, archive: Buffer.concat(chunks) }
    : `${status}`;
}

/** Gives the stream's state. `beforeChunk` is called with the offset of each, and with the archive's length last. */
export async function restore(
  client: NatsClient,
  { config, state, archive }: Backup,
  chunkBytes = 64 * 1024,
  beforeChunk: (offset: number) => unknown = () => {},
): Promise<Backup["state"] | string> {
  const begun = await ask<{ deliver_subject: string }>(client, `$JS.API.STREAM.RESTORE.${config.name}`, {
    config,
    state,
  });
  if (typeof begun === "string") return begun;
  for (let at = 0; ; at = Math.min(archive.length, at + chunkBytes)) {
    await beforeChunk(at);
    const payload = archive.subarray(at, at + chunkBytes);
    const reply = interpret<Backup>(await client.request({ subject: begun.deliver_subject, payload }));
    if (typeof reply === "string") return reply;
    if (at === archive.length) return reply.state;
  }
}

async function ask<Shape>(client: NatsClient, subject: string, body: object): Promise<Shape | string> {
  return interpret(await client.request({ subject, payload: JSON.stringify(body) }));
}

function interpret<Shape>(received: Received | undefined): Shape | string {
  if (received === undefined) return CUT_OFF;
  const reply = JSON.parse(received.payload.toString() || "{}") as Shape & Reply;
  return statusOf(received) ?? reply.error?.description ?? reply;
}
