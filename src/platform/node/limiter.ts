import { Limiter } from "../../support/limiter.js";

/**
 * All disk work but the journal's writes. Node.js has four pool threads for the whole process, so with two
 * at most taken here, a journal write always finds one free.
 */
export const backgroundDisk = new Limiter(2);
