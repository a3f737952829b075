// The least that a Node.js server can do and still sync before it answers: one synced write for each read from a socket.
import { constants, fdatasyncSync, openSync, readFileSync, write, writeSync } from "node:fs";
import { createServer } from "node:net";

const FILE_BYTES = 64 * 1024 * 1024;
const ANSWER = "MSG _INBOX.bench.ack 1 2\r\n{}\r\n";

const { host, port, path } = JSON.parse(readFileSync(process.argv.at(-1), "utf8"));

// The file is written beforehand, so that a sync changes no metadata, and by pages, so that the cache holds it by pages.
const blank = openSync(path, "w");
const page = Buffer.alloc(4096);
for (let at = 0; at < FILE_BYTES; at += page.length) writeSync(blank, page);
fdatasyncSync(blank);
const file = openSync(path, constants.O_WRONLY | constants.O_DSYNC);
let position = 0;

function serve(socket) {
  /** Writes may finish in any order, and a publish may lie in two of them, so the answers leave in the order of the reads. */
  const reads = [];
  let [line, bodyLeft] = ["", 0];

  function answersTo(bytes) {
    let answers = "";
    for (let at = 0; at < bytes.length;) {
      if (bodyLeft > 0) {
        const taken = Math.min(bodyLeft, bytes.length - at);
        at += taken;
        bodyLeft -= taken;
        if (bodyLeft === 0) answers += ANSWER;
        continue;
      }
      const end = bytes.indexOf(10, at) + 1 || bytes.length;
      line += bytes.toString("latin1", at, end);
      at = end;
      if (!line.endsWith("\n")) break;
      if (line.startsWith("PUB ")) bodyLeft = Number(line.slice(line.lastIndexOf(" "))) + 2;
      else if (line.startsWith("PING")) answers += "PONG\r\n";
      line = "";
    }
    return answers;
  }

  socket.on("error", () => socket.destroy());
  socket.on("data", (bytes) => {
    const read = { answers: answersTo(bytes), isSynced: false };
    reads.push(read);
    if (position + bytes.length > FILE_BYTES) position = 0;
    write(file, bytes, 0, bytes.length, position, (error, written) => {
      if (written !== bytes.length) throw error ?? new Error("A write was cut short");
      read.isSynced = true;
      let answers = "";
      while (reads[0]?.isSynced) answers += reads.shift().answers;
      if (answers) socket.write(answers, "latin1");
    });
    position += bytes.length;
  });
}

createServer({ noDelay: true }, serve).listen(port, host);
