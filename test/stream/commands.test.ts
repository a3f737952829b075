import { expect, test } from "vitest";
import { MessageIndex } from "../../src/streams/index/message-index.js";
import { Duplicates } from "../../src/streams/machine/duplicates.js";
import { applyStreamBatch } from "../../src/streams/machine/machine.js";
import { Messages } from "../../src/streams/machine/messages.js";
import { MachineState } from "../../src/streams/machine/state.js";
import { ByteWriter } from "../../src/support/bytes.js";
import { encodeJson } from "../../src/support/stored-json.js";

function apply(commands) {
  const config = { name: "S", storage: "file", max_age: 0n, duplicate_window: 0n };
  const messages = new Messages(new MessageIndex(1), {}, "file");
  const state = new MachineState(config, messages, new Duplicates(1), undefined);
  return applyStreamBatch(state, { timeMicroseconds: 1, markIndex: 0, mark: 0, count: 1, commands });
}

const json = (command) => new ByteWriter().byte(4).bytes(encodeJson(command)).view();
const deliverWithTag = (tag) => new ByteWriter().byte(tag).count(1).float(1).float(1).float(1).view();

test("commands that the machine knows are applied", () => {
  expect(() =>
    apply(Buffer.concat([deliverWithTag(2), json({ kind: "tick", consumers: [] })])),
  ).not.toThrow();
});

test.each([
  ["a tag", deliverWithTag(99), "unknown stream command with tag 99"],
  ["a JSON command", json({ kind: "seal" }), "unknown stream command 'seal'"],
  ["a step of a restore", json({ kind: "restoreIndex" }), "unknown stream command 'restoreIndex'"],
  ["a feature's command", Buffer.of(16, 9), "unknown feature command with tag 9"],
  ["a kind of ack", Buffer.of(3, 1, 9, 1), "unknown kind of ack with tag 9"],
  ["a batch's mode", Buffer.of(16, 0, 2, ...Buffer.from("[]"), 1, 9, 0), "unknown batch mode with tag 9"],
])("%s from a later release throws", (_, commands, message) => {
  expect(() => apply(commands)).toThrow(message);
});
