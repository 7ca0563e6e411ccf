/** @import { Level } from "./types.js" */
import { noOthers } from "./checks.js";
import { show } from "./format.js";
import { call, INNER, isConnected } from "./host.js";

/**
 * A line with fields in the host's log, where `console` writes too. With no host it goes to the console.
 * @param {Level} level
 * @param {string} message
 * @param {Record<string, unknown>} [fields]
 */
export function log(level, message, fields = {}) {
  if (!isConnected()) return console[level](message, fields);
  /** @type {[string, string][]} */
  const pairs = Object.entries(fields).map(([key, value]) => [key, show(value)]);
  call((host) => host.log(level, show(message), pairs));
}

/** A Prometheus metric, served under exactly its name. List it in the module's `metrics`. */
export class Metric {
  /** @type {{name: string, labels: string[]}} */
  [INNER];

  /**
   * @param {object} metric
   * @param {string} metric.name
   * @param {"counter" | "gauge" | "histogram"} metric.type
   * @param {string} metric.help
   * @param {string[]} [metric.labels]
   * @param {number[]} [metric.buckets] A histogram's upper bounds.
   * @param {boolean} [metric.onePerKey] For a gauge whose labels carry a state: a key's new series replaces the one
   *   that it set before.
   */
  constructor({ labels = [], ...metric }) {
    this[INNER] = { ...metric, labels };
  }

  /**
   * Adds to a counter, sets a gauge or samples a histogram. A gauge's series goes when the key that set it does.
   * @param {number} value
   * @param {Record<string, string>} [labels] A value for each of its labels.
   */
  measure(value, labels = {}) {
    const { name, labels: declared } = this[INNER];
    const rest = { ...labels };
    const values = declared.map((label) => {
      if (labels[label] === undefined) throw new TypeError(`${name} needs the label "${label}"`);
      delete rest[label];
      return String(labels[label]);
    });
    noOthers(rest, "label");
    call((host) => host.measure(name, values, value));
  }
}
