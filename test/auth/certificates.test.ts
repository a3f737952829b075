import { expect, test } from "vitest";
import { device } from "../mqtt/harness.js";
import { testAuthority } from "../support/certificates.js";
import { testClient } from "../support/server.js";
import { guardedServer, listen, users } from "./harness.js";

const authority = await testAuthority();
const own = await authority.issue({ name: "server" });
const ann = await authority.issue({ name: "x", hosts: [], emails: ["ann@example.com"] });
const bob = await authority.issue({ name: "bob", unit: "sales" });
const stranger = await authority.issue({ name: "bob", unit: "other" });

test("with verify_and_map the certificate is the user, with that user's permissions", async () => {
  const tls = `tls { ${own.config}, verify_and_map: true }`;
  const server = await guardedServer(`${tls}\njetstream: on\nmqtt { listen: "127.0.0.1:-1", ${tls} }
    ${users("{ user: ann@example.com }", '{ user: "OU=sales, CN=bob", permissions: { subscribe: open } }')}`);
  expect(await listen(await testClient(server, { tls: ann.files }), "closed")).toEqual([]);
  const asBob = await testClient(server, { tls: bob.files, user: "ann@example.com" });
  expect(await listen(asBob, "closed")).toEqual(['Permissions Violation for Subscription to "closed"']);
  await expect(testClient(server, { tls: stranger.files, user: "ann@example.com" })).rejects.toThrow(
    /Authorization Violation/,
  );

  const { client } = await device(server, 5, { protocol: "mqtts", ...bob.pem });
  await client.subscribeAsync("open");
  await expect(client.subscribeAsync("closed")).rejects.toThrow(/Not authorized/);
  await expect(device(server, 5, { protocol: "mqtts", ...stranger.pem })).rejects.toThrow(/refused/);
});
