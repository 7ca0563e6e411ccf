// The types of a module's config. A setting with no default is required.

/** @import { Config, Setting } from "./types.js" */
import { noOthers } from "./checks.js";
import { Failure } from "./errors.js";
import { stringify } from "./json.js";

/**
 * @param {{default?: string}} [options]
 * @returns {Setting<string>}
 */
export function string(options) {
  return checked("a string", (value) => typeof value === "string", options);
}

/**
 * @param {{default?: number}} [options]
 * @returns {Setting<number>}
 */
export function number(options) {
  return checked("a number", (value) => typeof value === "number", options);
}

/**
 * @param {{default?: number}} [options]
 * @returns {Setting<number>}
 */
export function integer(options) {
  return checked("an integer below 2^53", Number.isSafeInteger, options);
}

/**
 * @param {{default?: boolean}} [options]
 * @returns {Setting<boolean>}
 */
export function boolean(options) {
  return checked("true or false", (value) => typeof value === "boolean", options);
}

/**
 * @template {string} const T
 * @param {readonly T[]} choices
 * @param {{default?: NoInfer<T>}} [options]
 * @returns {Setting<T>}
 */
export function oneOf(choices, options) {
  return checked(`one of ${choices.join(", ")}`, (value) => choices.includes(value), options);
}

/**
 * @template T
 * @param {Setting<T>} item
 * @param {{default?: NoInfer<T>[]}} [options]
 * @returns {Setting<T[]>}
 */
export function list(item, options) {
  /** @type {Setting<unknown[]>} */
  const items = checked("a list", Array.isArray, options);
  return (value, path) => items(value, path).map((each, index) => item(each, `${path}[${index}]`));
}

/**
 * An object with any keys.
 * @template T
 * @param {Setting<T>} item
 * @param {{default?: Record<string, NoInfer<T>>}} [options]
 * @returns {Setting<Record<string, T>>}
 */
export function map(item, options) {
  const members = checked("an object", isObject, options);
  return (value, path) =>
    Object.fromEntries(Object.entries(members(value, path)).map(([key, each]) => [key, item(each, join(path, key))]));
}

/**
 * An object with these keys and no others. An absent one is empty, so that its members' defaults hold.
 * @template {Record<string, Setting<unknown>>} S
 * @param {S} settings
 * @returns {Setting<Config<S>>}
 */
export function object(settings) {
  const known = Object.keys(settings);
  const notSetting = known.find((key) => typeof settings[key] !== "function");
  if (notSetting) throw new TypeError(`"${notSetting}" needs a setting, such as setting.string({ default: "..." })`);
  const members = checked("an object", isObject, { default: {} });
  return (value, path) => {
    const given = new Map(Object.entries(members(value, path)));
    const unknown = [...given.keys()].find((key) => !known.includes(key));
    if (unknown !== undefined) {
      throw new Failure(`${join(path, unknown)}: unknown key, expected ${known.join(" or ") || "none"}`);
    }
    const values = known.map((key) => [key, settings[key](given.get(key), join(path, key))]);
    return Object.fromEntries(values);
  };
}

/**
 * Undefined if it is absent or null.
 * @template T
 * @param {Setting<T>} setting
 * @returns {Setting<T | undefined>}
 */
export function optional(setting) {
  return (value, path) => (value === undefined || value === null ? undefined : setting(value, path));
}

/**
 * @param {string} expected
 * @param {(value: any) => boolean} fits
 * @param {{default?: unknown}} [options]
 * @returns {Setting<any>}
 */
function checked(expected, fits, options = {}) {
  if (!isObject(options)) throw new TypeError(`write a default as { default: ${stringify(options)} }`);
  const { default: fallback, ...rest } = options;
  noOthers(rest);
  return (value = fallback, path) => {
    if (fits(value)) return value;
    const found = value === undefined ? "but it is missing" : `not ${stringify(value)}`;
    throw new Failure(`${path || "the config"}: expected ${expected}, ${found}`);
  };
}

/** @param {unknown} value */
function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * @param {string} path
 * @param {string} key
 */
function join(path, key) {
  return path ? `${path}.${key}` : key;
}
