import { createMessage } from "../model/message.js";
import type { Publish } from "../model/operations.js";
import type { StreamModel } from "../model/stream-model.js";
import type { SeededRandom } from "../platform/index.js";
import { drawSubject } from "./settings.js";

const PAYLOAD_BYTES_MAX = 9000;
/** Few enough that ids repeat, both within the duplicate window and after it. */
const DISTINCT_IDS = 40;

/** A burst of publishes. `plain` ones have no header whose effect depends on which messages remain. */
export function drawPublishes(
  random: SeededRandom,
  name: string,
  stream: StreamModel,
  { countMax, plain }: { readonly countMax: number; readonly plain: boolean },
): Publish[] {
  // Expectations are drawn against the stream as the earlier publishes will leave it, so that most hold.
  const future = stream.clone();
  return Array.from({ length: Math.round(random.spread(1, countMax)) }, () => {
    const subject = drawSubject(random, name);
    const headers = new Map<string, string>();
    if (random.chance(0.25)) headers.set("Nats-Msg-Id", `id-${random.integer(1, DISTINCT_IDS)}`);
    if (random.chance(0.1)) headers.set("Note", "n".repeat(random.integer(1, 40)));
    if (!plain && random.chance(0.2)) headers.set(...drawCondition(random, subject, future));
    const message = createMessage(subject, headers, drawPayload(random));
    future.publish(message);
    return { kind: "publish", message };
  });
}

export function drawPayload(random: SeededRandom): Buffer {
  if (random.chance(0.03)) return Buffer.alloc(0);
  const length = Math.round(random.spread(4, random.chance(0.15) ? PAYLOAD_BYTES_MAX : 300));
  // Zeros look like a sector that was never written.
  return random.chance(0.05) ? Buffer.alloc(length) : Buffer.alloc(length, random.bytes(7));
}

function drawCondition(random: SeededRandom, subject: string, stream: StreamModel): [string, string] {
  const error = random.chance(0.25) ? 1 : 0;
  const lastOfSubject = stream.matching(subject).at(-1)?.sequence ?? 0;
  return random.weighted<[string, string]>([
    [4, ["Nats-Expected-Last-Sequence", String(stream.lastSequence + error)]],
    [4, ["Nats-Expected-Last-Subject-Sequence", String(lastOfSubject + error)]],
    [2, ["Nats-Expected-Last-Msg-Id", error === 0 && stream.lastId !== "" ? stream.lastId : "id-0"]],
    [2, ["Nats-Rollup", "sub"]],
    [0.4, ["Nats-Rollup", "all"]],
  ]);
}
