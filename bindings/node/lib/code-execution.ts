import { AsyncResource } from "node:async_hooks";
import type * as addon from "./native.js";
import { type Hooks, request } from "./request.js";
import { Session, watch } from "./session.js";
import type { RunnerOptions, Toolset } from "./toolset.js";
import type { Definition, Reply, ScriptEvent, Wake, WakeAnswer } from "./types.js";
import { camelCased, parseExactly, seconds } from "./values.js";

export interface CodeExecutionOptions extends RunnerOptions {
  /** Gets the wakes that no `wait` is there to collect. Without it, they lead the next reply. */
  onWake?(wake: Wake): WakeAnswer;
  /** Hears of each script and each of its tool calls. */
  onEvent?(event: ScriptEvent): void;
  /** The `wait_ms` of a call that gives none. */
  defaultWaitMs?: number;
}

/** What all turns of one agent need. */
interface Agent {
  engine: addon.Engine;
  native: addon.Agent;
  hooks: Hooks;
}

/** One turn of the model. When it ends or is reset, the script that it waits on is aborted. */
export class Turn implements Disposable, AsyncDisposable {
  readonly #agent: Agent;
  readonly #turn: addon.Turn;
  readonly #unwatch: () => void;

  /** @internal */
  constructor(agent: Agent, signal?: AbortSignal) {
    this.#agent = agent;
    this.#turn = agent.native.turn();
    this.#unwatch = watch(signal, () => this.#turn.end());
  }

  /** Takes the model's input: an object, or its JSON text. Bad input gets a reply too. */
  call(input: unknown): Promise<Reply> {
    const { engine, native, hooks } = this.#agent;
    const json = () => (typeof input === "string" ? input : JSON.stringify(input ?? null));
    return request((to) => engine.call(to, native, this.#turn, json()), { ...hooks, owner: this });
  }

  /** Later calls are refused. */
  end(): void {
    this.#unwatch();
    this.#turn.end();
  }

  /** Ends the calls made so far, and lets the turn run again. */
  reset(): void {
    this.#turn.reset();
  }

  [Symbol.dispose](): void {
    this.end();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.end();
  }
}

/** One agent's tool. Give the model its `definition`, and pass the model's input to `call`. */
export class CodeExecution extends Session {
  readonly #agent: Agent;

  /** @internal */
  constructor(engine: addon.Engine, tools: Toolset, options: CodeExecutionOptions) {
    const { label = "", workspace, defaultWaitMs, onWake, onEvent } = options;
    const wants = { wantsWakes: !!onWake, wantsProgress: !!onEvent };
    const defaultWait = seconds(defaultWaitMs);
    const native = engine.agent(tools.native, { label, workspace, defaultWait, ...wants });
    super(engine, native);
    // Wakes and events come to the agent's latest call, but run in the agent's own async context.
    const scope = new AsyncResource("toolcell");
    const hooks: Hooks = {
      onCall: tools.onCall,
      onWake: (json) => scope.runInAsyncScope(() => onWake?.(camelCased(parseExactly(json)))),
      onEvent: (json) => scope.runInAsyncScope(() => onEvent?.(camelCased(JSON.parse(json)))),
    };
    this.#agent = { engine, native, hooks };
  }

  get definition(): Definition {
    return JSON.parse(this.#agent.native.definition());
  }

  /** A call in a turn of its own. The signal aborts its script, and the reply says so. */
  async call(input: unknown, options: { signal?: AbortSignal } = {}): Promise<Reply> {
    const turn = this.turn(options);
    return turn.call(input).finally(() => turn.end());
  }

  /** The signal ends the turn. */
  turn({ signal }: { signal?: AbortSignal } = {}): Turn {
    return new Turn(this.#agent, signal);
  }
}
