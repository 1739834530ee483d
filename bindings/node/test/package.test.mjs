// The tarball, installed in an empty folder outside the checkout.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { folder, inRepository } from "./support.mjs";

test("the installed tarball", async (t) => {
  const cwd = folder(t);
  const run = (program, ...args) => execFileSync(program, args, { cwd, encoding: "utf8" });
  writeFileSync(join(cwd, "package.json"), "{}");
  run(
    "npm",
    "install",
    "--silent",
    "--offline",
    inRepository("target/packages/toolcell-0.1.0.tgz"),
  );
  for (const scope of ["@anthropic-ai", "@types"]) {
    symlinkSync(
      inRepository(`bindings/node/node_modules/${scope}`),
      join(cwd, "node_modules", scope),
    );
  }

  await t.test("runs the examples of the docs", () => {
    const page = readFileSync(inRepository("docs/node.md"), "utf8");
    const examples = [...page.matchAll(/```js\n(.*?)```/gs)].map(([, code]) => code);
    assert(examples.length > 1);
    for (const code of examples) {
      const expected = [...code.matchAll(/console\.log.*\/\/ (.*)/g)].map(([, line]) => line);
      writeFileSync(join(cwd, "example.mjs"), code);
      assert.deepEqual(run(process.execPath, "example.mjs").split("\n").filter(Boolean), expected);
    }
  });

  await t.test("has types, works by require, and is disposed of by `await using`", () => {
    const program = `import { buildInjectedTools, PyRunner } from "toolcell";
      async function main() {
        await using runner = new PyRunner({ onToolCall: async (name, args, { signal }) => name + args.n + signal.aborted });
        const text: string = (await runner.exec("print(await a__b(n=1))", buildInjectedTools(["a--b"]))).stdout;
        return { runner, text };
      }
      main().then(async ({ runner, text }) => console.log(text + (await runner.exec("1")).outcome));`;
    writeFileSync(join(cwd, "main.cts"), program);
    const options = ["--strict", "--module", "node20", "--target", "es2022", "--types", "node"];
    run(inRepository("bindings/node/node_modules/.bin/tsc"), ...options, "main.cts");
    assert.equal(run(process.execPath, "main.cjs"), "a--b1false\naborted\n");
  });

  await t.test("runs the agent loop, whose turn is reset in the middle of a script", async (t) => {
    const use = (code) => [
      { type: "tool_use", id: "use", name: "code_execution", input: { code } },
    ];
    const said = [
      use("last = 499"),
      use("last = None; await stock(1)\nwhile True: pass"),
      use("[n for n in range(300, last) if await stock(n) == '0']"),
      [{ type: "text", text: "Two are." }],
    ];
    let messages;
    const server = createServer(async (request, response) => {
      ({ messages } = await json(request));
      response.setHeader("Content-Type", "application/json");
      response.end(JSON.stringify({ type: "message", role: "assistant", content: said.shift() }));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close());

    copyFileSync(inRepository("examples/node/agent.mjs"), join(cwd, "agent.mjs"));
    const api = `http://127.0.0.1:${server.address().port}`;
    const env = {
      PATH: process.env.PATH,
      HOME: process.env.HOME,
      ANTHROPIC_BASE_URL: api,
      ANTHROPIC_API_KEY: "decoy",
    };
    const agent = spawn(process.execPath, ["agent.mjs", "scripted"], {
      cwd,
      env,
      stdio: ["pipe", "pipe", 2],
    });
    let output = "";
    agent.stdout.on("data", (data) => {
      output += data;
      if (output.includes("tool:completed py-2.1") && agent.stdin.writable)
        agent.stdin.end("Only from 300.\n");
    });
    assert.deepEqual(await once(agent, "close"), [0, null]);
    const [aborted, typed] = messages[4].content;
    assert.match(
      aborted.content[0].text,
      /^script aborted by host: its turn was reset\nVariables are as/,
    );
    assert.deepEqual(
      [typed.text, messages[6].content[0].content[0].text],
      ["Only from 300.", "[303, 404]"],
    );
    assert(output.endsWith("Two are.\n"));
  });
});

test("the manifest for git URLs agrees with the package's own", () => {
  const read = (path) => JSON.parse(readFileSync(inRepository(path), "utf8"));
  const [root, own] = [read("package.json"), read("bindings/node/package.json")];
  for (const key of ["name", "version", "license", "os", "engines"]) {
    assert.deepEqual(root[key], own[key]);
  }
  for (const key of ["main", "types"]) assert.equal(root[key], `bindings/node/${own[key]}`);
});
