// An intermediate authority in `ca_file`, without its root.
import { expect, test } from "vitest";
import { testAuthority } from "../support/certificates.js";
import { runExecutable, until } from "../support/server.js";
import { configuredServer, handshake, HOST } from "./harness.js";

const root = await testAuthority("Root");
const team = await testAuthority("Team", root.signer);
const sibling = await testAuthority("Sibling", root.signer);
const lapsed = await testAuthority("Lapsed", root.signer, true);
const member = await team.issue({ name: "member" });
const cousin = await sibling.issue({ name: "cousin" });
const uncle = await root.issue({ name: "uncle" });

/** Whether a server that verifies its clients keeps this one. */
async function admits(server: { log: string[] }, port: number, pem: object, servername?: string) {
  const refusals = () => server.log.filter((line) => line.includes("is not trusted")).length;
  const before = refusals();
  const client = await handshake(port, { ...pem, servername, rejectUnauthorized: false });
  // An MQTT CONNECT, which each port answers or hangs up on once the handshake is through.
  client.socket.write(Buffer.from("100c00044d5154540402003c0000", "hex"));
  client.socket.write("\r\n\r\n");
  await until(() => client.text !== "" || client.socket.destroyed);
  return refusals() === before;
}

test.each([undefined, "localhost"])(
  "every port trusts what it signs and no more, asked for by the name %s",
  async (name) => {
    const tls = (more = "") => `tls { ${member.config}, verify: true, ${more} }`;
    const server = await configuredServer(`${tls("handshake_first: true")}\njetstream: on
    mqtt { listen: "${HOST}:-1", ${tls()} }\nwebsocket { listen: "${HOST}:-1", ${tls()} }`);
    const { address, mqttAddress, websocketAddress } = server.server;
    const chained = ({ pem }: typeof member, ...more: string[]) => ({
      ...pem,
      cert: [pem.cert, ...more].join("\n"),
    });
    for (const { port } of [address, mqttAddress!, websocketAddress!]) {
      const peers = [
        member.pem,
        chained(member, team.ca, root.ca),
        chained(cousin, sibling.ca, root.ca),
        chained(uncle, team.ca, root.ca),
      ];
      const admitted = [];
      for (const pem of peers) admitted.push(await admits(server, port, pem, name));
      expect(admitted).toEqual([true, true, false, false]);
    }
  },
);

test("one that has expired is trusted for nothing", async () => {
  const tls = `tls { ${member.config}, ca_file: '${lapsed.caFile}', verify: true, handshake_first: true }`;
  const server = await configuredServer(tls);
  expect(await admits(server, server.port, (await lapsed.issue({ name: "late" })).pem)).toBe(false);
  await server.logged("CERT_HAS_EXPIRED");
});

test("nodes link under it, and refuse a node of the root's other child", async () => {
  const block = (tls: string, port?: number) =>
    `cluster { name: c, listen: "${HOST}:-1", ${port ? `routes: ["nats://${HOST}:${port}"],` : ""} tls { ${tls} } }`;
  const seed = await configuredServer(block(member.config));
  const { port } = seed.server.cluster!.address;
  await configuredServer(block(member.config, port));
  await until(() => seed.server.cluster?.peers === 1);
  await configuredServer(block(`${cousin.config}, ca_file: '${team.caFile}'`, port));
  await seed.logged("is not trusted");
  expect(seed.server.cluster?.peers).toBe(1);
});

test("a client command takes it as --tlsca", async () => {
  const { url } = await configuredServer(`jetstream: on\ntls { ${member.config} }`);
  const status = (caFile: string) => runExecutable(["status", "-s", url, "--tlsca", caFile]);
  const [trusting, other] = await Promise.all([status(team.caFile), status(sibling.caFile)]);
  expect(trusting).toMatchObject({ code: 0, stderr: "" });
  expect(other.stderr).toContain("cannot connect");
});
