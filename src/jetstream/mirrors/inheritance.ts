// A stream that was restored from a backup has copies but no positions. Their headers say how far each source got.
import type { Stream } from "../../stream/stream.js";
import type { Labeller } from "./labeller.js";

const SLICE_MESSAGES = 256;

/** The origin's sequence of the last copy that is older than the stream itself; 0 if there is none. */
export async function lastInherited(stream: Stream, labeller: Labeller): Promise<number> {
  let at = stream.copier.previous(stream.findByTime(stream.created) - 1);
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
