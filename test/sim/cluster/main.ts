import { runSeeds } from "../command-line.js";
import { runSeed, SCRIPT } from "./simulation.js";

await runSeeds(SCRIPT, "Runs whole clusters on simulated disks, networks and clocks, under faults.", runSeed);
