// What runners and code_execution tools have in common.

import type * as native from "./native.js";
import { type Hooks, request } from "./request.js";
import type { ExecResult, WorkspaceFile } from "./types.js";
import { describe, refusal, seconds } from "./values.js";

/** The scripts' working directory. These methods never follow a link that a script made. */
export class Workspace {
  readonly #engine: native.Engine;
  readonly #files: native.Workspace;

  /** @internal */
  constructor(engine: native.Engine, files: native.Workspace) {
    this.#engine = engine;
    this.#files = files;
  }

  get path(): string {
    return this.#files.path();
  }

  /** Makes any missing folders above the file. */
  async write(path: string, data: string | Uint8Array): Promise<void> {
    const bytes = data instanceof Uint8Array ? data : Buffer.from(data);
    await request((to) => this.#engine.write(to, this.#files, path, bytes));
  }

  read(path: string): Promise<Buffer> {
    return request((to) => this.#engine.read(to, this.#files, path));
  }

  /** The regular files at any depth. */
  list(): Promise<WorkspaceFile[]> {
    return request((to) => this.#engine.list(to, this.#files));
  }
}

export abstract class Session implements Disposable, AsyncDisposable {
  readonly #engine: native.Engine;
  readonly #native: native.Session;

  /** @internal */
  constructor(engine: native.Engine, session: native.Session) {
    this.#engine = engine;
    this.#native = session;
  }

  /** Whether a script is running. */
  get busy(): boolean {
    return this.#native.busy();
  }

  /** The scripts' working directory. A temporary one is removed at `dispose`. */
  get workspace(): Workspace {
    return new Workspace(this.#engine, this.#native.workspace());
  }

  /** Stops its scripts, ends its interpreters, and refuses all later work. */
  dispose(): void {
    this.#native.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.dispose();
  }
}

/** @internal Calls `stop` once the signal is aborted. The returned function unsubscribes. */
export function watch(signal: AbortSignal | undefined, stop: () => void): () => void {
  if (signal?.aborted) stop();
  else signal?.addEventListener("abort", stop, { once: true });
  return () => signal?.removeEventListener("abort", stop);
}

/** @internal */
export interface Script {
  code: string;
  tools: native.Toolset;
  hooks: Hooks;
  timeLimitMs?: number;
  log?: string;
  signal?: AbortSignal;
}

/** @internal It never throws or rejects, whatever `prepare` does. */
export async function exec(
  engine: native.Engine,
  runner: native.Runner,
  prepare: () => Script,
): Promise<ExecResult> {
  let unwatch = () => {};
  try {
    const { code, tools, hooks, timeLimitMs, log, signal } = prepare();
    if (typeof code !== "string") throw new TypeError(`its code is ${typeof code}, not a string`);
    if (signal && !signal.addEventListener) throw new TypeError("`signal` is not an AbortSignal");
    const [streams, isBackground] = [!!hooks.onOutput, !!hooks.onWake];
    const script = { code, timeLimit: seconds(timeLimitMs), log, streams, isBackground };
    const submit = (to: native.To) => {
      const work = engine.exec(to, runner, tools, script);
      unwatch = watch(signal, () => work.abort(describe(signal?.reason)));
      // The library's thread would otherwise race with what the host does on this tick.
      Promise.resolve().then(() => work.begin());
    };
    hooks.owner = runner;
    return await request<ExecResult>(submit, hooks);
  } catch (error) {
    return refusal(error);
  } finally {
    unwatch();
  }
}
