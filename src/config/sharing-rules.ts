// Whether the accounts' imports fit the exports, and one another.
import { isSubjectSubset, subjectsOverlap } from "../subject/syntax.js";
import {
  type AccountOptions,
  type ExportOptions,
  type ImportOptions,
  importTransformOf,
} from "./account-options.js";

/** How many imports one message may pass through. */
export const IMPORT_CHAIN_MAX = 32;

/** An import, as the way that its messages go. */
interface Flow {
  readonly label: string;
  readonly kind: string;
  readonly from: string;
  readonly to: string;
  readonly takes: string;
  readonly gives: string;
}

/** The export that lets the account have this import: of several, the one with that very subject, or the first. */
export function exportFor(
  accounts: readonly AccountOptions[],
  importer: string,
  wanted: ImportOptions,
): ExportOptions | undefined {
  const offered = accounts.find(({ name }) => name === wanted.account)?.exports ?? [];
  const covering = offered.filter(
    ({ kind, subject }) => kind === wanted.kind && isSubjectSubset(wanted.subject, subject),
  );
  // A subject that is exported to a few stays theirs, even under a wider export to everyone.
  const exact = covering.filter(({ subject }) => subject === wanted.subject);
  return (exact.length > 0 ? exact : covering).find(
    ({ accounts: allowed, accountTokenPosition: position }) =>
      (allowed.length === 0 || allowed.includes(importer)) &&
      (position === 0 || wanted.subject.split(".")[position - 1] === importer),
  );
}

export function sharingProblems(accounts: readonly AccountOptions[]): string[] {
  const names = new Set(accounts.map(({ name }) => name));
  const problems: string[] = [];
  const flows = new Map<string, Flow>();
  for (const { name, exports = [], imports = [] } of accounts) {
    for (const unknown of exports.flatMap((each) => each.accounts).filter((each) => !names.has(each))) {
      problems.push(`the account ${name} exports to ${unknown}, which is not defined`);
    }
    for (const wanted of imports) {
      const flow = flowOf(name, wanted);
      const key = [flow.label, flow.takes, flow.gives].join(" ");
      if (!names.has(wanted.account)) problems.push(`${flow.label} names an account that is not defined`);
      else if (!exportFor(accounts, name, wanted)) {
        problems.push(`${flow.label} is not authorized by any export of ${wanted.account}`);
      } else if (flows.has(key)) problems.push(`${flow.label} is a duplicate`);
      flows.set(key, flow);
    }
  }
  return [...problems, ...chainProblems([...flows.values()])];
}

function flowOf(importer: string, wanted: ImportOptions): Flow {
  const { kind, account, subject } = wanted;
  const { source: takes, destinationFilter: gives } = importTransformOf(wanted);
  const [from, to] = kind === "stream" ? [account, importer] : [importer, account];
  const label = `the ${kind} import of ${JSON.stringify(subject)} from ${account} into ${importer}`;
  return { label, kind, from, to, takes, gives };
}

/** One at most, since a cycle would otherwise be told of once for each import in it. */
function chainProblems(flows: readonly Flow[]): string[] {
  const lengths = new Map<Flow, number>();
  const path: Flow[] = [];
  let problem: string | undefined;
  const lengthFrom = (flow: Flow): number => {
    if (path.includes(flow)) problem ??= `${flow.label} forms a cycle`;
    if (problem !== undefined || path.length > IMPORT_CHAIN_MAX) return Infinity;
    let length = lengths.get(flow);
    if (length !== undefined) return length;
    path.push(flow);
    length = 1 + Math.max(0, ...flows.filter((next) => feeds(flow, next)).map(lengthFrom));
    lengths.set(path.pop() ?? flow, length);
    return length;
  };
  const tooLong = flows.find((flow) => lengthFrom(flow) > IMPORT_CHAIN_MAX);
  if (tooLong === undefined) return [];
  return [problem ?? `${tooLong.label} begins a chain of more than ${IMPORT_CHAIN_MAX} imports`];
}

function feeds(flow: Flow, next: Flow): boolean {
  return flow.to === next.from && flow.kind === next.kind && subjectsOverlap(flow.gives, next.takes);
}
