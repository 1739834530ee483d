/** Bytes, or a text such as "512MiB". */
export type Size = number | string;

export interface Settings {
  /** CPython 3.10 or later. Default: `python3` on `PATH`. */
  python?: string;
  /** Modules that every session starts with. */
  preload?: readonly string[];
  /** `false` makes every session import pandas and the like by itself. */
  warmImports?: boolean;
  /** Where imports are remembered. Default: `~/.cache/toolcell`. */
  cacheFolder?: string;
  /** Variables that scripts get beyond a short allowlist. */
  env?: Readonly<Record<string, string | undefined>>;
  /** `false` gives scripts all of the host's own access. */
  sandbox?: boolean;
  allowRead?: readonly string[];
  allowWrite?: readonly string[];
  allowNet?: boolean;
  /** `false` loses all variables at an abort or a crash. */
  rollback?: boolean;
  rollbackLimit?: Size;
  timeLimitMs?: number;
  graceMs?: number;
  toolTimeoutMs?: number;
  startTimeoutMs?: number;
  idleReclaimMs?: number;
  memoryLimit?: Size;
  totalMemoryLimit?: Size;
  fileLimit?: Size;
  processLimit?: number;
  callLimit?: number;
  outputLimit?: Size;
  sourceLimit?: Size;
  argumentLimit?: Size;
  replyLimit?: Size;
  spares?: number;
  keepWorkspaces?: boolean;
  agentIdleReclaimMs?: number;
  textLimit?: number;
  backgroundLimit?: number;
  backgroundTimeLimitMs?: number;
  wakeLimit?: number;
  wakeIntervalMs?: number;
  logLimit?: Size;
  tailLimit?: number;
}

/** An image that a script showed, or a binary part of a tool's result. */
export interface Media<Data extends Uint8Array = Buffer> {
  mimeType: string;
  data: Data;
}

export interface ScriptToolResult {
  text: string;
  /** Raises `ToolError` in the script. */
  isError?: boolean;
  /** The script's `.structured`, as JSON. `true` takes the `structuredContent` of `text`. */
  structuredJson?: string | boolean;
  media?: readonly Media<Uint8Array>[];
}

export interface CallContext {
  /** Aborted when the script no longer waits for the answer. */
  readonly signal: AbortSignal;
}

/** An integer that a number cannot hold exactly is a `bigint`. */
export type Arguments = Record<string, unknown>;
export type ToolAnswer = string | ScriptToolResult | PromiseLike<string | ScriptToolResult>;

export interface ToolDescription {
  description?: string;
  /** The JSON Schema that arguments are checked against. */
  schema?: object;
  /** Such a tool has no timeout, and stops the script's clock. */
  waitsOnPerson?: boolean;
  /** After a bad ending, the model is not warned of its calls. */
  readOnly?: boolean;
}

export interface Tool extends ToolDescription {
  name: string;
  handler(args: Arguments, context: CallContext): ToolAnswer;
}

export interface CallRecord {
  tool: string;
  /** The start of their JSON text. */
  arguments: string;
  durationMs: number;
  /** `unknown` means sent and never answered. */
  status: "ok" | "error" | "unsent" | "unknown";
}

export interface ExecResult {
  stdout: string;
  stderr: string;
  returnCode: number;
  outcome: "finished" | "timed_out" | "aborted" | "crashed" | "not_run";
  /** True unless the script ran to its end or unwound by itself. */
  aborted: boolean;
  /** What became of the runner's variables. */
  state: "kept" | "rolled_back" | "lost";
  /** What a rollback could not put back: closed files, pipes and sockets, and ended children. */
  missing: string[];
  /** The `repr` of a final expression. */
  value: string | null;
  /** The last 1,000. */
  calls: CallRecord[];
  callCount: number;
  images: Media[];
  durationMs: number;
  /** The end of a background script's output. */
  tail?: string;
}

export interface WorkspaceFile {
  path: string;
  size: number;
}

/** The tool as the Anthropic API takes it. */
export interface Definition {
  name: string;
  description: string;
  input_schema: { type: "object"; properties: Record<string, unknown> };
}

/** The answer to one call by the model. `text` and `images` are for the model. */
export interface Reply {
  text: string;
  isError: boolean;
  images: Media[];
  files: WorkspaceFile[];
  scriptId: string | null;
  result: ExecResult | null;
}

/** A background script wants attention. `text` is for the model. A failure has no `line`. */
export interface Wake {
  scriptId: string;
  text: string;
  payload: unknown;
  line: number | null;
  elapsedMs: number;
}

/** A text refuses the wake, and is raised in the script. */
// biome-ignore lint/suspicious/noConfusingVoidType: a handler need not return anything
export type WakeAnswer = string | null | void | PromiseLike<string | null | void>;

/** A script, or one of its tool calls, has begun or ended. */
export interface ScriptEvent {
  kind: "tool:started" | "tool:completed" | "tool:failed";
  id: string;
  scriptId: string;
  tool: string;
  durationMs: number | null;
}
