// Reads a stream with gets alone. A consumer would be quicker, but would change a work queue or an interest stream.
// A get finds the next message wherever it is, so gaps are crossed by several lanes of gets, each in its own stretch.
import { unless } from "../client/api-error.js";
import type { Api } from "./api.js";
import { type Message, messageReply, type StreamInfo } from "./shapes.js";

const NO_MESSAGE = 10037;
const LANES_MAX = 128;
/** A lane is given a stretch that should hold this many messages, and gives up at twice that. */
const LANE_MESSAGES = 8;
/** Replies are not paced, so this has to stay well below a server's `max_pending`. */
const ROUND_BYTES = 16 * 1024 * 1024;
/** Of a message in the first round, whatever the stream's average is. */
const FIRST_GUESS_BYTES = 1024 * 1024;

interface Stretch {
  readonly messages: Message[];
  /** The stream has nothing else before this. */
  readonly next: number;
}

/** Gives the messages from `first` through `last` in order, some at a time. */
export async function* readMessages(
  api: Api,
  { config, state }: StreamInfo,
  first: number,
  last: number,
): AsyncGenerator<Message[]> {
  let next = Math.max(first, state.first_seq, 1);
  let width = LANE_MESSAGES;
  let largestBytes = FIRST_GUESS_BYTES;
  while (next <= last) {
    const lanes = Math.min(LANES_MAX, Math.ceil(ROUND_BYTES / (LANE_MESSAGES * largestBytes)));
    const starts = Array.from({ length: lanes }, (_, lane) => next + lane * width).filter(
      (start) => start <= last,
    );
    const stretches = await Promise.all(
      starts.map((start) => readStretch(api, config.name, start, Math.min(last, start + width - 1))),
    );
    const messages: Message[] = [];
    let spanned = 0;
    for (const [lane, stretch] of stretches.entries()) {
      // The lane before this one gave up, which leaves a hole.
      if (starts[lane]! > next) break;
      messages.push(...stretch.messages);
      spanned += Math.min(width, stretch.next - starts[lane]!);
      next = stretch.next;
    }
    width = Math.min(last, Math.ceil((LANE_MESSAGES * spanned) / Math.max(messages.length, 1)));
    largestBytes = messages.reduce(
      (largest, { hdrs, data }) => Math.max(largest, hdrs.length + data.length),
      largestBytes / 4,
    );
    if (messages.length > 0) yield messages;
  }
}

async function readStretch(api: Api, stream: string, first: number, last: number): Promise<Stretch> {
  const messages: Message[] = [];
  let next = first;
  while (next <= last && messages.length < 2 * LANE_MESSAGES) {
    const query = { seq: next, next_by_subj: ">" };
    const reply = await api.request(`STREAM.MSG.GET.${stream}`, query, JSON.parse).catch(unless(NO_MESSAGE));
    if (reply === undefined) return { messages, next: Infinity };
    const { message } = messageReply.parse(reply);
    if (message.seq < next)
      throw new Error(`the ${api.role} gave message ${message.seq} for one from ${next} on`);
    if (message.seq > last) return { messages, next: message.seq };
    messages.push(message);
    next = message.seq + 1;
  }
  return { messages, next };
}
