import { expect } from "vitest";
import { damageOneFile } from "../../sim/damage.js";
import { inBatch } from "../../sim/client/visitor.js";
import { scenario, SECOND } from "./harness.js";

const STREAMS = {
  increments: [{ allow_msg_counter: true }, { "Nats-Incr": "1" }],
  markers: [{ subject_delete_marker_ttl: 9999 * SECOND, max_msgs_per_subject: 1 }, { "Nats-TTL": "1" }],
  firings: [
    { allow_msg_schedules: true },
    { "Nats-Schedule": "@at 2001-01-01T00:00:00Z", "Nats-Schedule-Target": "S.out" },
  ],
};

for (const [name, [config, fields]] of Object.entries(STREAMS)) {
  scenario(
    `damage gives no sequence to another message, among batches and ${name}`,
    { ...config, allow_atomic: true },
    async (t) => {
      const history = new Map();
      let lastSequence = 0;
      for (let round = 0; round < 8; round++) {
        for (const id of [`${round}a`, `${round}b`, `${round}c`]) {
          await t.publish(`S.${id}.1`, { ...fields, ...inBatch(id, 1) });
          const { seq } = await t.publish(`S.${id}.2`, { ...fields, ...inBatch(id, 2, "1") });
          expect(seq - 1).toBeGreaterThan(lastSequence);
          await t.world.sleep(1500);
        }
        for (const message of await t.messages()) history.set(message.sequence, message);
        lastSequence = Math.max(...history.keys());
        t.host.kill();
        damageOneFile(t.host, t.world.random);
        await t.restart("powerCut");
        await t.world.sleep(100);
        for (const message of await t.messages())
          if (message.sequence <= lastSequence && history.has(message.sequence))
            expect(message).toEqual(history.get(message.sequence));
      }
    },
  );
}
