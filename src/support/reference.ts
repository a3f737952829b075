/** The nats-server release whose behaviour Holdfast has. Clients switch features on by it. */
export const ANNOUNCED_VERSION = "2.14.5";
/** The JetStream API level of that release. */
export const API_LEVEL = 4;
