import type { Delivery } from "./sessions/sessions.js";
import { PublishPacket } from "./wire/encode.js";
import { protocolError, Reason, Violation } from "./wire/reasons.js";

/** A longer topic is always sent in full, which bounds what a connection remembers. */
const ALIASED_TOPIC_LENGTH_MAX = 1024;

/** The aliases that a device has given to topics. They last as long as its connection. */
export class InboundAliases {
  readonly #topics = new Map<number, string>();

  constructor(private readonly aliasesMax: number) {}

  /** A topic sets the alias, and an empty one is looked up. Throws `Violation`. */
  resolve(alias: number, topic: string): string {
    if (alias === 0 || alias > this.aliasesMax) {
      const text = `topic alias ${alias} is not from 1 to the max_topic_aliases of ${this.aliasesMax}`;
      throw new Violation(Reason.topicAliasInvalid, text, "topicAliases");
    }
    if (topic !== "") this.#topics.set(alias, topic);
    const known = this.#topics.get(alias);
    if (known === undefined) throw protocolError(`topic alias ${alias} was never set`);
    return known;
  }
}

/** The first topics that a device is sent keep their aliases: replacing them would thrash under a wildcard. */
export class OutboundAliases {
  readonly #aliases = new Map<string, number>();

  constructor(private readonly aliasesMax: number) {}

  /** The packet must then be sent. Undefined if there is no alias for it, or no room for one. */
  abbreviate(delivery: Delivery, packetBytesMax: number): PublishPacket | undefined {
    const { topic } = delivery;
    const known = this.#aliases.get(topic);
    const isFull = this.#aliases.size >= this.aliasesMax;
    if (known === undefined && (isFull || topic.length > ALIASED_TOPIC_LENGTH_MAX)) return undefined;
    const alias = known ?? this.#aliases.size + 1;
    const packet = new PublishPacket(delivery, 5, known === undefined ? topic : "", alias);
    if (!packet.fits(packetBytesMax)) return undefined;
    if (known === undefined) this.#aliases.set(topic, alias);
    return packet;
  }
}
