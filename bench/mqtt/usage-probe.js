// Loaded into each node of the fleet's cluster, to say on any system what that process has used.

import { subscribe } from "node:diagnostics_channel";

const accepted = new Map();

process.on("message", ({ clusterPort }) => {
  const { user, system } = process.cpuUsage();
  const links = [...accepted].filter(([, port]) => port === clusterPort);
  process.send({
    cpuMs: (user + system) / 1000,
    residentBytes: process.memoryUsage.rss(),
    linkBytes: links.reduce((sum, [socket]) => sum + socket.bytesRead + socket.bytesWritten, 0),
  });
});

// Each link between two nodes is accepted by one of them, so none is counted twice.
subscribe("net.server.socket", ({ socket }) => {
  accepted.set(socket, socket.localPort);
  socket.once("close", () => accepted.delete(socket));
});
