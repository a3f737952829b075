import type { Range } from "../../support/ranges.js";
import { AppendFile } from "../append-file.js";
import type { NamedFile } from "../checkpoint-files.js";
import type { StoreContext } from "../context.js";
import type { LiveMessages } from "./live-messages.js";
import { loadSegment } from "./load-segment.js";
import { Segment, decodeSegmentRecord } from "./segment.js";

const NO_INDEX: LiveMessages = {
  has: () => false,
  rangesIn: () => [],
  forEachRange: () => {},
  describe: () => {},
  findSubjects: (_, bounds) => new Uint32Array(bounds.length / 2),
  add: () => 0,
};

/** The messages that the checkpoint says are in the segment, and that no whole block of it holds. */
export function lostFrom(context: StoreContext, group: number, file: NamedFile): Promise<Range[]> {
  const segment = new Segment(new AppendFile(context, group, "segment", file.salt, file.length));
  return loadSegment(segment, decodeSegmentRecord(file.record), undefined, NO_INDEX);
}
