// Makes a source map into a table that a guest can look a line up in with no decoding. It runs in the build.

const BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/**
 * The `lines` of a `LineTable`.
 * @param {string} mappings
 */
export function decodeLines(mappings) {
  let [file, line] = [0, 1];
  return mappings.split(";").map((segments) => {
    /** @type {number[]} */
    const spans = [];
    let column = 0;
    for (const segment of segments.split(",").filter(Boolean)) {
      const [columns, files, lines] = decodeNumbers(segment);
      column += columns;
      if (files === undefined) continue;
      file += files;
      line += lines;
      if (spans.at(-2) !== file || spans.at(-1) !== line) spans.push(column, file, line);
    }
    return spans;
  });
}

/**
 * Each digit holds five bits and says whether more follow. A number's lowest bit is its sign.
 * @param {string} segment
 */
function decodeNumbers(segment) {
  const numbers = [];
  let [value, shift] = [0, 0];
  for (const letter of segment) {
    const digit = BASE64.indexOf(letter);
    value |= (digit & 31) << shift;
    shift += 5;
    if (digit < 32) {
      numbers.push(value & 1 ? -(value >>> 1) : value >>> 1);
      [value, shift] = [0, 0];
    }
  }
  return numbers;
}
