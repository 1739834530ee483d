// Reads the library's messages on the event loop, and calls the host's handlers.

import { AsyncResource } from "node:async_hooks";
import { StringDecoder } from "node:string_decoder";
import { type Mailbox, type Message, native, type Status } from "./native.js";
import type { Arguments, CallContext, ScriptToolResult, WakeAnswer } from "./types.js";
import { describe, parseExactly, refuseOthers } from "./values.js";

/** The host's callbacks for one request. */
export interface Listeners {
  onCall?(name: string, args: Arguments, context: CallContext): unknown;
  onWake?(json: string): WakeAnswer;
  onEvent?(json: string): void;
  onOutput?(stream: "stdout" | "stderr", text: string): void;
}

interface Ticket {
  listeners: Listeners;
  /** Carries the caller's `AsyncLocalStorage` context. */
  scope: AsyncResource;
  decoders?: Record<string, StringDecoder>;
  /** Only a request that has a result keeps the process alive. */
  settle?: [(text: string, blobs: Buffer[]) => void, (error: Error) => void];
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

const tickets = new Map<number, Pick<WeakRef<Ticket>, "deref">>();
const calls = new Map<number, Context>();
const mailbox = new native.Mailbox(() => mailbox.read().forEach(receive));
const keepAlive = setInterval(() => {}, 1 << 30).unref();
let lastTicket = 0;
let awaited = 0;

type Send = (to: Mailbox, ticket: number) => void;

function enter(ticket: Pick<WeakRef<Ticket>, "deref">, send: Send): void {
  lastTicket = (lastTicket + 1) >>> 0;
  send(mailbox, lastTicket);
  tickets.set(lastTicket, ticket);
}

/**
 * The listeners are called only while the returned value is held. They often refer to the agent that
 * they listen to, which could never be collected if they were held here.
 */
export function listen(listeners: Listeners, send: Send): object {
  const ticket = { listeners, scope: new AsyncResource("toolcell") };
  enter(new WeakRef(ticket), send);
  return ticket;
}

/** `send` is called before this returns. */
export function request<T>(
  listeners: Listeners,
  send: Send,
  read: (text: string, blobs: Buffer[]) => T,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const settle: Ticket["settle"] = [(text, blobs) => resolve(read(text, blobs)), reject];
    const ticket = { listeners, scope: new AsyncResource("toolcell"), settle };
    enter({ deref: () => ticket }, send);
    if (awaited++ === 0) keepAlive.ref();
  });
}

function receive(message: Message): void {
  const [kind, number, id, , text, blobs] = message;
  const ticket = tickets.get(number)?.deref();
  if (kind === "released") tickets.delete(number);
  if (!ticket) return;
  if (kind === "released") {
    if (ticket.settle && --awaited === 0) keepAlive.unref();
  } else if (kind === "done") {
    ticket.settle?.[0](text, blobs ?? []);
  } else if (kind === "failed") {
    ticket.settle?.[1](new Error(text));
  } else if (kind === "cancel") {
    calls.get(id)?.cancel();
  } else {
    ticket.scope.runInAsyncScope(kind === "call" ? call : notify, null, ticket, message);
  }
}

async function call({ listeners }: Ticket, [, , id, name, text]: Message): Promise<void> {
  if (!mailbox.release(id)) return;
  const context = new Context();
  calls.set(id, context);
  let failure: Status = "failed";
  try {
    const answer = await listeners.onCall?.(name, parseExactly(text), context);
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

async function notify(ticket: Ticket, [kind, , id, name, text, blobs]: Message): Promise<void> {
  const { onWake, onEvent, onOutput } = ticket.listeners;
  try {
    if (kind === "wake") {
      const refusal = await onWake?.(text);
      const isRefused = typeof refusal === "string";
      mailbox.answer(id, isRefused ? refusal : "", isRefused ? "failed" : "ok");
    } else if (kind === "event") {
      await onEvent?.(text);
    } else {
      mailbox.answer(id, "", "ok");
      ticket.decoders ??= { stdout: new StringDecoder(), stderr: new StringDecoder() };
      const decoded = ticket.decoders[name]?.write(blobs?.[0] ?? "");
      if (decoded) await onOutput?.(name as "stdout" | "stderr", decoded);
    }
  } catch (error) {
    if (kind === "wake") mailbox.answer(id, describe(error), "failed");
    else process.emitWarning(`a toolcell listener failed: ${describe(error)}`);
  }
}
