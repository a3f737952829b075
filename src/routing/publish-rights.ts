import type { Permissions } from "../auth/permissions.js";
import type { Router } from "./router.js";

/**
 * The subject that keeps a user from publishing here, if there is one. As in nats-server it is judged as it will
 * be routed, or a mapping or a JetStream domain's prefix would be a way round a denial.
 */
export function forbiddenSubject(
  { border }: Router,
  permissions: Permissions,
  subject: string,
): string | undefined {
  if (!border?.mappings) return permissions.mayPublish(subject) ? undefined : subject;
  return border.mappings.outcomes(subject).find((outcome) => !permissions.mayPublish(outcome));
}
