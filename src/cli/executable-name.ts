import { basename } from "node:path";

const invoked = basename(process.argv[1] ?? "");

/** The name that it was run by. Behind a link named `nats-server`, it names its files as that would. */
export const EXECUTABLE_NAME = invoked === "" || /\.[cm]?js$/.test(invoked) ? "holdfast" : invoked;
