/** Seeds that once found a bug. Like the single server's, they drift as the server and the workload change. */
export const REGRESSIONS: readonly { readonly seed: number; readonly promise: string }[] = [];
