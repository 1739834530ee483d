// The tools that a runner or an agent is given, as the library needs them.

import * as addon from "./native.js";
import type { Hooks } from "./request.js";
import type { Tool } from "./types.js";
import { encodeTool } from "./values.js";

/** The servers of an MCP configuration. Put it in a list of tools. */
export class McpServers {
  /** @internal */
  readonly native: object;
  /** Why each server that did not start failed, by name. */
  readonly failures: Readonly<Record<string, string>>;

  /** @internal */
  constructor(native: object, failures: Record<string, string>) {
    this.native = native;
    this.failures = failures;
  }
}

export interface RunnerOptions {
  tools?: readonly (Tool | McpServers)[];
  /** Names it in logs. */
  label?: string;
  /** A folder, in place of a new temporary one. It is never removed. */
  workspace?: string;
}

/** @internal */
export interface Toolset {
  native: addon.Toolset;
  onCall: Hooks["onCall"];
}

type Tools = readonly (Tool | McpServers)[];

/** A list of tools, converted. It holds them weakly, as a handler may refer to its agent. */
interface Catalog {
  native: addon.Toolset;
  given: WeakRef<Tool | McpServers>[];
  /** Each tool's place in the list, by name. */
  places: Map<string, number>;
}

function catalogOf(given: Tools): Catalog {
  const [places, described, servers] = [new Map<string, number>(), [] as object[], [] as object[]];
  given.forEach((tool, place) => {
    if (tool instanceof McpServers) servers.push(tool.native);
    else if (typeof tool?.handler !== "function") throw new TypeError("a tool needs a handler");
    else if (places.has(tool.name)) throw new TypeError(`two tools are named ${tool.name}`);
    else {
      places.set(tool.name, place);
      described.push(encodeTool(tool, tool.name));
    }
  });
  const native = new addon.native.Toolset(JSON.stringify(described), servers);
  return { native, given: given.map((tool) => new WeakRef(tool)), places };
}

/**
 * It remembers the last list of tools, as most hosts give every runner the same.
 * @internal
 */
export class Toolsets {
  #last?: Catalog;

  of(options: RunnerOptions): Toolset {
    if (Array.isArray(options)) throw new TypeError("give the tools as { tools: [...] }");
    const tools: Tools = [...(options.tools ?? [])];
    if (
      this.#last?.given.length !== tools.length ||
      this.#last.given.some((tool, place) => tool.deref() !== tools[place])
    ) {
      this.#last = catalogOf(tools);
    }
    const { native, places } = this.#last;
    const named = (name: string) => tools[places.get(name) ?? -1] as Tool | undefined;
    return { native, onCall: (name, args, context) => named(name)?.handler(args, context) };
  }
}
