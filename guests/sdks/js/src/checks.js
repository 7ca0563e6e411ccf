// Checks for the mistakes that only a type checker would otherwise catch, as many projects run none.

/**
 * Refuses the keys that are left over when the known ones are taken out. A misspelt `dryRun` must not write.
 * @param {object} rest
 * @param {string} [what]
 */
export function noOthers(rest, what = "option") {
  const [key] = Object.keys(rest);
  if (key !== undefined) throw new TypeError(`unknown ${what} "${key}"`);
}

/**
 * @param {number} value
 * @param {string} name
 */
export function milliseconds(value, name) {
  if (!Number.isFinite(value)) throw new TypeError(`${name} must be a number of milliseconds, not ${value}`);
  // A deadline that has passed means at once.
  return Math.min(Math.max(Math.ceil(value), 0), Number.MAX_SAFE_INTEGER);
}
