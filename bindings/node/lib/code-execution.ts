import { type Listeners, listen, request } from "./dispatcher.js";
import * as addon from "./native.js";
import { Session, watch } from "./session.js";
import type { RunnerOptions, Toolset } from "./toolset.js";
import type { Definition, Reply, ScriptEvent, Wake, WakeAnswer } from "./types.js";
import { camelCased, parseExactly, readReply, seconds } from "./values.js";

export interface CodeExecutionOptions extends RunnerOptions {
  /** Gets the wakes that no `wait` is there to collect. Without it, they lead the next reply. */
  onWake?(wake: Wake): WakeAnswer;
  /** Hears of each script and each of its tool calls. */
  onEvent?(event: ScriptEvent): void;
  /** The `wait_ms` of a call that gives none. */
  defaultWaitMs?: number;
}

/** One turn of the model. When it ends or is reset, the script that it waits on is aborted. */
export class Turn implements Disposable, AsyncDisposable {
  readonly #agent: addon.Agent;
  readonly #listeners: Listeners;
  readonly #turn: addon.Turn;
  readonly #unwatch: () => void;

  /** @internal */
  constructor(agent: addon.Agent, listeners: Listeners, signal?: AbortSignal) {
    this.#agent = agent;
    // A call's listeners keep this from being collected, which would end it.
    this.#listeners = Object.assign({ turn: this }, listeners);
    this.#turn = agent.turn();
    this.#unwatch = watch(signal, () => this.#turn.end());
  }

  /** Takes the model's input: an object, or its JSON text. Bad input gets a reply too. */
  call(input: unknown): Promise<Reply> {
    const send = (to: addon.Mailbox, ticket: number) => {
      const json = typeof input === "string" ? input : JSON.stringify(input ?? null);
      this.#agent.call(json, this.#turn, to, ticket);
    };
    return request(this.#listeners, send, readReply);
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
  readonly #agent: addon.Agent;
  /** Every call gets these. They hold the hooks, so that those last while a script runs. */
  readonly #listeners: Listeners;

  /** @internal */
  constructor(engine: addon.Engine, tools: Toolset, options: CodeExecutionOptions) {
    const { label = "", workspace, defaultWaitMs, onWake, onEvent } = options;
    const [wait, wants] = [seconds(defaultWaitMs), [!!onWake, !!onEvent] as [boolean, boolean]];
    const agent = new addon.native.Agent(engine, tools.native, label, workspace, wait, wants);
    super(engine, agent);
    this.#agent = agent;
    const hooks = {
      onWake: (json: string) => onWake?.(camelCased(parseExactly(json))),
      onEvent: (json: string) => onEvent?.(camelCased(JSON.parse(json))),
    };
    const held = listen(hooks, agent.listen.bind(agent));
    this.#listeners = Object.assign({ onCall: tools.onCall }, { held });
  }

  get definition(): Definition {
    return JSON.parse(this.#agent.definition());
  }

  /** A call in a turn of its own. The signal aborts its script, and the reply says so. */
  async call(input: unknown, options: { signal?: AbortSignal } = {}): Promise<Reply> {
    const turn = this.turn(options);
    return turn.call(input).finally(() => turn.end());
  }

  /** The signal ends the turn. */
  turn({ signal }: { signal?: AbortSignal } = {}): Turn {
    return new Turn(this.#agent, this.#listeners, signal);
  }
}
