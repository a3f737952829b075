import type { CopyingConfig, OriginConfig } from "./origin-config.js";
import { formatTime } from "../../../support/time.js";
import type { ApiContext } from "../../api/endpoint.js";

/** Fields of a stream's configuration, as responses show them. */
export function copyingView({ mirror, sources, mirror_direct = false }: CopyingConfig): object {
  return { mirror: mirror && originView(mirror), sources: sources?.map(originView), mirror_direct };
}

/** As on nats-server, only a cluster lists them. */
export function alternatesView(
  { directory, relations, account, domain }: ApiContext,
  name: string,
): object[] | undefined {
  const cluster = directory.cluster?.mesh.clusterName;
  const names = cluster === undefined ? [] : relations.alternatesOf(account, name);
  return names.length === 0 ? undefined : names.map((each) => ({ name: each, domain, cluster }));
}

function originView(origin: OriginConfig): object {
  const { opt_start_time } = origin;
  return { ...origin, opt_start_time: opt_start_time === undefined ? undefined : formatTime(opt_start_time) };
}
