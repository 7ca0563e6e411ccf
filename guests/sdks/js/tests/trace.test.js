import assert from "node:assert/strict";
import { test } from "node:test";

import { decodeLines } from "../component/lines.js";
import { explain } from "../component/trace.js";

const table = {
  bundle: "bundle.js",
  files: ["", "node_modules/dep/index.js", "guest.ts"],
  lines: [
    [0, 0, 9],
    [0, 1, 40],
    [2, 2, 7, 10, 2, 8],
  ],
};
const thrown = (stack, options) => Object.assign(new TypeError("bad", options), { stack });

test("a source map becomes one span for each run of a source line", () => {
  assert.deepEqual(decodeLines("AAAA,EAAE,EACA;;ICgBA,C,CDDA"), [[0, 0, 1, 4, 0, 2], [], [4, 1, 18, 6, 0, 17]]);
});

test("the place is the user's own, below the SDK and dependencies", () => {
  const error = thrown("call@bundle.js:1:5\nload@bundle.js:2:1\nasync*run/<@bundle.js:3:11\nx@initializer.js:3:1\n");
  assert.deepEqual(explain(error, table), {
    message: "TypeError: bad (guest.ts:8)",
    stack: "at load (node_modules/dep/index.js:40)\nat guest.ts:8",
  });
});

test("causes follow", () => {
  const error = thrown("a@bundle.js:3:10", { cause: thrown("b@bundle.js:3:11") });
  assert.equal(explain(error, table).stack, "at a (guest.ts:7)\ncaused by TypeError: bad\nat b (guest.ts:8)");
});

test("what is not an Error is shown as it is", () => {
  assert.deepEqual(explain({ code: 1 }, table), { message: '{"code":1}', stack: "" });
});
