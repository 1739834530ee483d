// Converts values on their way to and from the library.

import type { ExecResult, Settings, ToolDescription } from "./types.js";

// biome-ignore lint/suspicious/noExplicitAny: the library's JSON has the shape that is read here
type Json = any;

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const BIG = "\0bigint";

/** `JSON.parse`, but an integer that a number would round becomes a `bigint`. */
export function parseExactly(text: string): Json {
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  const mark = (token: string) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token))
      ? JSON.stringify({ [BIG]: token })
      : token;
  return JSON.parse(text.replace(TOKENS, mark), (_, value) =>
    value?.[BIG] ? BigInt(value[BIG]) : value,
  );
}

const camelCase = (name: string) => name.replace(/_(.)/g, (_, first) => first.toUpperCase());

export function camelCased(fields: Json): Json {
  return Object.fromEntries(
    Object.entries(fields).map(([name, value]) => [camelCase(name), value]),
  );
}

export const seconds = (milliseconds?: number | null): number | undefined =>
  milliseconds == null ? undefined : Math.min(milliseconds / 1000, 1e30);

/** A misspelt option must not pass in silence. */
export function refuseOthers(others: object): void {
  const [name] = Object.keys(others);
  if (name) throw new TypeError(`\`${name}\` is not one of the known fields`);
}

/** Equal settings give equal texts. */
export function encodeSettings(settings: Settings): string {
  // JSON has neither, and would make a null of them, which stands for the default.
  const finite = (value: unknown) =>
    value === Infinity ? 1e30 : Number.isNaN(value) || value === -Infinity ? String(value) : value;
  const given = Object.entries(settings).filter(([, value]) => value != null);
  const sorted = given.sort(([a], [b]) => (a < b ? -1 : 1));
  return JSON.stringify(Object.fromEntries(sorted.map(([name, value]) => [name, finite(value)])));
}

export function encodeTool(tool: ToolDescription, name: string, python?: string): object {
  const misnamed = ["inputSchema", "input_schema", "parameters"].find((key) => key in tool);
  if (misnamed && !tool.schema) throw new TypeError(`${name}: give \`${misnamed}\` as \`schema\``);
  const { description, schema, waitsOnPerson: waits_on_person, readOnly: read_only } = tool;
  return { name, function: python, description, schema, waits_on_person, read_only };
}

/** The result of an exec that was given invalid arguments. */
export const refusal = (error: unknown): ExecResult => ({
  stdout: "",
  stderr: `script not run: ${describe(error)}\n`,
  returnCode: 1,
  outcome: "not_run",
  aborted: true,
  state: "kept",
  missing: [],
  value: null,
  calls: [],
  callCount: 0,
  images: [],
  durationMs: 0,
});

export function describe(error: unknown): string {
  try {
    return String(error instanceof Error ? error.message || error.name : error);
  } catch {
    return "an error that has no text";
  }
}
