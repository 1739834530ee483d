// Makes runtimes, and ends their processes when Node, or the worker thread, exits.

import { type Engine, native } from "./native.js";
import { describe } from "./values.js";

process.once("exit", () => native.closeAll());

export function newEngine(settings: string): Engine {
  try {
    return new native.Engine(settings);
  } catch (error) {
    throw new TypeError(describe(error));
  }
}
