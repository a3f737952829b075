// The fuzzer's targets without the fuzzer, so that they keep up with the code, and what they found stays mended.
import { expect, test } from "vitest";
import { FILE_HEADER_BYTES, frameHeader, SALT_BYTES, scanFrames } from "../../src/storage/format.js";
import * as api from "./targets/api.js";
import * as archive from "./targets/archive.js";
import * as cluster from "./targets/cluster.js";
import * as config from "./targets/config.js";
import * as nats from "./targets/nats.js";
import * as store from "./targets/store.js";
import { sampleStore, Site } from "./sample-store.js";

test.each(Object.entries({ api, archive, cluster, config, nats, store }))(
  "%s passes its seeds",
  async (_, target) => {
    const seeds = await target.seeds();
    expect(seeds).not.toEqual([]);
    for (const seed of seeds) await target.fuzz(seed);
  },
);

/** A server on the sample store, with each frame in one kind of file changed, under a right checksum. */
async function forged(suffix: string, change: (body: Buffer) => void) {
  const files = new Map(await sampleStore());
  const site = new Site();
  for (const [path, bytes] of files) {
    const salt = Buffer.from(bytes.subarray(FILE_HEADER_BYTES, FILE_HEADER_BYTES + SALT_BYTES));
    for (const { offset, body } of path.endsWith(suffix) ? scanFrames(salt, bytes) : []) {
      change(body);
      frameHeader(salt, [body]).copy(bytes, offset);
    }
    site.machine.disk.write(path, bytes);
  }
  return site;
}

test("a store that passes its checksums and makes no sense is refused, with what to do", async () => {
  const site = await forged(".ids", (body) => body.fill(0x7f));
  await expect(site.world.run(site.start())).rejects.toMatchObject({
    code: "HOLDFAST_STORE_REFUSED",
    message: expect.stringMatching(/^Cannot open the store in \/data: .* Keep them for a report/),
  });
});
