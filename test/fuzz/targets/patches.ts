// A document, followed by updates as the oplog holds them.
import assert from 'node:assert/strict';
import { Binary, serialize } from 'bson';
import { Draft, patchOf } from '../../../src/base/bson/patch.ts';
import { closingOffset, elements } from '../../../src/base/bson/raw.ts';
import { unlessRefused } from '../refusals.ts';

const bson = (value) => Buffer.from(serialize(value));
const ID = bson({ _id: 1 });
const wide = Object.fromEntries(Array.from({ length: 34 }, (_, n) => [n, null]));
const base = bson({ _id: 1, a: 1, b: 'two', o: { x: 1 }, r: [1, { y: 2 }, [3]], c: new Binary(Buffer.of(1, 2), 7) });
const diffs = [
  { d: { a: false }, u: { b: 2 }, i: { n: true, _id: 1 } },
  { so: { i: wide }, sr: { a: true, l: 2, u0: 'x', s1: { u: { y: 3 } } } },
  { b: { c: { o: 1, d: new Binary(Buffer.of(5, 6)) } }, sr: { a: true, u4: 1 } },
  { so: { d: { x: false }, i: { 3: 1 } } },
];
const sequence = (some) => Buffer.concat([base, ...some.map((diff) => bson({ $v: 2, diff }))]);

export const seeds = [...diffs.map((diff) => sequence([diff])), sequence(diffs)];

function split(input) {
  const documents = [];
  for (let at = 0; at < input.length; at += documents.at(-1).length)
    documents.push(input.subarray(at, closingOffset(input, at) + 1));
  const [image, ...updates] = documents;
  return { image, patches: updates.map((update) => patchOf(ID, update)) };
}

export function run(input) {
  const given = Buffer.from(input);
  const { image, patches = [] } = unlessRefused(['INVALID_DOCUMENT'], () => split(input)) ?? {};
  if (patches.length === 0 || patches.includes(undefined)) return false;
  const together = new Draft(image);
  let stepwise = image;
  for (const patch of patches) {
    together.apply(patch);
    const draft = new Draft(stepwise);
    draft.apply(patch);
    stepwise = draft.image();
  }
  // Where a chain is cut must not matter, unless a version on the way was too large to store.
  if (stepwise) assert.ok(together.image()?.equals(stepwise));
  if (stepwise) assert.equal(elements(stepwise).at(-1)?.end ?? 4, stepwise.length - 1);
  assert.ok(given.equals(input));
  return stepwise !== undefined;
}
