import { CodeExecution, type CodeExecutionOptions } from "./code-execution.js";
import { newEngine } from "./engines.js";
import { exec, Interpreted } from "./interpreted.js";
import * as addon from "./native.js";
import { type Listeners, request } from "./port.js";
import type { ExecResult, Settings, Tool } from "./types.js";
import { encodeSettings, encodeTool, refuseOthers } from "./values.js";

/** The servers of an MCP configuration. Put it in a list of tools. */
export class McpServers {
  /** @internal */
  readonly native: object;
  /** Why each server that did not start failed, by name. */
  readonly failures: Readonly<Record<string, string>>;

  /** @internal */
  constructor(native: object, failures: Record<string, string>) {
    this.native = native;
    this.failures = failures;
  }
}

export interface RunnerOptions {
  tools?: readonly (Tool | McpServers)[];
  /** Names it in logs. */
  label?: string;
  /** A folder, in place of a new temporary one. It is never removed. */
  workspace?: string;
}

export interface ExecOptions {
  timeLimitMs?: number;
  /** Aborts the script. The promise still resolves, to its result. */
  signal?: AbortSignal;
  /** Gets the output as it comes. */
  onOutput?(stream: "stdout" | "stderr", text: string): void;
}

/** @internal */
export interface Toolset {
  native: addon.Toolset;
  onCall: Listeners["onCall"];
}

type Tools = readonly (Tool | McpServers)[];

/** What is made of a list of tools. It holds none of them, as a handler may refer to its agent. */
interface Catalog {
  native: addon.Toolset;
  given: WeakRef<Tool | McpServers>[];
  /** Each tool's place in the list, by name. */
  places: Map<string, number>;
}

function catalogOf(given: Tools): Catalog {
  const [places, described, servers] = [new Map<string, number>(), [] as object[], [] as object[]];
  given.forEach((tool, place) => {
    if (tool instanceof McpServers) servers.push(tool.native);
    else if (typeof tool?.handler !== "function") throw new TypeError("a tool needs a handler");
    else if (places.has(tool.name)) throw new TypeError(`two tools are named ${tool.name}`);
    else {
      places.set(tool.name, place);
      described.push(encodeTool(tool, tool.name));
    }
  });
  const native = new addon.native.Toolset(JSON.stringify(described), servers);
  return { native, given: given.map((tool) => new WeakRef(tool)), places };
}

/** One agent's interpreter and workspace. It runs one script at a time, and variables last. */
export class Runner extends Interpreted {
  readonly #runner: addon.Runner;
  readonly #tools: Toolset;

  /** @internal */
  constructor(engine: addon.Engine, tools: Toolset, options: RunnerOptions) {
    const runner = new addon.native.Runner(engine, options.label ?? "", options.workspace);
    super(engine, runner);
    this.#runner = runner;
    this.#tools = tools;
  }

  /** Claims the runner at once. Every ending is a result, so it never rejects. */
  exec(code: string, options: ExecOptions = {}): Promise<ExecResult> {
    return exec(this.#runner, () => {
      const { timeLimitMs, signal, onOutput, ...others } = options;
      refuseOthers(others);
      const listeners = { onCall: this.#tools.onCall, onOutput };
      return { code, tools: this.#tools.native, listeners, timeLimitMs, signal };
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
  /** The last list of tools, as most hosts give every runner the same. */
  #last?: Catalog;

  constructor(settings: Settings = {}) {
    this.#engine = newEngine(encodeSettings(settings));
  }

  /** Starts Python now and not at the first script. It rejects if that fails. */
  start(): Promise<void> {
    return request(
      {},
      (...to) => this.#engine.start(...to),
      () => {},
    );
  }

  runner(options: RunnerOptions = {}): Runner {
    return new Runner(this.#engine, this.#toolset(options), options);
  }

  /** One agent's `code_execution` tool. */
  codeExecution(options: CodeExecutionOptions = {}): CodeExecution {
    return new CodeExecution(this.#engine, this.#toolset(options), options);
  }

  /** Starts the servers of an MCP configuration, outside the sandbox, and waits for them. */
  mcpServers(
    config: string,
    { deny = [] }: { deny?: readonly string[] } = {},
  ): Promise<McpServers> {
    let servers: object;
    const send = (to: addon.Mailbox, ticket: number) => {
      servers = this.#engine.servers(config, deny, to, ticket);
    };
    return request({}, send, (failures) => new McpServers(servers, JSON.parse(failures)));
  }

  /** Ends every script and server, and removes the temporary workspaces. */
  close(): Promise<void> {
    return request(
      {},
      (...to) => this.#engine.close(...to),
      () => {},
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #toolset(options: RunnerOptions): Toolset {
    if (Array.isArray(options)) throw new TypeError("give the tools as { tools: [...] }");
    const tools: Tools = [...(options.tools ?? [])];
    if (
      this.#last?.given.length !== tools.length ||
      this.#last.given.some((tool, place) => tool.deref() !== tools[place])
    ) {
      this.#last = catalogOf(tools);
    }
    const { native, places } = this.#last;
    const named = (name: string) => tools[places.get(name) ?? -1] as Tool | undefined;
    return { native, onCall: (name, args, context) => named(name)?.handler(args, context) };
  }
}
