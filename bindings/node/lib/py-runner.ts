// A runner in the shape of `PyRunner` of anima-research/agent-framework.

import { newEngine } from "./engines.js";
import * as addon from "./native.js";
import { request } from "./request.js";
import type { ExecOptions } from "./runtime.js";
import { exec, Session } from "./session.js";
import type {
  Arguments,
  CallContext,
  ExecResult,
  Settings,
  ToolAnswer,
  ToolDescription,
  WakeAnswer,
} from "./types.js";
import { encodeSettings, encodeTool, parseExactly, refuseOthers } from "./values.js";

export type ScriptToolCallHandler = (
  name: string,
  args: Arguments,
  context: CallContext,
) => ToolAnswer;

export interface PyRunnerOptions extends Settings {
  onToolCall: ScriptToolCallHandler;
  label?: string;
  /** A folder, in place of a new temporary one. It is never removed. */
  workspace?: string;
  /** The same as `python`. */
  pythonPath?: string;
  /** The same as `timeLimitMs`. */
  scriptTimeoutMs?: number;
  /** The same as `toolTimeoutMs`. */
  toolCallTimeoutMs?: number;
  /** The same as `graceMs`. */
  cancelGraceMs?: number;
  /** Gives scripts all of `process.env` but `HOME` and `TMPDIR`, secrets too. */
  inheritEnv?: boolean;
}

export interface InjectedTool extends ToolDescription {
  pyName: string;
  toolName: string;
}

export interface BackgroundExecOptions {
  /** The file that the output is appended to. */
  logPath?: string | null;
  lifetimeMs?: number;
  onWake(line: number, payload: unknown): WakeAnswer;
}

export interface PyExecOptions extends Omit<ExecOptions, "timeLimitMs"> {
  /** In place of the runner's time limit. */
  deadlineMs?: number;
}

/** Gives each tool a Python name of its own. One named `code_execution` is left out. */
export function buildInjectedTools(
  tools: Iterable<string | (ToolDescription & { name: string })>,
): InjectedTool[] {
  const given = Array.from(tools, (tool) => (typeof tool === "string" ? { name: tool } : tool));
  const toolset = new addon.native.Toolset(JSON.stringify(given.map(({ name }) => ({ name }))), []);
  const names = new Map(toolset.names());
  return given.flatMap(({ name, ...described }) => {
    const pyName = names.get(name);
    return names.delete(name) && pyName ? [{ pyName, toolName: name, ...described }] : [];
  });
}

/** A runtime without runners stays warm for this long. */
const LINGER_MS = 60_000;

interface Shared {
  engine: addon.Engine;
  runners: number;
  closing?: NodeJS.Timeout;
}

const runtimes = new Map<string, Shared>();
const collected = new FinalizationRegistry(leave);
/** The last catalog, as most hosts give every script the same. */
let last: { tools: readonly InjectedTool[]; json: string; toolset: addon.Toolset } | undefined;

function leave(settings: string): void {
  const shared = runtimes.get(settings);
  if (!shared || --shared.runners > 0) return;
  shared.closing = setTimeout(() => {
    runtimes.delete(settings);
    request((to) => shared.engine.close(to));
  }, LINGER_MS).unref();
}

function toolsetOf(tools: readonly InjectedTool[]): addon.Toolset {
  if (last?.tools.length !== tools.length || last.tools.some((tool, at) => tool !== tools[at])) {
    if (!tools.every((tool) => tool.toolName))
      throw new TypeError("make its tools with buildInjectedTools");
    const json = JSON.stringify(tools.map((tool) => encodeTool(tool, tool.toolName, tool.pyName)));
    const toolset = last?.json === json ? last.toolset : new addon.native.Toolset(json, []);
    last = { tools: [...tools], json, toolset };
  }
  return last.toolset;
}

/** One agent's interpreter and workspace. Runners with equal settings share a runtime. */
export class PyRunner extends Session {
  readonly #engine: addon.Engine;
  readonly #runner: addon.Runner;
  readonly #settings: string;
  readonly #onToolCall: ScriptToolCallHandler;
  readonly #timeLimitMs?: number;

  constructor(options: PyRunnerOptions) {
    const { onToolCall, label, workspace, inheritEnv, pythonPath, ...more } = options;
    const { scriptTimeoutMs, timeLimitMs, toolCallTimeoutMs, cancelGraceMs, ...rest } = more;
    if (typeof onToolCall !== "function") throw new TypeError("onToolCall must be a function");
    const inherited = inheritEnv && { ...process.env, HOME: undefined, TMPDIR: undefined };
    const settings = encodeSettings({
      ...rest,
      python: pythonPath ?? rest.python,
      toolTimeoutMs: toolCallTimeoutMs ?? rest.toolTimeoutMs,
      graceMs: cancelGraceMs ?? rest.graceMs,
      idleReclaimMs: rest.idleReclaimMs === 0 ? Infinity : rest.idleReclaimMs,
      env: { ...inherited, ...rest.env },
    });
    const shared = runtimes.get(settings) ?? { engine: newEngine(settings), runners: 0 };
    const runner = shared.engine.runner(label ?? "", workspace);
    super(shared.engine, runner);
    runtimes.set(settings, shared);
    shared.runners++;
    clearTimeout(shared.closing);
    collected.register(this, settings, this);
    this.#engine = shared.engine;
    this.#runner = runner;
    this.#settings = settings;
    this.#onToolCall = onToolCall;
    this.#timeLimitMs = scriptTimeoutMs ?? timeLimitMs;
  }

  /** Claims the runner at once. Every ending is a result, so it never rejects. */
  exec(
    code: string,
    tools: readonly InjectedTool[] = [],
    background?: BackgroundExecOptions | null,
    options: PyExecOptions = {},
  ): Promise<ExecResult> {
    const onWake = (json: string) => {
      const { line, payload } = parseExactly(json);
      return background?.onWake(line, payload);
    };
    return exec(this.#engine, this.#runner, () => {
      const { deadlineMs, signal, onOutput, ...others } = options;
      refuseOthers(others);
      if (background && !background.onWake)
        throw new TypeError("its third argument needs `onWake`");
      return {
        code,
        tools: toolsetOf(tools),
        hooks: {
          onCall: (name, args, context) => this.#onToolCall(name, args, context),
          onOutput,
          onWake: background ? onWake : undefined,
        },
        timeLimitMs: deadlineMs ?? background?.lifetimeMs ?? this.#timeLimitMs,
        log: background?.logPath ?? undefined,
        signal,
      };
    });
  }

  /** Settles the running script. None of its calls reaches `onToolCall` afterwards. */
  abort(reason = "no reason was given"): void {
    this.#runner.abort(String(reason));
  }

  override dispose(): void {
    super.dispose();
    if (collected.unregister(this)) leave(this.#settings);
  }
}
