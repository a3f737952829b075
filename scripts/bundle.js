// The server is shipped bundled, because Node.js spends longer finding and linking hundreds of modules than
// running them. What the source imports lazily stays a part of its own.
import { chmod } from "node:fs/promises";
import { isAbsolute } from "node:path";
import { build } from "rolldown";

await build({
  input: { index: "src/index.ts", "cli/main": "src/cli/main.ts" },
  platform: "node",
  // Every package stays a dependency, which users can audit and update.
  external: (id) => !id.startsWith(".") && !isAbsolute(id),
  transform: { target: "node20.19" },
  output: { dir: "dist", cleanDir: true, chunkFileNames: "parts/[name].js" },
});
// npm makes it executable only when it first links it.
await chmod("dist/cli/main.js", 0o755);
