// Submits requests to the library, and calls the host's hooks with their events.

import { AsyncResource } from "node:async_hooks";
import { native, type Status, type To } from "./native.js";
import type { Arguments, CallContext, ScriptToolResult, WakeAnswer } from "./types.js";
import { describe, parseExactly, refuseOthers } from "./values.js";

/** The host's callbacks for one request. */
export interface Hooks {
  onCall?(name: string, args: Arguments, context: CallContext): unknown;
  onWake?(json: string): WakeAnswer;
  onEvent?(json: string): void;
  onOutput?(stream: "stdout" | "stderr", text: string): void;
  /** It is held while the request's script runs, as collecting it would abort that. */
  owner?: object;
}

/** Most handlers never look at their signal, and making one takes as long as the call. */
class Context implements CallContext {
  #controller?: AbortController;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  cancel(): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(new Error("the script no longer waits for this call"));
  }
}

const calls = new Map<number, Context>();
/** It keeps the process alive while any request has events to come. */
const keepAlive = setInterval(() => {}, 1 << 30).unref();
const mailbox = new native.Mailbox(() => {
  if (!mailbox.deliver()) keepAlive.unref();
});

/** `submit` is called before this returns. */
export function request<T = void>(submit: (to: To) => void, hooks: Hooks = {}): Promise<T> {
  return new Promise((resolve, reject) => {
    submit([mailbox, new Request(hooks, resolve, reject)]);
    keepAlive.ref();
  });
}

/** The listener for one request. `src/mailbox.rs` calls it, in the requester's async context. */
class Request<T> extends AsyncResource {
  constructor(
    readonly hooks: Hooks,
    readonly resolve: (result: T) => void,
    readonly reject: (error: Error) => void,
  ) {
    super("toolcell");
  }

  onCall(id: number, name: string, args: string): void {
    if (mailbox.release(id)) this.runInAsyncScope(call, null, this.hooks, id, name, args);
  }

  onCancel(id: number): void {
    calls.get(id)?.cancel();
  }

  onOutput(id: number, stream: "stdout" | "stderr", text: string): void {
    mailbox.answer(id, "", "ok");
    this.#tell(() => this.hooks.onOutput?.(stream, text));
  }

  onProgress(event: string): void {
    this.#tell(() => this.hooks.onEvent?.(event));
  }

  async onWake(id: number, wake: string): Promise<void> {
    try {
      const refusal = await this.runInAsyncScope(() => this.hooks.onWake?.(wake));
      const isRefused = typeof refusal === "string";
      mailbox.answer(id, isRefused ? refusal : "", isRefused ? "failed" : "ok");
    } catch (error) {
      mailbox.answer(id, describe(error), "failed");
    }
  }

  async #tell(hook: () => unknown): Promise<void> {
    try {
      await this.runInAsyncScope(hook);
    } catch (error) {
      process.emitWarning(`a toolcell listener failed: ${describe(error)}`);
    }
  }
}

async function call(hooks: Hooks, id: number, name: string, args: string): Promise<void> {
  const context = new Context();
  calls.set(id, context);
  let failure: Status = "failed";
  try {
    const answer = await hooks.onCall?.(name, parseExactly(args), context);
    failure = "unanswered";
    if (typeof answer === "string") mailbox.answer(id, answer, "ok");
    else answerFully(id, answer as ScriptToolResult | undefined);
  } catch (error) {
    mailbox.answer(id, describe(error), failure);
  } finally {
    calls.delete(id);
  }
}

function answerFully(id: number, answer?: ScriptToolResult): void {
  if (typeof answer?.text !== "string") {
    const given = answer === null ? "null" : typeof answer;
    throw new TypeError(`it is ${given}, not a string or { text }`);
  }
  const { text, isError, structuredJson, media, ...others } = answer;
  refuseOthers(others);
  const structured =
    structuredJson === true ? JSON.stringify(JSON.parse(text).structuredContent) : structuredJson;
  const parts = media?.map((part): [string, Uint8Array] => [part.mimeType, part.data]);
  mailbox.answer(id, text, isError ? "failed" : "ok", structured || undefined, parts);
}
