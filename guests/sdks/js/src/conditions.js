// Standard conditions in `status.conditions`, whose lastTransitionTime moves only with their status.

/** @import { Condition, Resource } from "./types.js" */

/** The most bytes that the API server takes. */
const MAX_MESSAGE_BYTES = 32768;

/**
 * The object's condition of that type.
 * @param {Resource & {status?: any}} object
 * @param {string} type
 * @returns {Condition | undefined}
 */
export function find(object, type) {
  return object.status?.conditions?.find((/** @type {Condition} */ condition) => condition.type === type);
}

/**
 * Adds or updates a condition in `object`, with its generation. Write it with `replaceStatus`.
 * @param {Resource & {status?: any}} object
 * @param {{type: string, status: boolean | Condition["status"], reason: string, message?: string}} condition
 * @param {{now?: Date}} [options]
 * @returns {boolean} Whether it is new, or its status changed.
 */
export function set(object, { type, status, reason, message = "" }, { now = new Date() } = {}) {
  if (typeof status === "boolean") status = status ? "True" : "False";
  if (!["True", "False", "Unknown"].includes(status)) {
    throw new TypeError(`a condition's status is a boolean, "True", "False" or "Unknown", not ${status}`);
  }
  const old = find(object, type);
  const changed = old?.status !== status;
  const generation = object.metadata?.generation;
  const condition = {
    type,
    status,
    reason,
    message: shorten(message),
    ...(generation ? { observedGeneration: generation } : {}),
    lastTransitionTime: (!changed && old?.lastTransitionTime) || now.toISOString().replace(/\.\d+/, ""),
  };
  const all = ((object.status ??= {}).conditions ??= []);
  all[old ? all.indexOf(old) : all.length] = condition;
  return changed;
}

/** @param {string} message */
function shorten(message) {
  const bytes = new TextEncoder().encode(message);
  if (bytes.length <= MAX_MESSAGE_BYTES) return message;
  let end = MAX_MESSAGE_BYTES;
  // Back to the first byte of a character.
  while (bytes[end] >> 6 === 0b10) end--;
  return new TextDecoder().decode(bytes.subarray(0, end));
}
