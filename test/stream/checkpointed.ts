import { MessageIndex } from "../../src/streams/index/message-index.js";
import { writeStreamCommand } from "../../src/streams/machine/commands.js";
import { Duplicates } from "../../src/streams/machine/duplicates.js";
import { applyStreamBatch } from "../../src/streams/machine/machine.js";
import { Messages } from "../../src/streams/machine/messages.js";
import {
  freezeStreamState,
  isPageKey,
  pageKeysAmong,
  restoreStreamState,
} from "../../src/streams/machine/snapshot.js";
import { MachineState } from "../../src/streams/machine/state.js";
import { ByteWriter } from "../../src/support/bytes.js";

export const CONFIG = {
  name: "S",
  subjects: [],
  storage: "file",
  retention: "limits",
  discard: "old",
  max_age: 0n,
  duplicate_window: 0n,
  max_msgs: -1,
  max_bytes: -1,
  max_msgs_per_subject: -1,
  max_msg_size: -1,
};
const NO_PAYLOADS = new Proxy({}, { get: () => () => 0 });

/** A stream's machine, and the records of its last checkpoint. */
export class Checkpointed {
  records = new Map<string, Buffer>();
  unsaved = new Map();
  nowMs = 1_000_000;
  state = new MachineState(
    CONFIG,
    new Messages(new MessageIndex(1), NO_PAYLOADS, "file"),
    new Duplicates(1),
    undefined,
  );

  apply(command) {
    const writer = new ByteWriter();
    writeStreamCommand(writer, command);
    const timeMicroseconds = 1000 * ++this.nowMs;
    return applyStreamBatch(this.state, {
      timeMicroseconds,
      markIndex: 0,
      mark: 0,
      count: 1,
      commands: writer.view(),
    })[0];
  }

  publish(subject) {
    this.apply({
      kind: "publish",
      message: { subject, bytes: Buffer.of(1), start: 0, end: 1, headerBytes: 0 },
    });
  }

  put(id, settings) {
    const config = { name: `c${id}`, deliver_policy: "all", ack_policy: "explicit", max_deliver: -1 };
    this.apply({
      kind: "putConsumer",
      consumer: id,
      config: { ...config, ack_wait: 10n ** 15n, ...settings },
    });
  }

  deliver(consumer, messages) {
    return this.apply({
      kind: "deliver",
      consumer,
      limits: { messages, bytes: Infinity, softBytes: Infinity },
    });
  }

  answer(consumer, kind, sequence, delayMs = 0) {
    this.apply({ kind: "acknowledge", consumer, ack: { kind, sequence, delayMs, reason: "" } });
  }

  /** Gives the bytes written. */
  checkpoint(pageRows) {
    freezeStreamState(this.state, this.unsaved, pageRows);
    let bytes = 0;
    for (const [key, value] of this.unsaved) {
      bytes += key.length + (value?.length ?? 0);
      if (value === undefined) this.records.delete(key);
      else this.records.set(key, value);
    }
    this.unsaved.clear();
    return bytes;
  }

  /** The state that the checkpoint holds, over the same messages. */
  async loaded() {
    const { records } = this;
    const state = new MachineState(CONFIG, this.state.messages, new Duplicates(1), undefined);
    async function* pages() {
      for (const key of pageKeysAmong([...records.keys()].reverse()))
        yield new Map([[key, records.get(key)]]);
    }
    await restoreStreamState(state, new Map([...records].filter(([key]) => !isPageKey(key))), pages());
    return state;
  }

  get pageKeys() {
    return [...this.records.keys()].filter(isPageKey);
  }
}
