import { stripVTControlCharacters } from 'node:util';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { allOperations } from '../../src/operations/arguments.ts';
import { render } from '../../src/surfaces/cli/views/index.ts';
import { table } from '../../src/surfaces/cli/views/layout.ts';

const linesOf = (name, result, context = {}) =>
  [...render(name, result, { input: {}, first: true, ...context })].map(stripVTControlCharacters);

const collection = {
  change: 'unchanged',
  view: false,
  renamedFrom: null,
  options: [],
  indexes: [],
  added: 0,
  modified: 0,
  removed: 0,
};

test('a diff gives its summary, then collections, then documents by field', () => {
  const diff = {
    from: 'shop~main:4',
    to: 'shop~fix:9',
    summary: { added: 1, modified: 1, removed: 0, collections: 2 },
    collections: [
      {
        ...collection,
        name: 'orders',
        change: 'altered',
        added: 1,
        modified: 1,
        indexes: [{ name: 'sku_1', after: { key: { sku: 1 } } }],
      },
      { ...collection, name: 'people', change: 'renamed', renamedFrom: 'users' },
    ],
    changes: [
      { collection: 'orders', id: '7', change: 'added', fields: [{ path: [], after: { _id: '7', paid: false } }] },
      {
        collection: 'orders',
        id: 8,
        change: 'modified',
        fields: [
          { path: ['ship', 'a.b'], before: null, after: 'Oslo' },
          { path: ['note'], before: '' },
          { path: ['total'], before: 1, after: { $numberLong: '1' } },
        ],
      },
    ],
    next: null,
  };
  expect(linesOf('diff', diff)).toEqual([
    '--- shop~main:4',
    '+++ shop~fix:9',
    '1 document added, 1 modified, 0 removed; 2 collections changed',
    '  orders  +1  ~1  -0  altered',
    '  people  +0  ~0  -0  renamed from users',
    '',
    '@@ orders @@',
    '+ index sku_1: {"key":{"sku":1}}',
    '',
    '@@ orders "7" @@ added',
    '+ _id: "7"',
    '+ paid: false',
    '',
    '@@ orders 8 @@ modified',
    '- ship."a.b": null',
    '+ ship."a.b": "Oslo"',
    '- note: ""',
    '- total: 1',
    '+ total: {"$numberLong":"1"}',
  ]);
  expect(linesOf('diff', { ...diff, collections: [] }, { first: false })[1]).toBe('@@ orders "7" @@ added');
});

test("a sandbox's warnings are shown", () => {
  const sandbox = { alias: 'shop~a', parent: 'shop~main', base: 1, uri: 'mongodb://tilde', warnings: ['No user.'] };
  expect(linesOf('sandbox.create', sandbox).at(-1)).toBe('Warning: No user.');
});

test('a write says which deletes found nothing, and offers no way back from no change', () => {
  const result = { alias: 'shop~main', put: 0, deleted: 0, head: 3, operation: 4 };
  expect(linesOf('write', result, { input: { delete: ['{_id: 3}'] } })).toEqual([
    'Put 0 documents and deleted 0 on shop~main. Its head is 3.',
    '1 id deleted nothing. --delete takes the _id itself, and 42 and \'"42"\' are two.',
  ]);
});

test('columns line up by the width that a terminal gives their text', () => {
  const rows = [
    { name: '注文', headLsn: 1 },
    { name: 'order', headLsn: null },
  ];
  expect(table(rows).map(stripVTControlCharacters)).toEqual(['NAME   HEAD LSN', '注文   1', 'order  -']);
});

const HOSTILE = 'a\u001b]0;title\u0007\r\n\u009b\u202eb';

/** A result with the hostile text in every string. `choice` picks among the alternatives. */
function sample(schema, choice) {
  const pick = (options) => options[choice % options.length];
  if (schema.anyOf) return sample(pick(schema.anyOf), choice);
  if (schema.enum) return pick(schema.enum);
  if (schema.properties) {
    return Object.fromEntries(Object.entries(schema.properties).map(([name, field]) => [name, sample(field, choice)]));
  }
  if (schema.items) return [sample(schema.items, choice), sample(schema.items, choice + 1)];
  const values = { string: HOSTILE, number: 3, integer: 3, boolean: pick([true, false]), null: null };
  const type = pick([schema.type].flat());
  return type in values ? values[type] : { [HOSTILE]: HOSTILE };
}

test.each(allOperations)('%s shows any result, and no character that a terminal would act on', (name, { output }) => {
  for (const choice of [0, 1, 2, 3, 4]) {
    const lines = [...render(name, sample(z.toJSONSchema(output), choice), { input: {}, first: true })];
    const uncoloured = lines.join(' ').replaceAll(/\p{Cc}\[\d+m/gu, '');
    expect(uncoloured).toMatch(/\w/);
    expect(uncoloured).not.toMatch(/[\p{Cc}\p{Bidi_Control}]|undefined|NaN|\[object/u);
  }
});
