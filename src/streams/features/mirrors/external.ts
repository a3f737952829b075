// Which account an `external` origin is in. On nats-server a request for a consumer goes out through a service
// import, and the messages come back through a stream import. Here they take a shorter way, but only where both of
// those would have got through, so the same exports grant the same access.
import type { SharingKind } from "../../../config/account-options.js";
import { IMPORT_CHAIN_MAX } from "../../../config/sharing-rules.js";
import type { Accounts } from "../../../routing/account.js";
import type { Refusal } from "../../../support/refusal.js";
import { type MirroringConfig, type OriginConfig, selectionsOf } from "./config.js";
import { mirroringFailure } from "./wire.js";

/** Stands for the random token that nats-server would use, so only a wildcard may match it. */
const ANY_NAME = "any-name";

interface Place {
  readonly account: string;
  readonly subject: string;
}

/** Undefined if the API prefix leads to no account of this cluster, so that only a link can reach the origin. */
export function accountOfOrigin(
  accounts: Accounts,
  { account, config }: { readonly account: string; readonly config: MirroringConfig },
  origin: OriginConfig,
): string | Refusal | undefined {
  const isMirror = config.mirror !== undefined;
  const { api = "", deliver = "" } = origin.external ?? {};
  if (api === "") return account;
  const owner = requestsFor(origin)
    .flatMap((request) =>
      reachedBy(accounts, "service", { account, subject: `${api}.${request}` }).filter(
        ({ subject }) => subject === `$JS.API.${request}`,
      ),
    )
    .find((place) => accounts.get(place.account).settings.jetstream !== undefined)?.account;
  if (owner === undefined) return undefined;

  const prefix = `${deliver || "$JS"}.${isMirror ? "M" : "S"}`;
  const subject = origin.consumer?.deliver_subject ?? `${prefix}.${ANY_NAME}`;
  const comesBack = reachedBy(accounts, "stream", { account: owner, subject }).some(
    (place) => place.account === account && place.subject === subject,
  );
  const needed = origin.consumer ? subject : `${prefix}.*`;
  return comesBack
    ? owner
    : mirroringFailure(isMirror, `no stream import brings ${needed} from the origin's account`);
}

/** Any of these would do. One that names a filter lets an export confine the importer to it. */
function requestsFor(origin: OriginConfig): string[] {
  if (origin.consumer) return [`CONSUMER.RESET.${origin.name}.${origin.consumer.name}`];
  const create = `CONSUMER.CREATE.${origin.name}`;
  const [only, ...others] = selectionsOf(origin);
  const filtered = only !== undefined && others.length === 0 ? [`${create}.${ANY_NAME}.${only.src}`] : [];
  return [create, `${create}.${ANY_NAME}`, ...filtered];
}

/** Wherever a message would arrive by imports of one kind, its own account included. */
function reachedBy(
  accounts: Accounts,
  kind: SharingKind,
  start: Place,
  stepsLeft = IMPORT_CHAIN_MAX,
): Place[] {
  const { border } = accounts.get(start.account).router;
  const subject = border?.mappings?.withoutDomain(start.subject) ?? start.subject;
  const exits = stepsLeft === 0 ? [] : (border?.exitsFor(subject) ?? []);
  const onward = exits
    .filter((exit) => exit.kind === kind)
    .map(({ toAccount, transform }) => ({ account: toAccount, subject: transform.apply(subject) }));
  return [
    { ...start, subject },
    ...onward.flatMap((place) => reachedBy(accounts, kind, place, stepsLeft - 1)),
  ];
}
