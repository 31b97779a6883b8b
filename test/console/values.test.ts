// The console's model of a value, between the server's JSON and the text that goes back.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { remarkOn } from '../../console/values/difference.ts';
import { storedValue } from '../../console/values/model.ts';
import { textOf } from '../../console/values/text.ts';
import { parseValue } from '../../src/base/bson/parse.ts';
import { showValue } from '../../src/features/merge/diff/overview.ts';
import { anyValue, oddValue, SEED } from '../bson/samples.ts';

const sent = (value) => JSON.parse(JSON.stringify(showValue(value)));

test('any value reads back from its text as the same bytes', async () => {
  for (const value of await fc.sample(fc.oneof(anyValue, oddValue), { seed: SEED, numRuns: 3000 })) {
    for (const indent of [undefined, '']) {
      const text = textOf(storedValue(sent(value)), indent);
      const { type, value: bytes } = parseValue(text);
      expect([type, bytes.toString('hex')], text).toEqual([value.type, value.value.toString('hex')]);
    }
  }
});

test.each([
  'NumberLong("5000000000")',
  '9007199254740994.0',
  '-0.0',
  '-Infinity',
  'ISODate("1815-12-10T00:00:00Z")',
  'ISODate("-000044-03-15T12:00:00.250Z")',
  'new Date(NumberLong("9223372036854775807"))',
  'UUID("3b241101-e2bb-4255-8caf-4136c566a962")',
  'BinData(4, "AQID")',
  '{b: 1, "10": 2, "9": 3}',
  '"a\\u200bb\\u00a0c\\u202e 👩‍👧 ❤️"',
])('%s is shown as it is typed', (text) => {
  expect(textOf(storedValue(sent(parseValue(text))))).toBe(text);
});

test.each([
  ['5', '5.0', 'from int to double'],
  ['{a: 1, b: 2}', '{b: 2, a: 1}', 'only the order of fields'],
  ['"\\u00e9"', '"e\\u0301"', 'only the Unicode form'],
  ['5', '6', undefined],
])('%s beside %s', (before, after, remark) => {
  expect(remarkOn({ path: ['a'], before: sent(parseValue(before)), after: sent(parseValue(after)) })).toBe(remark);
});
