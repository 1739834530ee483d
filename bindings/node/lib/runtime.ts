import { CodeExecution, type CodeExecutionOptions } from "./code-execution.js";
import { newEngine } from "./engines.js";
import type * as addon from "./native.js";
import { request } from "./request.js";
import { exec, Session } from "./session.js";
import { McpServers, type RunnerOptions, type Toolset, Toolsets } from "./toolset.js";
import type { ExecResult, Settings } from "./types.js";
import { encodeSettings, refuseOthers } from "./values.js";

export interface ExecOptions {
  timeLimitMs?: number;
  /** Aborts the script. The promise still resolves, to its result. */
  signal?: AbortSignal;
  /** Gets the output as it comes. */
  onOutput?(stream: "stdout" | "stderr", text: string): void;
}

/** One agent's interpreter and workspace. It runs one script at a time, and variables last. */
export class Runner extends Session {
  readonly #engine: addon.Engine;
  readonly #runner: addon.Runner;
  readonly #tools: Toolset;

  /** @internal */
  constructor(engine: addon.Engine, tools: Toolset, options: RunnerOptions) {
    const runner = engine.runner(options.label ?? "", options.workspace);
    super(engine, runner);
    this.#engine = engine;
    this.#runner = runner;
    this.#tools = tools;
  }

  /** Claims the runner at once. Every ending is a result, so it never rejects. */
  exec(code: string, options: ExecOptions = {}): Promise<ExecResult> {
    return exec(this.#engine, this.#runner, () => {
      const { timeLimitMs, signal, onOutput, ...others } = options;
      refuseOthers(others);
      const hooks = { onCall: this.#tools.onCall, onOutput };
      return { code, tools: this.#tools.native, hooks, timeLimitMs, signal };
    });
  }

  /** Settles the running script. None of its calls reaches a handler afterwards. */
  abort(reason = "no reason was given"): void {
    this.#runner.abort(String(reason));
  }
}

/** Settings, one warm Python process and a few spare interpreters. It serves many runners. */
export class Runtime implements AsyncDisposable {
  readonly #engine: addon.Engine;
  readonly #toolsets = new Toolsets();

  constructor(settings: Settings = {}) {
    this.#engine = newEngine(encodeSettings(settings));
  }

  /** Starts Python now and not at the first script. It rejects if that fails. */
  start(): Promise<void> {
    return request((to) => this.#engine.start(to));
  }

  runner(options: RunnerOptions = {}): Runner {
    return new Runner(this.#engine, this.#toolsets.of(options), options);
  }

  /** One agent's `code_execution` tool. */
  codeExecution(options: CodeExecutionOptions = {}): CodeExecution {
    return new CodeExecution(this.#engine, this.#toolsets.of(options), options);
  }

  /** Starts the servers of an MCP configuration, outside the sandbox, and waits for them. */
  async mcpServers(
    config: string,
    { deny = [] }: { deny?: readonly string[] } = {},
  ): Promise<McpServers> {
    const [servers, failures] = await request<[object, [string, string][]]>((to) =>
      this.#engine.servers(to, config, deny),
    );
    return new McpServers(servers, Object.fromEntries(failures));
  }

  /** Ends every script and server, and removes the temporary workspaces. */
  close(): Promise<void> {
    return request((to) => this.#engine.close(to));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
