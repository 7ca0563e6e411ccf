// JSON whose integers past 2^53 are bigints, so that they come back unchanged.

const LONG_NUMBER = /(?:^|[\s:,[])-?\d{16}/;

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  // A reviver is many times slower, and few documents need one.
  return LONG_NUMBER.test(text) ? JSON.parse(text, reviveInteger) : JSON.parse(text);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function reviveInteger(_key, value, context) {
  const source = context?.source ?? "";
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function stringify(value) {
  let text;
  try {
    text = JSON.stringify(value);
  } catch {
    const { rawJSON } = /** @type {JSON & {rawJSON(text: string): unknown}} */ (JSON);
    text = JSON.stringify(value, (_key, item) => (typeof item === "bigint" ? rawJSON(String(item)) : item));
  }
  if (text === undefined) throw new TypeError(`expected a JSON value, not ${typeof value}`);
  return text;
}
