// Ties the engine's globals to the host. They are replaced before any other code loads, as libraries keep references.

import { format, isError } from "../src/format.js";
import { call, isConnected } from "../src/host.js";
import { log } from "../src/report.js";

const LEVELS = /** @type {const} */ ({
  debug: "debug",
  trace: "debug",
  log: "info",
  info: "info",
  dir: "info",
  table: "info",
  warn: "warn",
  error: "error",
});

/** @param {(error: Error) => string} stackOf */
export function routeConsole(stackOf) {
  for (const method of /** @type {(keyof typeof LEVELS)[]} */ (Object.keys(LEVELS))) {
    const duringBuild = console[method].bind(console);
    console[method] = (/** @type {any[]} */ ...values) => {
      if (!isConnected()) return duringBuild(format(values));
      const error = method === "trace" ? new Error() : values.find(isError);
      log(LEVELS[method], format(values), error ? { stack: stackOf(error) } : {});
    };
  }
  console.assert = (holds, ...values) => {
    if (!holds) console.error(values.length > 0 ? `Assertion failed: ${format(values)}` : "Assertion failed");
  };
}

/** The engine's own generator is part of the snapshot, so every reconcile could draw the same numbers. */
export function routeRandom() {
  const duringBuild = Math.random;
  let pool = new DataView(new ArrayBuffer(0));
  let used = 0;
  Math.random = () => {
    if (!isConnected()) return duringBuild();
    if (used === pool.byteLength) {
      [pool, used] = [new DataView(call((host) => host.random(256)).slice().buffer), 0];
    }
    used += 8;
    return ((pool.getUint32(used - 8) >>> 11) * 2 ** 32 + pool.getUint32(used - 4)) / 2 ** 53;
  };
}

/**
 * What a scheduled callback throws has no caller to reach.
 * @param {(error: unknown) => void} escaped
 */
export function guardCallbacks(escaped) {
  /** @type {Record<string, any>} */
  const globals = globalThis;
  for (const name of ["setTimeout", "setInterval", "queueMicrotask"]) {
    const schedule = globals[name];
    globals[name] = (/** @type {(...values: unknown[]) => unknown} */ callback, /** @type {unknown[]} */ ...rest) => {
      const guarded = async (/** @type {unknown[]} */ ...values) => {
        try {
          await callback(...values);
        } catch (error) {
          escaped(error);
        }
      };
      return schedule(guarded, ...rest);
    };
  }
}
