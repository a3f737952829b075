import { readFile, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { describeReadFailure } from "../platform/disk.js";
import { decodeText } from "./language/document.js";
import { isUserSeed } from "./nkey.js";

const CREDENTIALS_BYTES_MAX = 1024 * 1024;

// Each stands on a line of its own. The banners around them differ from tool to tool, and are not needed.
const JWT = /^[ \t]*(eyJ[\w-]+\.[\w-]+\.[\w-]+)[ \t]*$/m;
const SEED = /^[ \t]*(S[A-Z2-7]{40,80})[ \t]*$/m;

/** Reads a user's creds file. Its errors name the file and the fault, and quote nothing that it holds. */
export async function readCredentialsFile(written: string): Promise<{ jwt: string; seed: string }> {
  const path = expand(written);
  const unreadable = (cause: unknown): never => {
    throw new Error(describeReadFailure(path, cause), { cause });
  };
  // Reading a pipe could hold for ever one of the threads that the journal needs.
  const stats = await stat(path).catch(unreadable);
  if (!stats.isFile() || stats.size > CREDENTIALS_BYTES_MAX)
    throw new Error(`the creds file ${path} must be a file of at most ${CREDENTIALS_BYTES_MAX} bytes`);
  const text = decodeText(await readFile(path).catch(unreadable));
  const [jwt, seed] = [JWT.exec(text)?.[1], SEED.exec(text)?.[1]];
  if (jwt === undefined) {
    const advice = seed === undefined ? "" : "; to log in with a seed alone, give it as the remote's nkey";
    throw new Error(`the creds file ${path} has no line with a JWT${advice}`);
  }
  if (seed === undefined) throw new Error(`the creds file ${path} has no line with a seed`);
  if (!isUserSeed(seed)) throw new Error(`the seed in the creds file ${path} is damaged, or is not a user's`);
  return { jwt, seed };
}

/** As in nats-server, the path may begin with `~` and name environment variables. One that is not set stays as text. */
function expand(path: string): string {
  return path
    .replace(
      /\$\{(\w+)\}|\$(\w+)/g,
      (text, braced: string | undefined, bare: string) => process.env[braced ?? bare] ?? text,
    )
    .replace(/^~(?=[/\\])/, homedir);
}
