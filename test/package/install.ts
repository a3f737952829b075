import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { promisify } from "node:util";

export const CHECKOUT = fileURLToPath(new URL("../..", import.meta.url));

/** Without what `npm run` adds, which would let a program find the checkout's own packages. */
export const USER_ENVIRONMENT = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^(?:npm_(?!config_)|GIT_|NODE_PATH)/.test(name)),
  ),
  PATH: process.env.PATH?.split(":")
    .filter((folder) => !folder.includes("node_modules"))
    .join(":"),
};

/** Gives what the program printed, and rejects with all of its output if it fails. */
export async function run(cwd: string, program: string, ...args: string[]) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env: USER_ENVIRONMENT }).catch(
    (error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    },
  );
  return stdout;
}

/** A repository of the checkout as it stands: with what is not yet committed, and without anything built. */
async function snapshot(folder: string) {
  const listed = await run(CHECKOUT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard");
  for (const path of listed.split("\0"))
    if (path !== "" && existsSync(join(CHECKOUT, path))) cpSync(join(CHECKOUT, path), join(folder, path));
  await run(folder, "git", "init");
  await run(folder, "git", "add", ".");
  const settings = ["user.name=test", "user.email=test@example.com", "commit.gpgsign=false"];
  await run(
    folder,
    "git",
    ...settings.flatMap((setting) => ["-c", setting]),
    "commit",
    "--quiet",
    "-m",
    "Snapshot",
  );
}

async function pack(repository: string) {
  symlinkSync(join(CHECKOUT, "node_modules"), join(repository, "node_modules"));
  return join(repository, (await run(repository, "npm", "pack")).trim().split("\n").at(-1)!);
}

async function installInto(project: string, source: string) {
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), "{}");
  await run(project, "npm", "install", "--prefer-offline", "--no-audit", "--no-fund", source);
}

/** Makes the projects `tarball` and `git` in `folder`, each with the package installed in that way. Gives the tarball. */
export async function installBothWays(folder: string) {
  const repository = join(folder, "repository");
  await snapshot(repository);
  const packed = pack(repository);
  await Promise.all([
    packed.then((tarball) => installInto(join(folder, "tarball"), tarball)),
    installInto(join(folder, "git"), `git+${pathToFileURL(repository).href}`),
  ]);
  return packed;
}
