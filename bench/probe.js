// Loaded into a Holdfast under test, to say what can only be seen from inside its process.

import { subscribe } from "node:diagnostics_channel";
import { openSync, readSync } from "node:fs";
import { GCProfiler, getHeapStatistics, promiseHooks, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

const STALL_TICK_MS = 2;

const accepted = new Map();
/** The longest gap between two ticks of a timer. */
const longestStall = { ms: 0, cpuMs: 0 };

/** Each starts to count, and gives a function that stops and gives the count. */
const TALLIES = {
  /** What was allocated is what the heap has grown by, and what the collections have freed. */
  heapBytes() {
    const profiler = new GCProfiler();
    profiler.start();
    const startBytes = getHeapStatistics().used_heap_size;
    const freedBy = ({ beforeGC, afterGC }) =>
      beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize;
    return () => {
      const grownBytes = getHeapStatistics().used_heap_size - startBytes;
      return profiler.stop().statistics.reduce((sum, collection) => sum + freedBy(collection), grownBytes);
    };
  },

  /** While a hook is set, V8 makes a promise for each `await`, so those are counted too. */
  promises() {
    let count = 0;
    const stop = promiseHooks.onInit(() => count++);
    return () => {
      stop();
      return count;
    };
  },
};
let stopTally;

const answers = {
  /** A tally that is running is discarded. */
  startTally(name) {
    stopTally?.();
    stopTally = TALLIES[name]();
  },

  endTally() {
    const count = stopTally();
    stopTally = undefined;
    return count;
  },

  usage(clusterPort) {
    const { user, system } = process.cpuUsage();
    const links = [...accepted].filter(([, port]) => port === clusterPort);
    return {
      cpuMs: (user + system) / 1000,
      residentBytes: process.memoryUsage.rss(),
      linkBytes: links.reduce((sum, [socket]) => sum + socket.bytesRead + socket.bytesWritten, 0),
    };
  },

  /** With the garbage collected. A buffer's memory is freed only by the collection after the one that finds it dead. */
  liveMemory() {
    setFlagsFromString("--expose-gc");
    const collect = runInNewContext("gc");
    collect();
    collect();
    return process.memoryUsage();
  },

  /** Linux only. The processor time tells the server's own work from a wait for a busy machine. */
  watchStalls() {
    const stats = openSync("/proc/thread-self/schedstat");
    const text = Buffer.alloc(64);
    const cpuMs = () => parseInt(text.toString("latin1", 0, readSync(stats, text, 0, text.length, 0))) / 1e6;
    let last = { ms: performance.now(), cpuMs: cpuMs() };
    setInterval(() => {
      const now = { ms: performance.now(), cpuMs: cpuMs() };
      for (const key in now) longestStall[key] = Math.max(longestStall[key], now[key] - last[key]);
      last = now;
    }, STALL_TICK_MS).unref();
  },

  longestStall: () => longestStall,

  /** The next answer is about the time since this one. */
  takeLongestStall() {
    const taken = { ...longestStall };
    longestStall.ms = longestStall.cpuMs = 0;
    return taken;
  },
};

process.on("message", ({ question, argument }) => process.send({ answer: answers[question](argument) }));

// Each link between two nodes is accepted by one of them, so none is counted twice.
subscribe("net.server.socket", ({ socket }) => {
  accepted.set(socket, socket.localPort);
  socket.once("close", () => accepted.delete(socket));
});
