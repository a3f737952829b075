import { expect, test } from "vitest";
import { asJson, orNothing, Rpc, type RpcMethod } from "../../src/mesh/rpc.js";
import { TaskScope } from "../../src/platform/task-scope.js";
import { World } from "../sim/platform/index.js";
import { listenOn, routesTo } from "./links-fixture.js";

const GROUP = 7;
const WHO: RpcMethod<string, string | undefined> = {
  name: "who",
  request: asJson(),
  answer: orNothing(asJson()),
  timeoutMs: 300,
  leaderWaitMs: 2000,
};
const never = () => new Promise<never>(() => {});

/** Three linked nodes. Each answers with its name unless `answers` says otherwise, and `runs` lists who ran a call. */
async function trio() {
  const world = new World(1);
  const runs: string[] = [];
  const answers: Record<string, () => string | undefined | Promise<string>> = {};
  const start = async (name: string) => {
    const listening = listenOn(world.machine(name).boot(), name, { routes: routesTo("a", "b", "c") });
    const { platform, mesh } = await world.run(listening);
    const tasks = new TaskScope(platform.clock, () => {});
    const rpc = new Rpc(name, tasks, mesh);
    rpc.serve(WHO, () => {
      runs.push(name);
      return name in answers ? answers[name]!() : name;
    });
    mesh.start();
    return { rpc, tasks, lead: (term: number) => rpc.leaders!.claim(GROUP, term) };
  };
  const [a, b, c] = [await start("a"), await start("b"), await start("c")];
  await world.advance(3000);
  const ask = (method = WHO) => Promise.resolve(a.rpc.callLeader(GROUP, method, ""));
  return { world, a, b, c, runs, answers, ask };
}

test("a call to this node is answered at once", async () => {
  const { a } = await trio();
  a.lead(1);
  expect(a.rpc.callLeader(GROUP, WHO, "")).toBe("a");
});

test("a call waits for a leader, but only for as long as its method says", async () => {
  const { world, b, ask } = await trio();
  expect(await world.run(ask())).toBeUndefined();
  const asking = ask();
  await world.advance(1000);
  b.lead(1);
  expect(await world.run(asking)).toBe("b");
});

test.each([undefined, "busy"])("a call that is declined with %s goes to the next leader", async (answer) => {
  const { world, b, c, answers, runs, ask } = await trio();
  answers.b = () => answer;
  b.lead(1);
  const asking = ask({ ...WHO, isDeclined: (each) => each === "busy" });
  await world.advance(500);
  c.lead(2);
  expect([await world.run(asking), runs[0]]).toEqual(["c", "b"]);
});

test.each([
  [false, undefined, ["b"]],
  [true, "c", ["b", "c"]],
])(
  "a call that may have run is sent again only if it is repeatable (%s)",
  async (isRepeatable, answer, ran) => {
    const { world, b, c, answers, runs, ask } = await trio();
    answers.b = never;
    b.lead(1);
    await world.advance(100);
    const asking = ask({ ...WHO, isRepeatable });
    c.lead(2);
    expect([await world.run(asking), runs]).toEqual([answer, ran]);
  },
);

test("a call to this node can be held to the time limit", async () => {
  const { world, a, answers, runs, ask } = await trio();
  answers.a = never;
  a.lead(1);
  expect([await world.run(ask({ ...WHO, timesOutLocally: true })), runs]).toEqual([undefined, ["a"]]);
});

test("a stop ends the wait for a leader", async () => {
  const { a, ask } = await trio();
  const asking = ask();
  a.tasks.stop();
  expect(await asking).toBeUndefined();
});
