// A request names its channel in its payload, where permissions on subjects do not see it. So it is read on the
// server that the client is connected to, which alone knows who the client is. Deliveries are judged
// there too, since a subscription outlasts its connection and its user's rights.
import type { Permissions } from "../../auth/permissions.js";
import type { Rights } from "../../auth/rights.js";
import type { Screen, Screening } from "../../routing/account.js";
import type { Message } from "../../routing/message.js";
import { sendToClient } from "./bus.js";
import type { Context } from "./context.js";
import { isInbox, readLabel } from "./names.js";
import * as wire from "./wire.js";

/** The subjects behind the channels. Of the server's own, clients answer only heartbeats. */
const INNER_SUBJECT = /^_STAN\.(?:channel|registry|own(?!\.heartbeat\.))\./;

/** Holds a restricted user to its permissions, with a channel's name for the subject. */
export class ChannelScreen implements Screen {
  readonly prefix = "_STAN.";
  readonly #publishPrefix: string;
  readonly #subscribeSubject: string;

  constructor(private readonly context: Context) {
    this.#publishPrefix = `_STAN.pub.${context.clusterId}.`;
    this.#subscribeSubject = `_STAN.sub.${context.clusterId}`;
  }

  judge(message: Message, rights: Rights): Screening {
    const { subject } = message;
    if (subject.startsWith(this.#publishPrefix)) return this.#judgePublish(message, rights);
    if (subject === this.#subscribeSubject) return this.#judgeSubscribe(message, rights);
    return INNER_SUBJECT.test(subject) ? "forbidden" : "passed";
  }

  judgeDelivery(reply: string, permissions: Permissions): "shown" | "withheld" | undefined {
    const label = readLabel(reply);
    return label && (permissions.maySubscribe(label.channel, label.group) ? "shown" : "withheld");
  }

  #judgePublish(message: Message, rights: Rights): Screening {
    const request = wire.decodePublish(message);
    if (!request || rights.permissions.mayPublish(request.channel)) return "passed";
    const violation = violationOf("Publish", request.channel, rights);
    return this.#answer(message, wire.encodePublishAck(request.guid, violation));
  }

  #judgeSubscribe(message: Message, rights: Rights): Screening {
    const request = wire.decodeSubscribe(message);
    if (!request || rights.permissions.maySubscribe(request.channel, request.group)) return "passed";
    const violation = violationOf("Subscription", request.channel, rights);
    return this.#answer(message, wire.encodeSubscriptionError(violation));
  }

  #answer({ reply }: Message, response: Buffer): Screening {
    if (isInbox(reply)) sendToClient(this.context.account.router, reply, response);
    return "answered";
  }
}

const CHANNEL_LENGTH_SHOWN_MAX = 255;

function violationOf(operation: string, channel: string, rights: Rights): string {
  const text = `Permissions Violation for ${operation} to ${JSON.stringify(channel.slice(0, CHANNEL_LENGTH_SHOWN_MAX))}`;
  rights.noteViolation(`${text}, a channel`);
  return `stan: ${text}`;
}
