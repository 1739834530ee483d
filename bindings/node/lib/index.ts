/// <reference lib="esnext.disposable" preserve="true" />

export { CodeExecution, type CodeExecutionOptions, Turn } from "./code-execution.js";
export {
  type BackgroundExecOptions,
  buildInjectedTools,
  type InjectedTool,
  type PyExecOptions,
  PyRunner,
  type PyRunnerOptions,
  type ScriptToolCallHandler,
} from "./py-runner.js";
export { type ExecOptions, Runner, Runtime } from "./runtime.js";
export { Workspace } from "./session.js";
export { McpServers, type RunnerOptions } from "./toolset.js";
export type * from "./types.js";
