import type { MappingOptions } from "../config/account-options.js";
import type { Random } from "../platform/random.js";
import { SubjectTransform } from "../subject/transform.js";
import { SubjectTrie } from "../subject/trie.js";

const API_PREFIX = "$JS.API.";
/** Below a domain's prefix, these stand for themselves and not for a part of the API. */
const BUCKET_PREFIXES = ["$KV.", "$OBJ."];

interface Mapping {
  readonly order: number;
  /** A roll from 0 to 100 picks the first whose bound is above it. */
  readonly choices: readonly { readonly bound: number; readonly transform: SubjectTransform }[];
  /** Whether what no choice takes is dropped, rather than left as it is. */
  readonly isLossy: boolean;
}

/** What the subjects that one account's clients publish to become before they are routed. */
export class Mappings {
  /** Of the written mappings. */
  readonly sources: readonly string[];
  readonly #bySource = new SubjectTrie<Mapping>();
  readonly #byDestination = new SubjectTrie<string>();
  readonly #domainPrefix: string | undefined;
  readonly #random: Random;

  constructor(
    mappings: readonly MappingOptions[],
    server: { readonly clusterName: string; readonly domain: string | undefined; readonly random: Random },
  ) {
    this.sources = mappings.map(({ source }) => source);
    this.#random = server.random;
    this.#domainPrefix = server.domain === undefined ? undefined : `$JS.${server.domain}.API.`;
    for (const [order, options] of mappings.entries()) {
      const mapping = compile(order, options, server.clusterName);
      this.#bySource.insert(options.source, mapping);
      for (const filter of new Set(mapping.choices.map(({ transform }) => transform.destinationFilter)))
        this.#byDestination.insert(filter, options.source);
    }
  }

  /** Undefined if the message is to be dropped. */
  apply(subject: string): string | undefined {
    const mapped = this.#bySource.size === 0 ? subject : this.rename(subject);
    return mapped && this.withoutDomain(mapped);
  }

  /** By the written mappings alone. Of several that match, the first is used. */
  rename(subject: string): string | undefined {
    const first = this.#first(subject);
    if (!first) return subject;
    const roll = this.#random.fraction() * 100;
    const choice = first.choices.find(({ bound }) => roll < bound);
    if (choice) return choice.transform.apply(subject, this.#random);
    return first.isLossy ? undefined : subject;
  }

  /** Every subject that `apply` may give for this one. */
  outcomes(subject: string): string[] {
    const choices = this.#first(subject)?.choices ?? [];
    const outcomes = choices.map(({ transform }) => transform.apply(subject));
    if ((choices.at(-1)?.bound ?? 0) < 100) outcomes.push(subject);
    return outcomes.map((outcome) => this.withoutDomain(outcome));
  }

  /** Filters that take every subject which may be mapped into this filter. */
  sourcesOf(filter: string): string[] {
    const sources = this.#byDestination.size === 0 ? [] : [...this.#byDestination.overlapping(filter)];
    if (this.#domainPrefix !== undefined && filter.startsWith(API_PREFIX))
      sources.push(this.#domainPrefix + filter.slice(API_PREFIX.length));
    return sources;
  }

  /** What a subject under `$JS.<domain>.API` stands for. Any other stays as it is. */
  withoutDomain(subject: string): string {
    const prefix = this.#domainPrefix;
    if (prefix === undefined || !subject.startsWith(prefix)) return subject;
    const rest = subject.slice(prefix.length);
    return BUCKET_PREFIXES.some((bucket) => rest.startsWith(bucket)) ? rest : API_PREFIX + rest;
  }

  #first(subject: string): Mapping | undefined {
    let first: Mapping | undefined;
    for (const mapping of this.#bySource.match(subject)) {
      if (!first || mapping.order < first.order) first = mapping;
    }
    return first;
  }
}

function compile(order: number, { source, destinations }: MappingOptions, clusterName: string): Mapping {
  const scope = destinations.some(({ cluster }) => cluster === clusterName) ? clusterName : "";
  const inScope = destinations.filter(({ cluster }) => cluster === scope);
  let bound = 0;
  const choices = inScope.map(({ subject, percent }) => ({
    bound: (bound += percent),
    transform: new SubjectTransform(source, subject),
  }));
  return { order, choices, isLossy: inScope.some(({ subject }) => subject === source) };
}
