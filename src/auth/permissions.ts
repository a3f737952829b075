import type { PermissionOptions, ResponseRules, SubjectRules } from "../config/access.js";
import { isSubjectSubset, subjectMatches, subjectsOverlap } from "../subject/syntax.js";
import { SubjectTrie } from "../subject/trie.js";

interface Rule {
  readonly filter: string;
  /** A filter over queue names, or empty when the rule names none. */
  readonly queue: string;
}

class RuleSet {
  readonly all: readonly Rule[];
  readonly #trie = new SubjectTrie<Rule>();

  constructor(texts: readonly string[]) {
    this.all = texts.map((text) => {
      const [filter = "", queue = ""] = text.split(" ");
      return { filter, queue };
    });
    for (const rule of this.all) this.#trie.insert(rule.filter, rule);
  }

  matching(subject: string): readonly Rule[] {
    return this.#trie.match(subject);
  }

  /** Read as text, `a.>` matches `a.*`, which is narrower. So a match is only a candidate. */
  covering(filter: string): Rule[] {
    return this.matching(filter).filter((rule) => isSubjectSubset(filter, rule.filter));
  }
}

/** What one user may do. It never changes, and all of the user's connections share it. */
export class Permissions {
  static readonly ALL = new Permissions({});

  /** What it was made from, which a hub tells a leaf. */
  readonly options: PermissionOptions;
  /** False when no subject is closed, so that a caller can skip every check. */
  readonly restrictsPublishing: boolean;
  readonly restrictsSubscribing: boolean;
  readonly responses: ResponseRules | undefined;
  readonly #publishAllowed: RuleSet | undefined;
  readonly #publishDenied: RuleSet;
  readonly #subscribeAllowed: RuleSet | undefined;
  readonly #subscribeDenied: RuleSet;

  constructor(options: PermissionOptions) {
    const { publish = {}, subscribe = {}, responses } = (this.options = options);
    // Whoever is given leave to respond may publish nothing else, unless that is allowed by name.
    const publishAllow = publish.allow ?? (responses && []);
    this.responses = responses;
    this.#publishAllowed = publishAllow && new RuleSet(publishAllow);
    this.#publishDenied = new RuleSet(publish.deny ?? []);
    this.#subscribeAllowed = subscribe.allow && new RuleSet(subscribe.allow);
    this.#subscribeDenied = new RuleSet(subscribe.deny ?? []);
    this.restrictsPublishing = restricts({ allow: publishAllow, deny: publish.deny });
    this.restrictsSubscribing = restricts(subscribe);
  }

  /** Wildcards in the subject are text, as they are to the router. */
  mayPublish(subject: string): boolean {
    if (!this.restrictsPublishing) return true;
    if (this.#publishAllowed?.matching(subject).length === 0) return false;
    return this.#publishDenied.matching(subject).length === 0;
  }

  /** A valid filter must lie within one that is allowed. It may span denied subjects, which are then withheld. */
  maySubscribe(filter: string, queue = ""): boolean {
    if (!this.restrictsSubscribing) return true;
    if (this.#subscribeAllowed && !allows(this.#subscribeAllowed.covering(filter), queue)) return false;
    return !this.#subscribeDenied.covering(filter).some((rule) => denies(rule, queue));
  }

  /** Whether a subscription that was accepted has to ask `mayReceive` of each message. */
  withholdsFrom(filter: string, queue = ""): boolean {
    return this.#subscribeDenied.all.some(
      (rule) => denies(rule, queue) && subjectsOverlap(rule.filter, filter),
    );
  }

  /** Whether a message with this subject may be shown to the user. */
  mayReceive(subject: string, queue = ""): boolean {
    if (!this.restrictsSubscribing) return true;
    if (this.#subscribeAllowed?.matching(subject).length === 0) return false;
    return !this.isWithheld(subject, queue);
  }

  /** Whether a denial names this subject. */
  isWithheld(subject: string, queue = ""): boolean {
    return this.#subscribeDenied.matching(subject).some((rule) => denies(rule, queue));
  }
}

/** What two sets of permissions both allow. */
export class CommonPermissions extends Permissions {
  /** Those of the first, since rules cannot always spell what two sets have in common. */
  override readonly options: PermissionOptions;
  override readonly restrictsPublishing: boolean;
  override readonly restrictsSubscribing: boolean;
  readonly #both: readonly Permissions[];

  constructor(first: Permissions, second: Permissions) {
    const mayRespond = ({ responses, restrictsPublishing }: Permissions): boolean =>
      responses !== undefined || !restrictsPublishing;
    super({
      responses: mayRespond(first) && mayRespond(second) ? (second.responses ?? first.responses) : undefined,
    });
    this.options = first.options;
    this.#both = [first, second];
    this.restrictsPublishing = first.restrictsPublishing || second.restrictsPublishing;
    this.restrictsSubscribing = first.restrictsSubscribing || second.restrictsSubscribing;
  }

  override mayPublish(subject: string): boolean {
    return this.#both.every((each) => each.mayPublish(subject));
  }

  override maySubscribe(filter: string, queue?: string): boolean {
    return this.#both.every((each) => each.maySubscribe(filter, queue));
  }

  override withholdsFrom(filter: string, queue?: string): boolean {
    return this.#both.some((each) => each.withholdsFrom(filter, queue));
  }

  override mayReceive(subject: string, queue?: string): boolean {
    return this.#both.every((each) => each.mayReceive(subject, queue));
  }

  override isWithheld(subject: string, queue?: string): boolean {
    return this.#both.some((each) => each.isWithheld(subject, queue));
  }
}

function restricts({ allow, deny = [] }: SubjectRules): boolean {
  return allow !== undefined || deny.length > 0;
}

/** Once a rule names queues for a subject, those are the only queues that may be joined on it. */
function allows(rules: readonly Rule[], queue: string): boolean {
  const naming = queue === "" ? [] : rules.filter((rule) => rule.queue !== "");
  if (naming.length > 0) return naming.some((rule) => subjectMatches(rule.queue, queue));
  return rules.some((rule) => rule.queue === "");
}

function denies(rule: Rule, queue: string): boolean {
  return rule.queue === "" || (queue !== "" && subjectMatches(rule.queue, queue));
}
