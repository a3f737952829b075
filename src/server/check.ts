import { type InspectionSetup, inspectStore, type StoreReport } from "../node/offline/inspection.js";
import { makeSessionsReplica } from "../protocols/mqtt/sessions/replica.js";

export type { Finding, StoreReport, Verdict } from "../node/offline/inspection.js";

/** The platform's disk must keep writes from the store. */
export function checkStore(setup: Omit<InspectionSetup, "makeSessionsReplica">): Promise<StoreReport> {
  return inspectStore({ ...setup, makeSessionsReplica });
}
