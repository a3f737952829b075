// npm run fuzz -- TARGET [--seconds N] [--replay FILE]
import { spawnSync } from "node:child_process";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import type { Target } from "./target.js";

const BUILT = fileURLToPath(new URL(".", import.meta.url));
const HOME = join(BUILT, "../../..");
const INPUT_BYTES_MAX = 4096;
/** Past either of these, an input counts as a finding. */
const INPUT_MS_MAX = 20_000;
const MEMORY_MIB_MAX = 2048;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seconds: { type: "string", default: "60" }, replay: { type: "string" } },
});
const names = readdirSync(join(BUILT, "targets")).map((file) => basename(file, ".js"));
const [name = ""] = positionals;
if (!names.includes(name) || !/^[1-9]\d*$/.test(values.seconds)) {
  console.error(`Usage: npm run fuzz -- ${names.join("|")} [--seconds N] [--replay FILE]`);
  process.exit(2);
}

const target = (await import(`./targets/${name}.js`)) as Target;
const work = join(HOME, "work", name);
const [corpus, dictionary] = [join(work, "corpus"), join(work, "dictionary")];
mkdirSync(corpus, { recursive: true });
for (const [at, seed] of (await target.seeds()).entries()) writeFileSync(join(corpus, `seed-${at}`), seed);
writeFileSync(dictionary, target.WORDS.map(dictionaryLine).join(""));

const { status, error } = spawnSync(
  join(HOME, "node_modules/.bin/jazzer"),
  [
    join(BUILT, "targets", `${name}.js`),
    values.replay === undefined ? corpus : resolve(values.replay),
    ...target.GUIDES.map((part) => `--includes=dist/src/${part}`),
    "--disableBugDetectors=.*",
    `--timeout=${INPUT_MS_MAX}`,
    "--",
    `-max_total_time=${values.seconds}`,
    `-max_len=${INPUT_BYTES_MAX}`,
    // Or inputs would stay as short as the seeds for most of a short run.
    "-len_control=0",
    `-rss_limit_mb=${MEMORY_MIB_MAX}`,
    `-artifact_prefix=${work}/`,
    "-print_final_stats=1",
    ...(target.WORDS.length > 0 ? [`-dict=${dictionary}`] : []),
  ],
  { stdio: "inherit" },
);
if (error) console.error(`Jazzer.js did not start. Install it with: npm ci --prefix test/fuzz`);
process.exit(status ?? 1);

function dictionaryLine(word: string): string {
  return `"${Buffer.from(word).toString("hex").replace(/../g, "\\x$&")}"\n`;
}
