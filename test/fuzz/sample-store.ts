import assert from "node:assert/strict";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { Server } from "../../src/server/server.js";
import { NatsClient } from "../sim/client/nats-client.js";
import { type Machine, World } from "../sim/platform/index.js";
import { recordingLogger } from "./target.js";

export const MESSAGES = 12;
const KIB = 1024;
/** Small, so that a dozen messages fill several blocks and the files are quick to copy. */
const TUNING = {
  firstJournalFileBytes: 16 * KIB,
  journalFileBytes: 16 * KIB,
  checkpointDelayMs: 600_000,
  blockBytes: 256,
  unwrittenBytes: 256,
  segmentBytes: KIB,
  marginBytes: 64 * KIB,
  ballastBytes: KIB,
};

export type StoreFiles = ReadonlyMap<string, Buffer>;

export interface ApiReply {
  readonly error?: { readonly description: string };
  readonly seq?: number;
  readonly message?: { readonly data?: string };
}

export const payloadOf = (sequence: number): string => `<${sequence}>`.padEnd(60, ".");

/** The real server on a simulated machine, with one client. */
export class Site {
  readonly world = new World(1);
  readonly machine: Machine = this.world.machine("server");
  readonly logger = recordingLogger();
  server: Server | undefined;
  /** Why the server stopped by itself. */
  failure: Error | undefined;
  client: NatsClient | undefined;
  #starts = 0;

  async start(): Promise<void> {
    const { logger, machine, world } = this;
    const options = { ...DEFAULT_OPTIONS, storeDir: "/data", memoryBytesMax: 2 ** 30, fileBytesMax: 2 ** 40 };
    const onFailure = (error: Error): void => void (this.failure = error);
    this.server = await Server.start({
      platform: machine.boot(),
      logger,
      options,
      tuning: TUNING,
      onFailure,
    });
    const { network } = world.machine("client").boot();
    this.client = await NatsClient.connect(
      network,
      { host: "server", port: options.port },
      `inbox.${++this.#starts}`,
    ).catch(() => undefined);
  }

  /** Undefined if the server has gone. */
  async ask(subject: string, payload: string, headers = ""): Promise<string | undefined> {
    const reply = await this.client?.request({ subject, payload, headerBlock: Buffer.from(headers) });
    return reply?.payload.toString();
  }

  /** Asks the consumer for a message, and gives it a moment to come. */
  async pull(): Promise<void> {
    const inbox = this.client?.newInbox() ?? "";
    this.client?.subscribe(inbox, () => {});
    this.client?.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: '{"no_wait":true}' }, inbox);
    await this.world.sleep(50);
  }

  async api(subject: string, body: object): Promise<ApiReply | undefined> {
    return parse(await this.ask(`$JS.API.${subject}`, JSON.stringify(body)));
  }

  async publish(stream: string, sequence: number): Promise<ApiReply | undefined> {
    const headers = `NATS/1.0\r\nNats-Msg-Id: ${sequence}\r\n\r\n`;
    return parse(await this.ask(`${stream}.${sequence % 3}`, payloadOf(sequence), headers));
  }
}

function parse(text: string | undefined): ApiReply | undefined {
  return text ? (JSON.parse(text) as ApiReply) : undefined;
}

/**
 * What a power cut leaves of two streams, S and the compressed Z. Most messages are in segments, and the last few
 * only in the journal. S has a consumer with deliveries that await their acks.
 */
export async function sampleStore(): Promise<StoreFiles> {
  const site = new Site();
  const publish = async (first: number, last: number): Promise<void> => {
    for (let sequence = first; sequence <= last; sequence++)
      for (const stream of ["S", "Z"]) assert.equal((await site.publish(stream, sequence))?.seq, sequence);
    await site.pull();
  };
  const fill = async (): Promise<void> => {
    await site.start();
    await site.api("STREAM.CREATE.S", { name: "S", subjects: ["S.*"] });
    await site.api("STREAM.CREATE.Z", { name: "Z", subjects: ["Z.*"], compression: "s2" });
    const config = { durable_name: "C", ack_policy: "explicit" };
    await site.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
    await publish(1, MESSAGES - 2);
    await site.server?.close();
    await site.start();
    await publish(MESSAGES - 1, MESSAGES);
    await site.world.sleep(200);
  };
  await site.world.run(fill());
  site.machine.powerCut();
  const { disk } = site.machine;
  const paths = disk.list("/data").filter((path) => !/(lock|ballast)$/.test(path));
  return new Map(paths.map((path) => [path, disk.read(path)]));
}
