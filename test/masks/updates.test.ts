import { deserialize } from 'bson';
import { expect, test } from 'vitest';
import { Draft, patchOf } from '../../src/base/bson/patch.ts';
import { checkRandomUpdates } from '../capture/random-updates.ts';
import { dice as diceFor } from '../history/samples.ts';
import { sharedMongod } from '../support/mongod.ts';
import { bytes, definitionOf, sieveFor } from './support.ts';

const NAMES = ['a', 'b', 'c', 'u', 's', '0', '1', 'é', '*'];
const RULES = ['keep', 'keep', 'remove', 'remove', 'scramble', 'email', 'text', { value: { a: [1] } }, { jitter: 3 }];

async function anyMask(dice) {
  const path = () => Array.from({ length: 1 + dice.below(3) }, () => dice.pick(NAMES)).join('.');
  const fields = Object.fromEntries(Array.from({ length: dice.below(8) }, () => [path(), dice.pick(RULES)]));
  const text = JSON.stringify({ collections: { c: { fields } }, keepTypes: dice.oneIn(4) ? ['number'] : [] });
  // Some list a path under one that is removed.
  const sieve = await sieveFor(text).catch(() => undefined);
  return sieve ? { text, sieve: sieve.collection(definitionOf()) } : anyMask(dice);
}

test('a masked difference takes the masked document to the masked result, byte for byte', async () => {
  const updates = [];
  await checkRandomUpdates(sharedMongod().uri, 'documents', 13, 30, (update) => updates.push(update));
  const outcomes = { patched: 0, skipped: 0 };
  for (let seed = 0; seed < 30; seed++) {
    const { text, sieve } = await anyMask(diceFor(seed));
    for (const { id, update, before, after } of updates) {
      const [was, is] = await sieve.documents([before, after]);
      const masked = sieve.update(update);
      expect(masked).not.toBe('read');
      const draft = new Draft(was);
      if (masked !== 'skip') draft.apply(patchOf(sieve.id(id), masked));
      if (!draft.image()?.equals(is)) expect.fail(`${text} with ${JSON.stringify(deserialize(update))}`);
      outcomes[masked === 'skip' ? 'skipped' : 'patched']++;
    }
  }
  expect(outcomes.patched).toBeGreaterThan(5000);
  expect(outcomes.skipped).toBeGreaterThan(100);
});

test('a difference that cannot be masked alone asks for its document', async () => {
  const mask = 'collections: { c: { references: { to.id: d }, fields: { kept: keep } }, d: { sample: 50% } }';
  const sieve = (await sieveFor(mask)).collection(definitionOf());
  const outcome = (diff, more = {}) => sieve.update(bytes({ $v: 2, diff, ...more }));
  const splice = { o: 1, d: Buffer.from('secret') };
  const unmaskable = [
    ...[{ b: { blob: splice } }, { sarea: { scoordinates: { a: true, u0: 1 } } }, { x: { unknown: 'secret' } }],
    ...[{ sto: { u: { id: 1 } } }, { d: { to: false } }, { slist: { a: true, x0: 'secret' } }],
  ];
  expect(unmaskable.map((diff) => outcome(diff))).toEqual(unmaskable.map(() => 'read'));
  expect(outcome({ u: { a: 1 } }, { unknown: 'secret' })).toBe('read');
  expect(outcome({ b: { kept: splice } })).toEqual(bytes({ $v: 2, diff: { b: { kept: splice } } }));
});
