import type { ConsumerSettings } from "../model/operations.js";
import type { World } from "../platform/index.js";
import { statusOf } from "./jetstream.js";
import type { NatsClient, Received } from "./nats-client.js";

/** Longer than any stall or pause: a consumer that is silent for so long has nothing to deliver. */
const PATIENCE_MS = 8000;
const PULL_EXPIRY_NS = 30e9;

export interface Source {
  readonly stream: string;
  readonly consumer: string;
  readonly settings: ConsumerSettings;
}

/** One spell of receiving from a consumer: a pull request, or a subscription to its pushes. */
export class Reception {
  private readonly messages: Received[] = [];
  private readonly unsubscribe: () => Promise<void>;
  private onProgress = (): void => {};

  constructor(
    private readonly world: World,
    private readonly client: NatsClient,
    { stream, consumer, settings }: Source,
    batch: number,
  ) {
    const inbox = settings.deliver_subject ?? client.newInbox();
    this.unsubscribe = client.subscribe(inbox, (message) => {
      if (statusOf(message) === undefined) this.messages.push(message);
      this.onProgress();
    });
    client.whenClosed(() => this.onProgress());
    if (settings.deliver_subject !== undefined) return;
    const payload = JSON.stringify({ batch, expires: PULL_EXPIRY_NS });
    client.publish({ subject: `$JS.API.CONSUMER.MSG.NEXT.${stream}.${consumer}`, payload }, inbox);
  }

  /** Waits for `expected` messages or a long silence, and gives all that came. */
  async finish(expected: number, lingerMs = 0): Promise<Received[]> {
    while (this.messages.length < expected && !this.client.closed && (await this.progress()));
    if (lingerMs > 0) await this.world.sleep(lingerMs);
    // Lingering gives a delivery that should not be made the time to arrive.
    if (this.world.random.chance(0.3)) await this.world.sleep(this.world.random.spread(1, 100));
    await this.unsubscribe();
    return this.messages;
  }

  private progress(): Promise<boolean> {
    return new Promise((resolve) => {
      const timer = this.world.schedule(PATIENCE_MS, () => resolve(false));
      this.onProgress = () => {
        timer.cancel();
        resolve(true);
      };
    });
  }
}
