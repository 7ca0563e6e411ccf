import assert from "node:assert/strict";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { parse, stringify } from "../src/json.js";

// The guest's engine gives access to a number's text. Node.js 20 has that behind a flag.
if (!("rawJSON" in JSON)) {
  setFlagsFromString("--harmony-json-parse-with-source");
  globalThis.JSON = runInNewContext("JSON");
}

test("numbers and nulls come back unchanged", () => {
  for (const text of [
    '{"a":9007199254740993,"b":[-9223372036854775808,null,-0.25,1e+300],"c":"x: 9007199254740993"}',
    "9007199254740993",
    '{"__proto__":18446744073709551615}',
  ]) {
    assert.equal(stringify(parse(text)), text);
  }
});

test("only an integer that a number cannot hold is a bigint", () => {
  const values = parse("[9007199254740991, 9007199254740992, 1e20]");
  assert.deepEqual([...values], [9007199254740991, 9007199254740992n, 1e20]);
});

test("what has no JSON is refused", () => {
  const loop = {};
  loop.loop = loop;
  assert.throws(() => stringify(loop), /circular/);
  assert.throws(() => stringify(undefined), /expected a JSON value/);
});
