import type { RecordChanges } from "../../store/group-files.js";

/**
 * State that one feature keeps beside a stream's messages. It is a field of `MachineState`, listed in `parts`, and
 * owns the records of a checkpoint whose keys begin with the feature's name.
 */
export interface StatePart {
  /** Describes what has changed since the last call. */
  freeze(changes: RecordChanges): void;
  /** The configuration and the index of messages are there already. */
  restore(records: ReadonlyMap<string, Buffer>): void;
}
