// How a link begins. The end that was dialled greets with an INFO, the other logs in with a CONNECT, and a second INFO
// admits it. Both decline compression, which is the one thing that would change the framing.
import { z } from "zod";
import { parseJson } from "../../support/json.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";

/** nats-server looks for these words in an error, and then waits longer before it dials again. */
export const LinkErrorText = {
  loop: "Loop detected for leafnode",
  sameCluster: "remote leafnode has same cluster name",
  versionTooOld: "connection rejected since minimum version required is",
  duplicate: "Duplicate Remote LeafNode Connection",
  sameDomain: "JetStream domain is in use by another leaf",
  wrongPort: "attempted to connect to leaf node port",
} as const;

const NAME_LENGTH_MAX = 1024;
/** Of a hub's nodes. Any more are left out. */
export const HUB_URLS_MAX = 256;

const flag = z.boolean().nullish();
const name = z.string().max(NAME_LENGTH_MAX).nullish();
const secret = z.string().nullish();
const texts = z.array(z.string()).nullish();
const rules = z
  .object({ allow: texts, deny: texts })
  .transform(({ allow, deny }) => ({ allow: allow ?? undefined, deny: deny ?? undefined }))
  .nullish();

const infoSchema = z.object({
  server_id: name,
  server_name: name,
  version: name,
  holdfast_version: name,
  cluster: name,
  domain: name,
  jetstream: flag,
  nonce: name,
  max_payload: z.number().nullish(),
  info_on_connect: flag,
  connect_info: flag,
  leafnode_urls: texts,
  ws_connect_urls: texts,
  /** What the link's user may subscribe to. */
  import: rules,
  /** What the link's user may publish. */
  export: rules,
});
export type HubInfo = z.infer<typeof infoSchema>;

const connectSchema = z.object({
  server_id: name,
  name,
  version: name,
  holdfast_version: name,
  cluster: name,
  domain: name,
  jetstream: flag,
  remote_account: name,
  is_hub: flag,
  isolate: flag,
  deny_pub: texts,
  /** Only a client says this. */
  lang: secret,
  user: secret,
  pass: secret,
  auth_token: secret,
  nkey: secret,
  sig: secret,
});
export type LeafConnect = z.infer<typeof connectSchema>;

export function readHubInfo(json: string): HubInfo {
  return readArgument("INFO", infoSchema, json);
}

export function readLeafConnect(json: string): LeafConnect {
  return readArgument("CONNECT", connectSchema, json);
}

function readArgument<Value>(verb: string, schema: z.ZodType<Value>, json: string): Value {
  let value: unknown;
  try {
    value = parseJson(json);
  } catch {
    // The parser's own message quotes its input, which may hold a password.
    throw new ProtocolError(ErrorText.parser, `the argument of ${verb} is not JSON`);
  }
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const field = parsed.error.issues[0]?.path.join(".") || "its argument";
  throw new ProtocolError(ErrorText.parser, `in ${verb}, ${field} has the wrong type or is too long`);
}
