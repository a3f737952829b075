// Whether a small piece of work stays cheap beside a long stream, many subjects or many sources.
import { setTimeout as sleep } from "node:timers/promises";
import { addConsumers, addReplicated, expectStored, managing } from "./api.js";
import { dropFromPageCache } from "./burdens.js";
import {
  consume,
  drive,
  FILL_MS_MAX,
  fill,
  INBOX,
  namesOf,
  numbered,
  publishFrame,
  rateOf,
  request,
} from "./load.js";
import { RawDevice } from "./mqtt/raw-device.js";
import { asMqtt } from "./mqtt/throughput.js";
import { RawClient } from "./raw-client.js";
import { attempt, median, MIB, printHeading, printRow, whole } from "./report.js";
import { clustered, holdfast, probed, withCluster, withServer } from "./servers.js";

const NAME_WIDTH = 68;
const GET_INBOX = "_INBOX.getter";
const PAYLOAD = "m".repeat(32);
const SETTLE_MS = 2000;
const WAIT_MS_MAX = 600_000;
const SOURCE_COUNTS = [5, 500];
const CONSUMER_COUNT = 500;
const GET_COUNT = 20;
const GETS_IN_FLIGHT = 16;
const SAMPLE_COUNT = 1000;
/** A prime, so that its multiples are scattered over a stream of any length. */
const SCATTER = 2_654_435_761;

/** Each measures one server, and gives every figure to `note`. Holdfast is `probed`, and has `isOwn` set. */
export const COSTS = new Map([
  ["cost-long-stream", longStream],
  ["cost-expectation", expectation],
  ["cost-wildcards", wildcards],
  ["cost-removals", removals],
  ["cost-sources", filteredSources],
  ["cost-retained", retained],
]);

export async function measureCosts(costs, servers, options) {
  printHeading(
    "".padEnd(NAME_WIDTH),
    servers.map(({ label }) => label),
  );
  const scaled = (count) => Math.ceil(count * options.scale);
  for (const [name, cost] of costs) {
    const rows = new Map();
    for (const [column, server] of servers.entries()) {
      const note = (figure, value) => {
        if (!rows.has(figure))
          rows.set(
            figure,
            servers.map(() => ""),
          );
        rows.get(figure)[column] = value < 100 ? value.toFixed(2) : whole(value);
      };
      const isOwn = server === holdfast;
      await attempt(name, () => cost({ ...options, server, isOwn, scaled, note }));
    }
    for (const [figure, cells] of rows) printRow(figure.padEnd(NAME_WIDTH), cells);
  }
}

async function longStream({ server, isOwn, dir, scaled, note, seconds, rounds }) {
  await withServer(server, dir, async (node) => {
    const subjects = namesOf("log.", 1000);
    await addStream(node, { name: "log", subjects: ["log.*"], allow_direct: true });
    let stored = 0;
    for (const total of [scaled(2_000_000), scaled(20_000_000)]) {
      stored += (await fill(node.port, subjects, { payload: PAYLOAD, count: total - stored })).count;
      const cpuMs = await restart(node, ({ streams }) => expectStored(streams, ["log"], total));
      note(`A start with ${whole(total)} messages: processor, s`, cpuMs / 1000);
      await sleep(SETTLE_MS);
      note(`Memory after that start with ${whole(total)}, MiB`, (await node.memory()).residentBytes / MIB);
    }
    if (!isOwn) return;

    const durationMs = seconds * 1000;
    const publish = async () => rateOf(await fill(node.port, subjects, { payload: PAYLOAD, durationMs }));
    const get = (number) =>
      directGet("log", { seq: 1 + Number((BigInt(number) * BigInt(SCATTER)) % BigInt(stored)) });
    let [getCount, consumerCount] = [0, 0];
    const readers = {
      async "a replay"() {
        const config = {
          durable_name: `c${consumerCount++}`,
          ack_policy: "explicit",
          max_ack_pending: 20_000,
        };
        await managing(node.port, ({ consumers }) => consumers.add("log", config));
        return consume(node.port, "log", config.durable_name, Infinity, durationMs);
      },
      "random gets": () =>
        answered(node.port, () => get(getCount++), { inFlight: GETS_IN_FLIGHT, durationMs }),
    };
    await publish();
    for (const [name, read] of Object.entries(readers)) {
      const [ratios, rates] = [[], []];
      while (ratios.length < rounds) {
        await dropFromPageCache(node);
        const alone = await publish();
        const [beside, reading] = await Promise.all([publish(), read()]);
        ratios.push(beside / alone);
        rates.push(rateOf(reading));
      }
      note(`Publish rate kept beside ${name} of old messages`, median(ratios));
      note(`Messages a second read by ${name}`, median(rates));
    }
  });
}

/** Every replica judges an expectation, so the figure is that of the busiest node. */
async function expectation({ server, dir, scaled, note }) {
  await withCluster(clustered(server), dir, async (nodes) => {
    const count = scaled(500_000);
    const leader = await addReplicated(nodes, { name: "events", subjects: ["event.>"] });
    await fillEvents(leader, count);
    const samples = Math.min(count, SAMPLE_COUNT);
    const frames = numbered((number) => {
      const headers =
        `NATS/1.0\r\nNats-Expected-Last-Subject-Sequence: ${number + 1}\r\n` +
        `Nats-Expected-Last-Subject-Sequence-Subject: event.${number}.*\r\n\r\n`;
      return `HPUB event.${number}.paid ${INBOX}.ack ${headers.length} ${headers.length}\r\n${headers}\r\n`;
    });
    const cpuMs = await cpuMsOf(nodes, async () => {
      await request(leader.port, { frames, inFlight: 100, durationMs: FILL_MS_MAX, count: samples });
      await managing(leader.port, ({ streams }) => expectStored(streams, ["events"], count + samples));
    });
    note(
      `A wildcard expectation among ${whole(count)} subjects: processor, ms`,
      Math.max(...cpuMs) / samples,
    );
  });
}

async function wildcards({ server, isOwn, dir, scaled, note }) {
  await withServer(isOwn ? probed(server) : server, dir, async (node) => {
    const count = scaled(1_000_000);
    const filterOf = (number) => `event.${(number * 7919) % count}.*`;
    await addStream(node, { name: "events", subjects: ["event.>"], allow_direct: true });
    await fillEvents(node, count);
    const queries = {
      "direct gets": (number) => ({ last_by_subj: filterOf(number) }),
      "multi_last requests": (number) => ({ multi_last: [filterOf(number)] }),
    };
    for (const [name, queryOf] of Object.entries(queries)) {
      const load = { inFlight: GET_COUNT, durationMs: WAIT_MS_MAX, count: GET_COUNT };
      const { elapsedMs } = await answered(node.port, (number) => directGet("events", queryOf(number)), load);
      note(`${GET_COUNT} wildcard ${name} among ${whole(count)} subjects, ms`, elapsedMs);
    }

    if (isOwn) await node.ask("watchStalls");
    const [listingMs] = await cpuMsOf([node], () =>
      managing(
        node.port,
        async ({ streams }) => {
          const { subjects } = (await streams.info("events", { subjects_filter: ">" })).state;
          if (Object.keys(subjects).length !== count) throw new Error("The list of subjects is not whole");
        },
        WAIT_MS_MAX,
      ),
    );
    note("Listing those subjects: processor, s", listingMs / 1000);
    if (isOwn) note("Its longest stall: processor, ms", (await node.ask("longestStall")).cpuMs);

    const withoutMs = await restart(node, ({ streams }) => expectStored(streams, ["events"], count));
    await addConsumers(
      node.port,
      "events",
      Array.from({ length: CONSUMER_COUNT }, (_, at) => filterOf(at)),
    );
    const withMs = await restart(node, ({ consumers }) => consumers.info("events", `c${CONSUMER_COUNT - 1}`));
    note(
      `What ${CONSUMER_COUNT} wildcard consumers add to a start: processor, s`,
      (withMs - withoutMs) / 1000,
    );
  });
}

/** One consumer holds all of an interest stream's messages, and the others hold none. */
async function removals({ server, isOwn, dir, scaled, note }) {
  if (!isOwn) return;
  const describe = (settings) => probed(clustered(server)(settings));
  await withCluster(describe, dir, async (nodes) => {
    const count = scaled(3_000_000);
    const subjects = namesOf("jobs.", 11);
    const leader = await addReplicated(nodes, { name: "jobs", subjects: ["jobs.*"], retention: "interest" });
    await addConsumers(leader.port, "jobs", subjects);
    await fill(leader.port, subjects.slice(0, 1), { payload: PAYLOAD, count });
    await sleep(SETTLE_MS);
    await managing(leader.port, async ({ streams, consumers }) => {
      await expectStored(streams, ["jobs"], count);
      const deletesMs = [];
      for (let number = 1; number < subjects.length; number++)
        deletesMs.push(...(await cpuMsOf([leader], () => consumers.delete("jobs", `c${number}`))));
      note(`Deleting an empty consumer beside ${whole(count)}: processor, ms`, median(deletesMs));

      for (const node of nodes) await node.ask("watchStalls");
      await streams.update("jobs", { max_msgs: 1 });
      await until(() => expectStored(streams, ["jobs"], 1));
      await sleep(SETTLE_MS);
      const stalls = await Promise.all(nodes.map((node) => node.ask("longestStall")));
      note(
        "Lowering max_msgs on those: longest stall's processor, ms",
        Math.max(...stalls.map(({ cpuMs }) => cpuMs)),
      );
    });
  });
}

/** Each publish is for one of the sources. The figure includes its copy. */
async function filteredSources({ server, dir, note }) {
  for (const count of SOURCE_COUNTS) {
    await withServer(server, dir, async (node) => {
      const prefixes = namesOf("in.", count);
      const sources = prefixes.map((prefix) => ({ name: "origin", filter_subject: `${prefix}.>` }));
      await addStream(node, { name: "origin", subjects: ["in.>"], max_consumers: 10 * count });
      await addStream(node, { name: "all", sources });
      const subjects = prefixes.map((prefix) => `${prefix}.x`);
      const copy = async (total) => {
        await fill(node.port, subjects, { payload: PAYLOAD, inFlight: 1, count: SAMPLE_COUNT });
        await managing(node.port, ({ streams }) => until(() => expectStored(streams, ["all"], total)));
      };
      await copy(SAMPLE_COUNT);
      const [cpuMs] = await cpuMsOf([node], () => copy(2 * SAMPLE_COUNT));
      note(`A publish to an origin with ${count} filtered sources: processor, ms`, cpuMs / SAMPLE_COUNT);
    });
  }
}

/** Its blocks have filled their cache by the first measure, and a start leaves the cache empty. */
async function retained({ server, isOwn, dir, scaled, note }) {
  if (!isOwn) return;
  await withServer(probed(asMqtt(server)), dir, async (node) => {
    const [some, all] = [scaled(400_000), scaled(800_000)];
    const measure = async () => {
      await sleep(SETTLE_MS);
      return node.ask("liveMemory");
    };
    const noteEach = (name, count, before, after) => {
      note(`${name}: heap, bytes`, (after.heapUsed - before.heapUsed) / count);
      note(`${name}: outside the heap, bytes`, (after.external - before.external) / count);
    };
    const empty = await measure();
    await retain(node.port, 0, some);
    const half = await measure();
    await retain(node.port, some, all);
    noteEach("One more retained message", all - some, half, await measure());
    await node.kill();
    await node.start();
    await node.untilServing();
    noteEach(`Each of ${whole(all)} after a start`, all, empty, await measure());
  });
}

async function retain(port, first, end) {
  const device = await RawDevice.connect(port, "sensor");
  let next = first;
  await drive([device], FILL_MS_MAX, () => {
    const topics = [];
    for (; next < end && next - first - device.completed < 2000; next++)
      topics.push(`site/${next % 100}/device/${next >> 2}/m${next % 4}`);
    device.retain(topics, "21.5");
    return device.completed === end - first;
  });
}

function addStream(node, config) {
  return managing(node.port, ({ streams }) => streams.add(config));
}

async function fillEvents(node, count) {
  const frames = numbered((number) => publishFrame(`event.${number}.created`, `${INBOX}.ack`, PAYLOAD));
  await request(node.port, { frames, inFlight: 4096, durationMs: FILL_MS_MAX, count });
  await sleep(SETTLE_MS);
}

function directGet(stream, query) {
  return publishFrame(`$JS.API.DIRECT.GET.${stream}`, GET_INBOX, JSON.stringify(query));
}

/** As `request`, for direct gets that must each give one message. */
async function answered(port, frameOf, { inFlight, durationMs, count = Infinity }) {
  const client = await RawClient.connect(port);
  await client.subscribe(GET_INBOX);
  let [sent, found, failure] = [0, 0, ""];
  client.onMessage = (bytes, _lineStart, _lineEnd, bodyStart) => {
    const status = bytes.toString("latin1", bodyStart, bytes.indexOf("\r", bodyStart));
    if (status === "NATS/1.0") found++;
    else if (!status.includes(" 204")) failure = status;
  };
  const result = await drive([client], durationMs, (elapsedMs) => {
    if (failure || elapsedMs >= durationMs || found === count) return { count: found, elapsedMs };
    const room = Math.min(inFlight - (sent - found), count - sent);
    if (room > 0) client.write(numbered(frameOf)(sent, room));
    sent += room;
    return false;
  });
  if (failure) throw new Error(`A get was answered with ${failure}`);
  return result;
}

/** What each node spends meanwhile. */
async function cpuMsOf(nodes, work) {
  const spent = () => Promise.all(nodes.map((node) => node.cpuMs()));
  const before = await spent();
  await work();
  return (await spent()).map((ms, at) => ms - before[at]);
}

/** Kills the server, and gives the processor time that it then takes until `check` passes. */
async function restart(node, check) {
  await node.kill();
  await node.start();
  await node.untilServing();
  await managing(node.port, (api) => until(() => check(api)));
  return node.cpuMs();
}

async function until(check) {
  for (const deadlineMs = performance.now() + WAIT_MS_MAX; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadlineMs) throw error;
    }
  }
}
