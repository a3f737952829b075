// What a device's publishes and wills are held to, beyond their topics.
import type { Identity } from "../../../auth/identity.js";
import type { Permissions } from "../../../auth/permissions.js";
import type { Account } from "../../../routing/account.js";
import { forbiddenInSchedule, mayAddress } from "../../../routing/publish-rights.js";
import { isReservedReply } from "../../../routing/reserved.js";
import type { Properties } from "./sessions.js";
import { topicToKey } from "./topics.js";

/** Whoever answered it would be commanding the server, with rights of their own. */
export function hasReservedResponseTopic({ responseTopic }: Properties): boolean {
  return responseTopic !== undefined && isReservedReply(topicToKey(responseTopic));
}

/** So that the message, however long it is kept, gives its own user no leave to respond. */
export function withRequester<Kind extends { readonly properties: Properties }>(
  { user, permissions }: Identity,
  publication: Kind,
): Kind {
  const { properties } = publication;
  if (properties.responseTopic === undefined || permissions.responses === undefined) return publication;
  return { ...publication, properties: { ...properties, requester: user } };
}

export function mayLeaveWill(
  account: Account,
  permissions: Permissions,
  key: string,
  properties: Properties,
): boolean {
  return (
    mayAddress(account, permissions, key) &&
    !hasReservedResponseTopic(properties) &&
    forbiddenInSchedule(permissions, properties.user) === undefined
  );
}
