import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Runtime } from "toolcell";
import { deferred, eventually, folder, inRepository, python } from "./support.mjs";

const GIF = Buffer.from("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=", "base64");

function make(t, settings = {}) {
  const runtime = new Runtime({ python, ...settings });
  t.after(() => runtime[Symbol.asyncDispose]());
  return runtime;
}

test("a runner has tools, servers, images, streamed output and a workspace", async (t) => {
  const runtime = make(t);
  const media = [{ mimeType: "image/gif", data: GIF }];
  const servers = await runtime.mcpServers(inRepository("examples/mcp.json"), { deny: ["list_*"] });
  const runner = runtime.runner({
    tools: [{ name: "shot", handler: () => ({ text: "", media }) }, servers],
  });
  await runner.workspace.write("in/a.txt", "né");
  const script = `import os
display(await shot())
for byte in open('in/a.txt', 'rb').read(): os.write(1, bytes([byte])); await search_tools()
open('out', 'w').write((await shop__get_customer(0)).json()['town'])
list(tools)`;
  let streamed = "";
  const result = await runner.exec(script, {
    onOutput: (stream, text) => (streamed += `${stream}:${text} `),
  });
  assert.deepEqual(
    [result.value, result.images, servers.failures],
    ["['shop--get_customer', 'shot']", media, {}],
  );
  assert.deepEqual(Object.keys(result.calls[0]).sort(), [
    "arguments",
    "durationMs",
    "status",
    "tool",
  ]);
  assert.equal(streamed.replaceAll(/stdout:| /g, ""), "né");
  assert.deepEqual(await runner.workspace.list(), [
    { path: "in/a.txt", size: 3 },
    { path: "out", size: 8 },
  ]);
  assert.equal(String(await runner.workspace.read("out")), "Aberdeen");
  await assert.rejects(runner.workspace.read("../a"), /relative to the workspace/);
  const { path } = runner.workspace;
  await runner[Symbol.asyncDispose]();
  await eventually(() => !existsSync(path));
});

test("a result lists what a rollback has closed", async (t) => {
  const runner = make(t).runner();
  assert.deepEqual((await runner.exec("import os; out = open('rows', 'wb', 0)")).missing, []);
  const { state, missing } = await runner.exec("out.write(b'x'); os._exit(1)");
  assert.deepEqual([state, missing], ["rolled_back", ["rows"]]);
});

test("a failed start rejects with its cause", async (t) => {
  await assert.rejects(make(t, { python: "/missing" }).start(), /it is missing/);
});

test("the event loop goes on while a script spins", async (t) => {
  const [runner, spinning] = [make(t).runner(), deferred()];
  const result = runner.exec("print()\nwhile True: pass", { onOutput: spinning.resolve });
  await spinning;
  setImmediate(() => runner.abort("a timer ran"));
  assert.match((await result).stderr, /a timer ran/);
});

test("code_execution has turns with signals, wakes and events", async (t) => {
  const [called, woken, events] = [deferred(), deferred(), []];
  const tools = [
    { name: "hang", description: "Waits.", handler: () => new Promise(called.resolve) },
  ];
  const onEvent = (event) => events.push(`${event.kind} ${event.id} ${event.scriptId}`);
  const tool = make(t).codeExecution({ tools, onWake: woken.resolve, onEvent });
  assert.match(tool.definition.description, /hang\(\*\*arguments\) {2}# Waits\./);

  const controller = new AbortController();
  const turn = tool.turn(controller);
  const pending = turn.call({ code: "await hang()" });
  await called;
  controller.abort();
  const { text, isError, result } = await pending;
  assert(isError && text.includes("its turn ended") && result.calls[0].status === "unknown");
  assert.match((await turn.call({ code: "1" })).text, /has ended/);
  assert.deepEqual(events, [
    "tool:started py-1 py-1",
    "tool:started py-1.1 py-1",
    "tool:failed py-1.1 py-1",
    "tool:failed py-1 py-1",
  ]);

  const shown = await tool.call(
    JSON.stringify({ code: `display(bytes([${[...GIF]}])); open('a', 'w').close()` }),
  );
  assert.deepEqual([shown.images, shown.files], [shown.result.images, [{ path: "a", size: 0 }]]);
  assert.deepEqual(shown.images[0].data, GIF);
  assert((await tool.call()).isError);
  assert.equal(
    (await tool.call({ code: "await wake_agent([1])", background: true })).scriptId,
    "bg-3",
  );
  const { scriptId, payload, line } = await woken;
  assert.deepEqual([scriptId, payload, line], ["bg-3", [1], 1]);
});

test("a library that one session imports is soon warm for the next", async (t) => {
  const runtime = make(t, { cacheFolder: folder(t) });
  const script = `import sys
executed = []
sys.addaudithook(lambda event, _: event == 'exec' and executed.append(event))
import numpy
len(executed) < 10`;
  const isWarm = async () => (await runtime.runner().exec(script)).value === "True";
  assert(!(await isWarm()));
  while (!(await isWarm())) await sleep(200);
});
