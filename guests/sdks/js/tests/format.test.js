import assert from "node:assert/strict";
import { test } from "node:test";

import { format } from "../src/format.js";

test("console arguments become one line", () => {
  assert.equal(format(["%s has %i%%", "a", 2.5, { b: new Set([1n]) }, null]), 'a has 2% {"b":["1"]} null');
  assert.equal(format(["100%% %s"]), "100%% %s");
  assert.equal(format([new RangeError("far"), undefined]), "RangeError: far undefined");
});

test("a value that has no JSON does not throw", () => {
  const loop = {};
  loop.loop = loop;
  assert.equal(format([loop]), "[object Object]");
});
