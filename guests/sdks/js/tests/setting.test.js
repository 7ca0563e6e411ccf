import assert from "node:assert/strict";
import { test } from "node:test";

import { setting } from "../src/index.js";

const check = setting.object({
  name: setting.string(),
  mode: setting.oneOf(["fast", "safe"], { default: "safe" }),
  ports: setting.list(setting.integer(), { default: [] }),
  weights: setting.optional(setting.map(setting.number())),
  tls: setting.object({ on: setting.boolean({ default: true }) }),
});

test("defaults fill in what is absent", () => {
  const expected = { name: "", mode: "safe", ports: [], weights: undefined, tls: { on: true } };
  assert.deepEqual(check({ name: "" }, ""), expected);
  assert.deepEqual(check({ name: "", weights: null }, ""), expected);
});

test("given values are kept, falsy ones too", () => {
  const given = { name: "a", mode: "fast", ports: [0], weights: { a: 0.5 }, tls: { on: false } };
  assert.deepEqual(check(given, ""), given);
});

test("a mistake names its key", () => {
  for (const [config, message] of [
    [[], "the config: expected an object, not []"],
    [{}, "name: expected a string, but it is missing"],
    [{ name: null }, "name: expected a string, not null"],
    [{ name: "a", mode: "slow" }, 'mode: expected one of fast, safe, not "slow"'],
    [{ name: "a", ports: [1, 1.5] }, "ports[1]: expected an integer below 2^53, not 1.5"],
    [{ name: "a", weights: { b: "1" } }, 'weights.b: expected a number, not "1"'],
    [{ name: "a", tls: { constructor: true } }, "tls.constructor: unknown key, expected on"],
  ]) {
    assert.throws(() => check(config, ""), { name: "Failure", message });
  }
});

test("a bare default is refused with the way to write it", () => {
  assert.throws(() => setting.string("x"), /\{ default: "x" \}/);
  assert.throws(() => setting.object({ a: "x" }), /"a" needs a setting/);
});
