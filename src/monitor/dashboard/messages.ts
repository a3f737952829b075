import { findLastUpTo } from "../../streams/api/messages.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { Stream } from "../../streams/leader/stream.js";
import type { Observation } from "../observation.js";
import { Pacing } from "../json-stream.js";
import type { ShownMessage } from "./shapes.js";
import { timeOf } from "../../streams/machine/messages.js";
import { formatTime } from "../../support/time.js";

const MESSAGES_PER_PAGE = 20;
/** Of a message's payload, and of its headers. */
const SHOWN_BYTES_MAX = 16 * 1024;
/** A message is read whole, so a page of large ones ends early. */
const READ_BYTES_MAX = 16 * 1024 * 1024;

interface WantedMessages {
  readonly account: string;
  readonly stream: string;
  /** Valid. */
  readonly filter: string;
  /** The newest sequence to show. */
  readonly through: number;
}

/** Undefined unless this server leads the stream. Whoever asks has judged who may see them. */
export async function readMessages(
  { store, clock }: Observation,
  { account, stream: name, filter, through }: WantedMessages,
): Promise<{ messages: ShownMessage[]; older: number | undefined } | undefined> {
  const stream = store?.streams(account).find((one) => one.name === name)?.led;
  if (stream === undefined) return undefined;
  const pacing = new Pacing(clock);
  const messages: ShownMessage[] = [];
  let readBytes = 0;
  let sequence = await newestThrough(stream, filter, through);
  for (let count = 0; sequence > 0 && count < MESSAGES_PER_PAGE && readBytes < READ_BYTES_MAX; count++) {
    const [message] = await stream.messages.read([sequence]);
    if (message !== undefined) {
      messages.push(shown(message));
      readBytes += message.end - message.start;
    }
    if (pacing.due) await pacing.rest();
    sequence = await newestThrough(stream, filter, sequence - 1);
  }
  return stream.stopped ? undefined : { messages, older: sequence || undefined };
}

async function newestThrough(stream: Stream, filter: string, through: number): Promise<number> {
  const find = (): number => {
    if (through === 0 || stream.stopped) return 0;
    return stream.messages.findNext(through, filter) === through
      ? through
      : findLastUpTo(stream, filter, through);
  };
  await stream.messages.prefetch(find);
  return find();
}

function shown(message: StoredMessage): ShownMessage {
  const { sequence, subject, bytes, start, headerBytes, end } = message;
  const payloadStart = start + headerBytes;
  const startOf = (from: number, to: number): string =>
    bytes.toString("base64", from, Math.min(to, from + SHOWN_BYTES_MAX));
  return {
    sequence,
    subject,
    time: formatTime(timeOf(message)),
    headers: startOf(start, payloadStart),
    payload: startOf(payloadStart, end),
    headerBytes,
    payloadBytes: end - payloadStart,
  };
}
