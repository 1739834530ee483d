// The classes of the addon in `src/`.

export type Status = "ok" | "failed" | "unanswered";
/** Where a request's events go. */
export type To = [Mailbox, listener: object];

export interface Mailbox {
  /** Returns whether more events are to come. */
  deliver(): boolean;
  release(id: number): boolean;
  answer(
    id: number,
    text: string,
    status: Status,
    structured?: string,
    media?: [string, Uint8Array][],
  ): void;
}

export interface Script {
  code: string;
  timeLimit?: number;
  streams: boolean;
  isBackground: boolean;
  log?: string;
}

export interface AgentOptions {
  label: string;
  workspace?: string;
  defaultWait?: number;
  wantsWakes: boolean;
  wantsProgress: boolean;
}

export interface Engine {
  runner(label: string, workspace?: string): Runner;
  agent(tools: Toolset, options: AgentOptions): Agent;
  start(to: To): void;
  close(to: To): void;
  servers(to: To, config: string, deny: readonly string[]): void;
  exec(to: To, runner: Runner, tools: Toolset, script: Script): Work;
  call(to: To, agent: Agent, turn: Turn, input: string): void;
  list(to: To, files: Workspace): void;
  read(to: To, files: Workspace, path: string): void;
  write(to: To, files: Workspace, path: string, data: Uint8Array): void;
}

export interface Work {
  begin(): void;
  abort(reason: string): void;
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

export interface Runner extends Session {
  abort(reason: string): void;
}

export interface Turn {
  end(): void;
  reset(): void;
}

export interface Agent extends Session {
  definition(): string;
  turn(): Turn;
}

export const native: {
  closeAll(): void;
  Mailbox: new (notify: () => void) => Mailbox;
  Engine: new (settings: string) => Engine;
  Toolset: new (tools: string, servers: object[]) => Toolset;
} = require("./toolcell.node");
