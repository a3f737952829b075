import { runSeeds } from "./command-line.js";
import { runSeed } from "./replay.js";

const description = "Runs the server on a simulated disk, network and clock, and checks it against a model.";
await runSeeds("simulate", description, runSeed);
