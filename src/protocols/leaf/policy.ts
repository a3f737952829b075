// Which subjects may cross a link, and in which direction.
import { Permissions } from "../../auth/permissions.js";
import type { PermissionOptions, SubjectRules } from "../../config/access.js";
import { isLiteralSubject, isSubjectSubset, isValidSubject, subjectsOverlap } from "../../subject/syntax.js";

const DOLLAR = 0x24;
const UNDERSCORE = 0x5f;
/** Each site has a JetStream of its own, which the others reach by its domain. */
const JETSTREAM_SUBJECTS = /^\$(?:JS\.API|KV|OBJ)\./;
const SYSTEM_SUBJECTS = /^\$SYS\./;
/** These speak of one server or one cluster, and would mean something else at another. */
const INNER_SUBJECTS =
  /^(?:_GR_\.|_STAN\.(?:channel|registry|own(?!\.heartbeat\.))\.|\$NRG\.|\$SYS\.REQ\.USER\.INFO$)/;
/** The reply subjects that stand for a requester in another account. As in nats-server, anyone may answer there. */
const SERVICE_REPLIES = "_R_.>";

export interface AccountPolicy {
  readonly sharesApi: boolean;
  /** The global account may manage a server that has no others, and a link must not hand that to another site's users. */
  readonly sharesSystem: boolean;
}

/** Whether a subject, or every subject of a filter, is kept to this site whatever the link. */
export function staysOnSite(subject: string, { sharesApi, sharesSystem }: AccountPolicy): boolean {
  const first = subject.charCodeAt(0);
  if (first !== DOLLAR && first !== UNDERSCORE) return false;
  if (INNER_SUBJECTS.test(subject)) return true;
  return (!sharesApi && JETSTREAM_SUBJECTS.test(subject)) || (!sharesSystem && SYSTEM_SUBJECTS.test(subject));
}

/** One direction of a link. */
export class SubjectGate {
  readonly #permissions: Permissions;
  readonly #allowed: readonly string[] | undefined;
  /** The denials that name no queue, and so hold for everyone. */
  readonly #denied: readonly string[];

  private constructor({ allow, deny = [] }: SubjectRules) {
    this.#permissions = new Permissions({ subscribe: { allow, deny } });
    this.#allowed = allow?.map(filterOf);
    this.#denied = deny.filter((rule) => rule === filterOf(rule));
  }

  /** For what goes from the end that logged in. */
  static ofPublishing(
    rules: SubjectRules | null | undefined,
    alsoDenied: readonly string[] = [],
  ): SubjectGate | undefined {
    const allow = rules?.allow && [...rules.allow, SERVICE_REPLIES];
    return SubjectGate.ofSubscribing({ allow, deny: rules?.deny }, alsoDenied);
  }

  /** For what goes to it. Undefined if it would let everything through. Rules from the other end may be malformed. */
  static ofSubscribing(
    rules: SubjectRules | null | undefined,
    alsoDenied: readonly string[],
  ): SubjectGate | undefined {
    const isValid = (rule: string): boolean => isValidSubject(filterOf(rule));
    const allow = rules?.allow?.filter(isValid);
    const deny = [...(rules?.deny ?? []), ...alsoDenied].filter(isValid);
    return allow === undefined && deny.length === 0 ? undefined : new SubjectGate({ allow, deny });
  }

  passes(subject: string): boolean {
    return this.#permissions.mayReceive(subject);
  }

  /** For a member of this queue group, or with the empty name for a subscriber in none. */
  passesTo(subject: string, queue: string): boolean {
    return this.#permissions.maySubscribe(subject, queue);
  }

  denies(subject: string): boolean {
    return this.#permissions.isWithheld(subject);
  }

  /** Whether any subject of the filter might pass. nats-server closes a link that asks for a literal one that cannot. */
  passesSome(filter: string): boolean {
    if (isLiteralSubject(filter)) return this.passes(filter);
    if (this.#denied.some((denied) => isSubjectSubset(filter, denied))) return false;
    return this.#allowed?.some((allowed) => subjectsOverlap(filter, allowed)) ?? true;
  }
}

/** What a user may publish, as far as can be told beforehand. One who may respond to requests may need any subject. */
export function foreseeablePublishes({ publish, responses }: PermissionOptions): SubjectRules | undefined {
  return responses === undefined ? publish : { deny: publish?.deny };
}

function filterOf(rule: string): string {
  return rule.split(" ", 1)[0] ?? "";
}
