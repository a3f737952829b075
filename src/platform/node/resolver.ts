// Looks up host names without `dns.lookup`. That runs on the thread pool, where it takes threads that the journal
// needs, cannot be cancelled, and is waited for when the process exits.
import { execFile } from "node:child_process";
import { Resolver } from "node:dns/promises";
import { readFile } from "node:fs/promises";
import { isIP } from "node:net";
import { hostname } from "node:os";
import { promisify } from "node:util";
import { Limiter } from "../../support/limiter.js";

/** The C library's defaults, for what resolv.conf does not set. */
const DEFAULT_OPTIONS = { ndots: 1, timeout: 5, attempts: 2 };
const SYSTEM_TIMEOUT_MS = 30_000;
/** How long the system's answer stands, since asking it costs a process and a missing node is looked up often. */
const SYSTEM_ANSWER_MS = 10_000;
/** Takes the name from its environment, where it cannot be read as an option. */
const SYSTEM_SCRIPT = `require("dns").lookup(process.env.HOLDFAST_HOST, { all: true }, (_, found = []) =>
  console.log(found.map(({ address }) => address).join(" ")))`;

const systemAnswers = new Map<string, { readonly addresses: string[]; readonly atMs: number }>();
const systemLookUps = new Limiter(4);

/** Tries the hosts file, DNS with the search domains, and then any other source that the system has. */
export async function resolveHost(host: string, signal?: AbortSignal): Promise<string[]> {
  if (isIP(host) !== 0) return [host];
  const listed = await inHostsFile(host);
  if (listed.length > 0) return listed;
  try {
    return await inDns(host, signal);
  } catch (error) {
    const addresses = (await hasOtherSources()) ? await askSystem(host, signal) : [];
    if (addresses.length === 0) throw error;
    return addresses;
  }
}

/** The words of each line. A file that is not there has none. */
async function linesOf(path: string): Promise<string[][]> {
  const text = await readFile(path, "utf8").catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ENOENT" || error.code === "EACCES") return "";
    throw error;
  });
  return text.split("\n").map((line) =>
    line
      .replace(/[#;].*/, "")
      .trim()
      .split(/\s+/),
  );
}

async function inHostsFile(host: string): Promise<string[]> {
  const wanted = host.toLowerCase().replace(/\.$/, "");
  const addresses = new Set<string>();
  for (const [address = "", ...names] of await linesOf("/etc/hosts")) {
    if (isIP(address) !== 0 && names.some((name) => name.toLowerCase() === wanted)) addresses.add(address);
  }
  return addresses.size === 0 && wanted === "localhost" ? ["127.0.0.1", "::1"] : [...addresses];
}

async function readResolvConf(): Promise<typeof DEFAULT_OPTIONS & { readonly search: readonly string[] }> {
  const { LOCALDOMAIN, RES_OPTIONS = "" } = process.env;
  const lines = await linesOf("/etc/resolv.conf");
  const options = { ...DEFAULT_OPTIONS };
  const optionsText = [...lines.filter(([key]) => key === "options").flat(), RES_OPTIONS].join(" ");
  for (const [, name, value] of optionsText.matchAll(/\b(ndots|timeout|attempts):(\d{1,2})\b/g))
    options[name as keyof typeof options] = Number(value);
  const listed = lines
    .filter(([key]) => key === "search" || key === "domain")
    .at(-1)
    ?.slice(1);
  const search = LOCALDOMAIN?.split(/\s+/) ?? listed ?? [hostname().split(".").slice(1).join(".")];
  return { ...options, search: search.filter((domain) => domain !== "" && domain !== ".") };
}

async function inDns(host: string, signal: AbortSignal | undefined): Promise<string[]> {
  const { search, ndots, timeout, attempts } = await readResolvConf();
  const qualified = host.endsWith(".") ? [] : search.map((domain) => `${host}.${domain}`);
  const names = host.split(".").length > ndots ? [host, ...qualified] : [...qualified, host];
  const resolver = new Resolver({ timeout: Math.max(timeout, 1) * 1000, tries: Math.max(attempts, 1) });
  const cancel = (): void => resolver.cancel();
  signal?.addEventListener("abort", cancel);
  try {
    let code = "ENOTFOUND";
    for (const name of names) {
      signal?.throwIfAborted();
      const answers = await Promise.allSettled([resolver.resolve4(name), resolver.resolve6(name)]);
      const addresses = answers.flatMap((answer) => (answer.status === "fulfilled" ? answer.value : []));
      if (addresses.length > 0) return addresses;
      const [first] = answers;
      if (first.status === "rejected") code = (first.reason as NodeJS.ErrnoException).code ?? code;
      // The name may exist in this domain, and the next domain's would be another host.
      if (code === "ETIMEOUT") break;
    }
    throw Object.assign(new Error(`the look-up of ${host} failed with ${code}`), { code });
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

/** Such as multicast DNS, or the resolvers that a VPN adds on macOS. */
async function hasOtherSources(): Promise<boolean> {
  if (process.platform !== "linux") return true;
  const [, ...sources] = (await linesOf("/etc/nsswitch.conf")).find(([key]) => key === "hosts:") ?? [];
  return sources.some((source) => source !== "files" && source !== "dns" && !source.includes("="));
}

/** In a process of its own, which can be ended. Gives none if that fails. */
function askSystem(host: string, signal: AbortSignal | undefined): Promise<string[]> {
  const ask = async (): Promise<string[]> => {
    for (const [name, { atMs }] of systemAnswers)
      if (performance.now() - atMs > SYSTEM_ANSWER_MS) systemAnswers.delete(name);
    const known = systemAnswers.get(host);
    if (known) return known.addresses;
    signal?.throwIfAborted();
    const env = { ...process.env, NODE_OPTIONS: "", ELECTRON_RUN_AS_NODE: "1", HOLDFAST_HOST: host };
    const options = { env, signal, timeout: SYSTEM_TIMEOUT_MS, killSignal: "SIGKILL" } as const;
    const { stdout } = await promisify(execFile)(process.execPath, ["-e", SYSTEM_SCRIPT], options);
    const addresses = stdout.split(/\s+/).filter((word) => isIP(word) !== 0);
    systemAnswers.set(host, { addresses, atMs: performance.now() });
    return addresses;
  };
  return systemLookUps.run(ask).catch(() => []);
}
