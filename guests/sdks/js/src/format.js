// Values as text for the log.

/**
 * The WIT's bindings run in a realm of their own, so their errors are no instances of this one's Error.
 * @param {unknown} value
 * @returns {value is Error}
 */
export function isError(value) {
  return value instanceof Error || Object.prototype.toString.call(value) === "[object Error]";
}

/**
 * One value, on one line. It never throws, so that logging cannot fail a reconcile.
 * @param {unknown} value
 * @returns {string}
 */
export function show(value) {
  try {
    if (typeof value !== "object" || isError(value) || value instanceof RegExp) return String(value);
    return JSON.stringify(value, (_key, item) => {
      if (item instanceof Map || item instanceof Set) return [...item];
      return typeof item === "bigint" || isError(item) ? String(item) : item;
    });
  } catch {
    return Object.prototype.toString.call(value);
  }
}

/**
 * The arguments of a `console` method, with placeholders such as `%s` filled in.
 * @param {unknown[]} values
 */
export function format(values) {
  const [first, ...rest] = values;
  if (typeof first !== "string" || rest.length === 0) return values.map(show).join(" ");
  const filled = first.replace(/%[sdifjoOc%]/g, (placeholder) => {
    if (placeholder === "%%") return "%";
    if (rest.length === 0) return placeholder;
    const text = show(rest.shift());
    if (placeholder === "%i") return String(parseInt(text));
    return placeholder === "%c" ? "" : text;
  });
  return [filled, ...rest.map(show)].join(" ");
}
