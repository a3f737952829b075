import { CATALOG_GROUP } from "../../node/definition.js";
import type { Context } from "./context.js";
import { Receipts } from "./publishing.js";
import { ChannelScreen } from "./screen.js";
import { Service } from "./service.js";

/** Serves NATS Streaming's clients, on whichever server they are, for as long as this one leads the catalog. */
export class StreamingFrontEnd {
  readonly #context: Context;
  readonly #receipts: Receipts;
  readonly #stopWatching: (() => void) | undefined;
  #service: Service | undefined;
  #closed = false;

  constructor(context: Context) {
    this.#context = context;
    context.account.screen = new ChannelScreen(context);
    this.#receipts = new Receipts(context);
    this.#stopWatching = context.directory.cluster?.watchLeaders((group) => {
      if (group === CATALOG_GROUP) this.#followLeadership();
    });
    this.#followLeadership();
  }

  close(): void {
    this.#closed = true;
    this.#stopWatching?.();
    this.#followLeadership();
    this.#receipts.close();
  }

  #followLeadership(): void {
    const { cluster } = this.#context.directory;
    const leads = !cluster || cluster.leaderOf(CATALOG_GROUP) === cluster.mesh.self;
    if (leads && !this.#closed) {
      this.#service ??= new Service(this.#context, this.#receipts);
      return;
    }
    this.#service?.close();
    this.#service = undefined;
  }
}
