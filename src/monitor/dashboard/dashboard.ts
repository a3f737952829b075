// The dashboard's paths on the monitoring port.
import { readFile } from "node:fs/promises";
import { BUILT_DASHBOARD } from "../built-dashboard.js";
import { failure, type Reply } from "../format.js";

export const API_PREFIX = "/api/";

const FILES = new Map([
  ["/", { name: "index.html", contentType: "text/html; charset=utf-8" }],
  ["/assets/index.js", { name: "assets/index.js", contentType: "text/javascript; charset=utf-8" }],
  ["/assets/index.css", { name: "assets/index.css", contentType: "text/css; charset=utf-8" }],
  ["/assets/icon.svg", { name: "assets/icon.svg", contentType: "image/svg+xml" }],
]);

/** With Trusted Types and no policy, the browser itself refuses to make markup of any text. */
const HEADERS = {
  "Content-Security-Policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
  "Referrer-Policy": "no-referrer",
};

export function isDashboardFile(path: string): boolean {
  return FILES.has(path);
}

export async function dashboardFile(path: string): Promise<Reply> {
  const file = FILES.get(path);
  const body = file && (await readFile(new URL(file.name, BUILT_DASHBOARD), "utf8").catch(() => undefined));
  if (file === undefined || body === undefined)
    return failure(404, "error", "the dashboard has not been built; run npm run build");
  return { status: 200, body, contentType: file.contentType, headers: HEADERS };
}
