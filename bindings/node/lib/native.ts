// The classes of `src/lib.rs`.

// The bridge's `mailbox.rs` describes these three types.
type Kind = "done" | "failed" | "released" | "call" | "cancel" | "wake" | "event" | "output";
export type Status = "ok" | "failed" | "unanswered";
export type Message = [
  Kind,
  ticket: number,
  id: number,
  name: string,
  text: string,
  Buffer[] | null,
];
type To = [to: Mailbox, ticket: number];

export interface Mailbox {
  read(): Message[];
  release(id: number): boolean;
  answer(
    id: number,
    text: string,
    status: Status,
    structured?: string,
    media?: [string, Uint8Array][],
  ): void;
}

export interface Engine {
  start(...to: To): void;
  close(...to: To): void;
  servers(path: string, deny: readonly string[], ...to: To): object;
  useFiles(files: Workspace, path: string | null, data: Uint8Array | null, ...to: To): void;
}

export interface Toolset {
  names(): [tool: string, python: string][];
}

export interface Workspace {
  path(): string;
}

export interface Session {
  busy(): boolean;
  dispose(): void;
  workspace(): Workspace;
}

export interface ExecRequest {
  timeLimit?: number;
  streams: boolean;
  isBackground: boolean;
  log?: string;
}

export interface Runner extends Session {
  exec(
    code: string,
    tools: Toolset,
    request: ExecRequest,
    ...to: To
  ): { begin(): void; abort(reason: string): void };
  abort(reason: string): void;
}

export interface Turn {
  end(): void;
  reset(): void;
}

export interface Agent extends Session {
  listen(...to: To): void;
  definition(): string;
  call(input: string, turn: Turn, ...to: To): void;
  turn(): Turn;
}

export const native: {
  closeAll(): void;
  Mailbox: new (notify: () => void) => Mailbox;
  Engine: new (settings: string) => Engine;
  Toolset: new (tools: string, servers: object[]) => Toolset;
  Runner: new (engine: Engine, label: string, workspace?: string) => Runner;
  Agent: new (
    engine: Engine,
    tools: Toolset,
    label: string,
    workspace: string | undefined,
    defaultWait: number | undefined,
    wants: [wakes: boolean, events: boolean],
  ) => Agent;
} = require("./toolcell.node");
