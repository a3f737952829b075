/**
 * How two nodes learn who the other is.
 *
 * 1. Each sends a greeting, with a challenge.
 * 2. The dialler sends its hello, with proof that it knows the password. The password itself is never sent.
 * 3. The other checks the proof, and only then sends its own hello and proof.
 *
 * Whether the connection then becomes their link is settled in admission.ts.
 */
import { createHmac, timingSafeEqual } from "node:crypto";
import { z } from "zod";
import type { Address } from "../platform/network.js";
import type { Random } from "../platform/random.js";
import type { Profile } from "./mesh.js";
import { type Parley, Refusal } from "./parley.js";
import type { ClusterSettings } from "./settings.js";
import { addressSchema, profileSchema } from "./wire.js";

const CHALLENGE_BYTES = 16;
const ANY_HOSTS = new Set(["", "0.0.0.0", "::"]);

const greetingSchema = z.object({ bootId: z.string(), challenge: z.string() });
type Greeting = z.infer<typeof greetingSchema>;

const helloSchema = z.object({
  name: z.string().min(1),
  clusterName: z.string(),
  address: addressSchema,
  profile: profileSchema,
  proof: z.string(),
});

export interface Credentials {
  readonly user: string;
  readonly password: string;
}

/** This node, as it introduces itself. */
export interface Introduction {
  readonly settings: ClusterSettings;
  /** New each time a node starts. */
  readonly bootId: string;
  readonly address: Address;
  readonly profile: Profile;
}

/** A node that has proved itself, and is not linked yet. */
export interface Stranger {
  readonly name: string;
  readonly clusterName: string;
  readonly bootId: string;
  /** Where it says that it can be dialled. */
  readonly address: Address;
  readonly profile: Profile;
  /** Its part in making the connection. */
  readonly role: "dialler" | "listener";
}

/** `credentials` are what the dialler offers, and what the other end requires. */
export async function introduce(
  parley: Parley,
  self: Introduction,
  role: "dialler" | "listener",
  credentials: Credentials | undefined,
  random: Random,
): Promise<Stranger | "self"> {
  const ours: Greeting = { bootId: self.bootId, challenge: random.bytes(CHALLENGE_BYTES).toString("hex") };
  parley.send(ours);
  await parley.readPreamble();
  const theirs = await parley.read(greetingSchema);
  if (theirs.bootId === self.bootId) return "self";

  const { serverName: name, clusterName, authorization } = self.settings;
  const proof = prove(credentials, role, ours, theirs);
  const ourHello = { name, clusterName, address: self.address, profile: self.profile, proof };
  if (role === "dialler") parley.send(ourHello);
  const hello = await parley.read(helloSchema);
  const theirRole = role === "dialler" ? "listener" : "dialler";
  const expected = prove(credentials, theirRole, theirs, ours);
  if (authorization !== undefined && !matches(hello.proof, expected))
    throw new Refusal("the cluster's user or password is wrong or missing");
  if (role === "listener") parley.send(ourHello);

  const address = dialable(hello.address, parley.connection.remote);
  return {
    name: hello.name,
    clusterName: hello.clusterName,
    bootId: theirs.bootId,
    address,
    profile: hello.profile,
    role: theirRole,
  };
}

/** Covers the role and both greetings, so that it is of no use on another connection or sent back on this one. */
function prove(
  credentials: Credentials | undefined,
  role: string,
  prover: Greeting,
  verifier: Greeting,
): string {
  if (credentials === undefined) return "";
  const claim = [
    role,
    credentials.user,
    prover.bootId,
    prover.challenge,
    verifier.bootId,
    verifier.challenge,
  ];
  return createHmac("sha256", credentials.password).update(JSON.stringify(claim)).digest("hex");
}

function matches(proof: string, expected: string): boolean {
  const [given, wanted] = [Buffer.from(proof), Buffer.from(expected)];
  return wanted.length > 0 && given.length === wanted.length && timingSafeEqual(given, wanted);
}

/** A node that listens on every interface is dialled at the one that it was seen on. */
function dialable(address: Address, remote: Address): Address {
  if (!ANY_HOSTS.has(address.host)) return address;
  return { host: remote.host.replace(/^::ffff:(?=\d+\.)/, ""), port: address.port };
}
