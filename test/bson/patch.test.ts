import { Binary, deserialize, serialize } from 'bson';
import { expect, test } from 'vitest';
import { Draft, patchOf } from '../../src/base/bson/patch.ts';

const bson = (value) => Buffer.from(serialize(value));
const patch = (diff, more = {}) => patchOf(bson({ shard: 1, _id: 1 }), bson({ $v: 2, diff, ...more }));
const binary = (...bytes) => new Binary(Buffer.from(bytes), 7);
const BASE = { _id: 1, a: 1, o: { x: 1 }, r: [1, { y: 1 }], c: binary(1, 2, 3) };

function applied(...diffs) {
  const draft = new Draft(bson(BASE));
  for (const diff of diffs) draft.apply(patch(diff));
  return draft.image();
}

test('a patch holds the _id alone, and the difference as it came', () => {
  expect(deserialize(patch({ u: { a: 2 } }))).toEqual({ _id: 1, d: { u: { a: 2 } } });
});

test.each([
  ['a shorter binary value', { b: { c: { o: 1, d: binary(9) } } }, { ...BASE, c: binary(1, 9) }],
  ['a longer one', { b: { c: { o: 3, d: binary(9) } } }, { ...BASE, c: binary(1, 2, 3, 9) }],
  ['a longer array', { sr: { a: true, l: 4 } }, { ...BASE, r: [1, { y: 1 }, null, null] }],
  ['a shorter array', { sr: { a: true, l: 1, u0: 5 } }, { ...BASE, r: [5] }],
  ['a new field under u', { u: { n: 1 }, i: { m: 2 } }, { ...BASE, n: 1, m: 2 }],
  ['a missing _id', { d: { _id: false } }, BASE],
])('it applies %s', (_, diff, expected) => {
  expect(applied(diff)).toEqual(bson(expected));
});

test.each([
  ['a section', () => patch({ x: { a: 1 } })],
  ['a section inside a field', () => patch({ so: { uu: { a: 1 } } })],
  ['a part of an array', () => patch({ sr: { a: true, d0: 1 } })],
  ['a part of a binary difference', () => patch({ b: { c: { o: 0, d: binary(), l: 1 } } })],
  ['a version', () => patch({}, { $v: 3 })],
  ['a field beside the difference', () => patch({}, { more: 1 })],
])('%s that is unknown makes no patch', (_, make) => {
  expect(make()).toBeUndefined();
});

test.each([
  { d: { missing: false } },
  { smissing: { i: { x: 1 } } },
  { sa: { i: { x: 1 } } },
  { so: { a: true, u0: 1 } },
  { sr: { i: { x: 1 } } },
  { sr: { a: true, s2: { i: { x: 1 } } } },
  { sr: { a: true, u9999999: 1 } },
  { b: { a: { o: 0, d: binary() } } },
  { b: { c: { o: 4, d: binary(1) } } },
])('%j does not fit, and no later patch hides that', (diff) => {
  expect(applied(diff, { i: { z: 1 } })).toBeUndefined();
});
