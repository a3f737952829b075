export * from "../src/monitor/dashboard/shapes.js";
