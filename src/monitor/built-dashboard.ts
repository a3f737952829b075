/** Where Vite puts the dashboard. This file is as deep as `dist/parts/`, so the path holds when it is bundled too. */
export const BUILT_DASHBOARD = new URL("../../dist/dashboard/", import.meta.url);
