import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const inRepository = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const python = inRepository("target/env/venv/bin/python");

// Otherwise every runtime would warm what the user has imported.
process.env.XDG_CACHE_HOME = "/dev/null";

export function folder(t) {
  const path = mkdtempSync(join(tmpdir(), "toolcell-test-"));
  t.after(() => rmSync(path, { recursive: true }));
  return path;
}

export async function eventually(holds) {
  for (const began = Date.now(); !holds(); await sleep(2)) assert(Date.now() - began < 60_000);
}

export function isAlive(pid) {
  try {
    return !readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ");
  } catch {
    return false;
  }
}

export function deferred() {
  const parts = {};
  return Object.assign(new Promise((resolve) => Object.assign(parts, { resolve })), parts);
}

export function assertAborted(result, text) {
  assert.deepEqual([result.outcome, result.returnCode, result.aborted], ["aborted", 1, true]);
  assert(result.stderr.startsWith(text), result.stderr);
}
