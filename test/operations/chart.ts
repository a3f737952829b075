import { parseAllDocuments } from "yaml";
import { repositoryPath, runProgram } from "./programs.js";

export const CHART = repositoryPath("deploy/helm/holdfast");

/** `settings` are as for `--set`. */
export function helmTemplate(settings: string[], release = "bus") {
  const flags = ["image.repository=holdfast", ...settings].flatMap((setting) => ["--set", setting]);
  return runProgram("helm", ["template", release, CHART, "--namespace", "shop", ...flags]);
}

export type Rendered = ReturnType<typeof render>;

export function render(settings: string[] = [], release?: string) {
  const { code, output } = helmTemplate(settings, release);
  if (code !== 0) throw new Error(output);
  const all = parseAllDocuments(output).map((document) => document.toJS());
  const find = (kind: string, name?: string) =>
    all.find((manifest) => manifest.kind === kind && (name === undefined || manifest.metadata.name === name));
  return { all, find };
}
