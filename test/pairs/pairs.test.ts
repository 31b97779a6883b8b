// A sample of what `npm run pairs` runs: the pairs that have gone wrong, and a few more that a seed chooses.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { randomFor } from '../soak/random.ts';
import { operations } from './operations.ts';
import { startPairs } from './pair.ts';

const SEED = 1;
const DRAWN = 8;
/** The first is held at each step that matches. */
const KNOWN: [string, RegExp, string][] = [
  // GC passes a position that has been resolved, and is not yet referred to.
  ['reset', /store\.get|proxy\.shut|detaching/, 'gc'],
  ['reset without a copy', /./, 'gc'],
  ['reset of an adopted database', /proxy\.shut/, 'gc'],
  ['op undo of a reset', /detaching/, 'gc'],
  ['merge preview', /./, 'gc after a write'],
  ['snapshot', /store\.put$/, 'gc after a write'],
  // A copy changes hands, and with it its roles, its cursors and its TTLs.
  ['reset', /moving|attached/, 'sandbox create from a spare'],
  ['reset with a suspended TTL', /moved/, 'release'],
  ['branch delete', /moving/, 'sandbox create from a spare'],
  ['sandbox sweep', /proxy\.evict/, 'read of the past'],
  ['read of the past', /moved/, 'branch delete'],
];

let pairs;
const recorded = new Map();
beforeAll(async () => {
  pairs = await startPairs();
});
afterAll(() => pairs?.[Symbol.asyncDispose]());

async function stepsOf(name) {
  if (!recorded.has(name)) recorded.set(name, await pairs.record(name));
  expect.soft(recorded.get(name).problems, 'alone').toEqual([]);
  return recorded.get(name).steps;
}

test.for(KNOWN)('%s, held at %s, meets %s', async ([first, pattern, second]) => {
  const steps = (await stepsOf(first)).filter((step) => pattern.test(step));
  const meetings = [];
  for (const step of steps) {
    const { problems, meeting } = await pairs.pair(first, step, second);
    expect.soft(problems, step).toEqual([]);
    meetings.push(meeting);
  }
  expect(meetings.filter((meeting) => meeting !== 'not reached')).not.toEqual([]);
});

const random = randomFor(SEED, 'pairs');
const names = random.deal(Object.fromEntries(Object.keys(operations).map((name) => [name, 1])));
const drawn = Array.from({ length: DRAWN }, () => [names.next().value, names.next().value]);

test.for(drawn)('%s, held at some step, meets %s', async ([first, second]) => {
  // An operation that has no step runs whole, before the other.
  const step = randomFor(SEED, first).pick(await stepsOf(first));
  expect((await pairs.pair(first, step, second)).problems, step).toEqual([]);
});
