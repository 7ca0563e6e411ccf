/** @import * as wit from "./wit.js" */
import { milliseconds, noOthers } from "./checks.js";
import { parse } from "./json.js";

/** Fails a reconcile or a review on purpose. Any other exception does too, but is logged as a crash, with its stack. */
export class Failure extends Error {
  /**
   * @param {string} message
   * @param {object} [options]
   * @param {boolean} [options.terminal] Do not retry until something that the reconcile read changes.
   * @param {number} [options.withinMs] Retry within this long, however long the backoff has grown.
   * @param {unknown} [options.cause]
   */
  constructor(message, { terminal = false, withinMs, cause, ...rest } = {}) {
    noOthers(rest);
    super(message, cause === undefined ? {} : { cause });
    this.name = "Failure";
    this.terminal = terminal;
    this.withinMs = withinMs === undefined ? undefined : milliseconds(withinMs, "withinMs");
  }
}

/** A call to the host failed. It never means "there are no objects", so never delete anything because of one. */
export class HostError extends Failure {
  /**
   * @param {wit.Error["tag"]} type
   * @param {string} message
   * @param {{code?: number, reason?: string, details?: any}} [status]
   */
  constructor(type, message, { code, reason, details } = {}) {
    super(message);
    this.name = "HostError";
    /** A case of the WIT's `error`, which explains each. */
    this.type = type;
    /** The HTTP status, if the API server gave this answer. */
    this.code = code;
    this.reason = reason;
    this.details = details;
  }

  /** Whether the object changed since it was read, or exists already. The next reconcile will see that. */
  get isConflict() {
    return this.code === 409;
  }

  /** Whether a write was aimed at an object that does not exist. */
  get isNotFound() {
    return this.code === 404;
  }
}

/** @param {wit.Error} error */
export function fromHost(error) {
  if (error.tag !== "api") return new HostError(error.tag, error.val);
  const { message, code, reason, details } = error.val;
  return new HostError("api", message, { code, reason, details: details === undefined ? undefined : parse(details) });
}
