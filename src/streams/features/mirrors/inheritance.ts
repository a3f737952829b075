// A promoted mirror may be given the sources that its origin had. It has their copies and no positions in them, so
// the copies' headers have to say how far each source got.
import { timeOf } from "../../machine/messages.js";
import type { Stream } from "../../leader/stream.js";
import type { Labeller } from "./labeller.js";

const SLICE_MESSAGES = 256;

/** The source's sequence of the last copy that the stream has from its time as a mirror; 0 if there is none. */
export async function lastInherited(stream: Stream, labeller: Labeller): Promise<number> {
  let at = stream.copier.previous(mirroredThrough(stream));
  while (at !== 0 && !stream.stopped) {
    const sequences: number[] = [];
    for (; at !== 0 && sequences.length < SLICE_MESSAGES; at = stream.copier.previous(at - 1))
      sequences.push(at);
    for (const message of await stream.read(sequences)) {
      const sequence = message && labeller.sequenceIn(message);
      if (sequence !== undefined) return sequence;
    }
  }
  return 0;
}

/** Only a mirror's position has the sequence and the time of one of the stream's own messages, unless that is gone. */
function mirroredThrough({ copier }: Stream): number {
  // A stream is a mirror from its creation or never, so that position is the first.
  const position = copier.firstPosition();
  const own = position && copier.outlineOf(position.sequence);
  return position !== undefined && (own === undefined || timeOf(own) === timeOf(position))
    ? position.sequence
    : 0;
}
