import assert from "node:assert/strict";
import test from "node:test";
import { runInNewContext } from "node:vm";
import { toCanonicalJson, toExactJson } from "../../lib/esm/idempotency/json.js";
import { parseExactJson } from "../../lib/esm/idempotency/json-parser.js";

test("canonical JSON sorts by UTF-16 code unit and writes numbers in their shortest form", () => {
  const value = {
    "\uffff": 1,
    "😀": 2,
    b: [1e21, 1e-7, -0, 1.5],
    10: 3,
    9: 4,
    a: '"\\\n\x1f\x7f/',
    omitted: undefined,
  };
  const expected = '{"10":3,"9":4,"a":"\\"\\\\\\n\\u001f\x7f/","b":[1e+21,1e-7,0,1.5],"😀":2,"\uffff":1}';
  assert.equal(toCanonicalJson(value), expected);
});

test("every character is quoted as JSON.stringify does", () => {
  for (let code = 0; code <= 0xffff; code++) {
    const text = String.fromCharCode(code);
    assert.equal(toCanonicalJson(text), JSON.stringify(text));
  }
});

test("values of every size are encoded completely, and later calls do not overwrite them", () => {
  const values = Array.from({ length: 60 }, (_, size) => {
    const names = Array.from({ length: size }, (_, n) => `${(n * 37) % 61}!`);
    const text = ["a", "é", "€", '"', "😀"][size % 5].repeat(size ** 2);
    return [names, names.toSorted()].map((order) => Object.fromEntries(order.map((name) => [name, text])));
  });
  const written = values.map(([shuffled]) => toCanonicalJson(shuffled));
  for (const [index, [, sorted]] of values.entries()) assert.equal(written[index], JSON.stringify(sorted));
});

test("a reentrant or failed call does not corrupt other output", () => {
  assert.equal(toCanonicalJson([1, { toJSON: () => toCanonicalJson([2]) }, 3]), '[1,"[2]",3]');
  assert.throws(() => toCanonicalJson([1, Number.NaN]));
  assert.equal(toCanonicalJson([4]), "[4]");
});

test("large integers stay distinct", () => {
  assert.equal(toCanonicalJson([2n ** 53n + 1n, 5n]), "[9007199254740993,5]");
  const text =
    '{"n":[9007199254740993,1.2345678901234567e+30,0.12345678901234566],"s":"\\"9007199254740993"}';
  const expected = {
    n: [9007199254740993n, 1.2345678901234567e30, 0.12345678901234566],
    s: '"9007199254740993',
  };
  assert.deepEqual(parseExactJson(text), expected);
});

test("a payload may contain dates, instances with fields, and objects of another realm", () => {
  class Order {
    id = 1;
  }
  const value = [new Date(0), new Order(), runInNewContext("({ a: [] })"), Object.create(null)];
  assert.equal(toCanonicalJson(value), '["1970-01-01T00:00:00.000Z",{"id":1},{"a":[]},{}]');
  for (const result of [new (class extends Date {})(0), new Order(), [undefined], 5n])
    assert.throws(() => toExactJson(result), TypeError);
});

test("values that JSON.stringify would convert lossily are rejected", () => {
  class Opaque {}
  const cycle = {};
  cycle.left = cycle.right = cycle;
  for (const value of [new Map(), new Set(), /x/, Number.NaN, 1 / 0, Symbol(), cycle, new Opaque()]) {
    assert.throws(() => toCanonicalJson({ value }), /JSON cannot represent/);
  }
});

test("consecutive objects with the same, reordered or different names are each serialized correctly", () => {
  const value = [
    { b: 1, a: 2 },
    { b: 3, a: undefined },
    { a: 4, b: 5 },
    { a: 6, c: 7 },
    { b: 8, a: 9 },
  ];
  assert.equal(toCanonicalJson(value), '[{"a":2,"b":1},{"b":3},{"a":4,"b":5},{"a":6,"c":7},{"a":9,"b":8}]');
  assert.equal(toExactJson(value), JSON.stringify(value));
});
