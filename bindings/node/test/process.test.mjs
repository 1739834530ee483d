import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { eventually, folder, inRepository, isAlive, python } from "./support.mjs";

const SPIN = `import os, subprocess
await mark(pids=[os.getpid(), os.getppid(), subprocess.Popen(['sleep', '100'], start_new_session=True).pid])
while True: pass`;

const spin = (then) => `
  const { PyRunner, buildInjectedTools } = require("toolcell");
  const onToolCall = (_, { pids }) => (require("fs").writeSync(1, pids.join(" ") + " "), ${then}, "");
  new PyRunner({ onToolCall, pythonPath: ${JSON.stringify(python)} }).exec(${JSON.stringify(SPIN)}, buildInjectedTools(["mark"]));`;

/** It must exit by itself with 0, and leave no file. */
function node(t, code) {
  const env = { ...process.env, TMPDIR: folder(t) };
  const options = { cwd: inRepository("bindings/node"), env, encoding: "utf8", timeout: 60_000 };
  const output = execFileSync(process.execPath, ["--expose-gc", "-e", code], options);
  assert.deepEqual(readdirSync(env.TMPDIR), []);
  return output.trim();
}

function assertGone(output, count) {
  assert.equal(output.split(" ").length, count);
  assert.deepEqual(output.split(" ").filter(isAlive), []);
}

test("a script keeps the process alive, even if nothing holds its runner, and an idle runner does not", (t) => {
  const code = `const { Runtime } = require("toolcell");
    new Runtime().runner().exec("import time; time.sleep(0.2); 42").then((result) => console.log(result.value));
    const onWake = (wake) => console.log(wake.payload);
    new Runtime().codeExecution({ onWake }).call({ code: "import time; time.sleep(0.2); await wake_agent(42)", background: true });
    (globalThis.idle = new Runtime().runner()).exec("1");
    setInterval(gc, 20).unref();`;
  assert.equal(node(t, code), "42\n42");
});

test("an agent whose tools and hooks refer to it is collected, and its interpreter ends", (t) => {
  const code = `const runtime = (globalThis.held = new (require("toolcell").Runtime)());
    class Agent {
      look = () => "seen";
      hear = () => this;
      tool = runtime.codeExecution({ tools: [{ name: "look", handler: this.look }], onEvent: this.hear, onWake: this.hear });
    }
    new Agent().tool.call({ code: "import os; await look(); os.getpid()" }).then(({ text }) => {
      const watch = setInterval(() => {
        gc();
        if (!require("fs").existsSync("/proc/" + Number(text))) clearInterval(watch), console.log(text);
      }, 5);
    });`;
  assert.match(node(t, code), /^\d+$/);
});

test("exiting just after a runtime was collected leaves nothing", (t) => {
  const code = `new (require("toolcell").Runtime)().runner().exec("import os; os.getppid()").then(async ({ value }) => {
      console.log(value);
      for (let round = 0; round < 3; round++) await new Promise(setImmediate).then(gc);
      process.exit();
    });`;
  assertGone(node(t, code), 1);
});

test("exiting with a script running leaves no process", (t) => {
  for (let run = 0; run < 10; run++)
    assertGone(node(t, spin("setImmediate(() => process.exit())")), 3);
});

test("a worker that exits or is terminated leaves no process, and Node goes on", (t) => {
  const code = `const { Worker } = require("worker_threads");
    const { once } = require("events");
    const { readdirSync } = require("fs");
    (async () => {
      for (let run = 0; run < 5; run++) {
        await once(new Worker(${JSON.stringify(spin("setImmediate(() => process.exit())"))}, { eval: true }), "exit");
        const worker = new Worker(${JSON.stringify(spin('require("worker_threads").parentPort.postMessage(1)'))}, { eval: true });
        await once(worker, "message");
        await worker.terminate();
      }
      while (readdirSync(process.env.TMPDIR).length) await require("timers/promises").setTimeout(5);
    })();`;
  const pids = node(t, code).split(" ");
  assert.equal(pids.length, 30);
  return eventually(() => !pids.some(isAlive));
});

test("child_process keeps its exit codes beside it", (t) => {
  const code = `const runner = new (require("toolcell").Runtime)().runner();
    const child = () => require("events").once(require("child_process").spawn("sh", ["-c", "exit 7"]), "close");
    (async () => {
      for (let run = 0; run < 20; run++) {
        const [[code], result] = await Promise.all([child(), runner.exec("import os; os._exit(3)")]);
        process.stdout.write(code + "" + result.returnCode);
      }
    })();`;
  assert.equal(node(t, code), "73".repeat(20));
});
