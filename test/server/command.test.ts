import { expect, test } from 'vitest';
import { refusal, useTilde } from '../merge/branching.ts';

const t = useTilde();
const command = (body) => t.db('admin').command(body);

test('input that was refused for being no BSON does not break the lists that show it', async () => {
  const alias = await t.project();
  for (const document of [{ _id: { $oid: 'nothex' } }, { 'a\0b': 1 }]) {
    await refusal(t.run('write', { alias, collection: 'docs', put: [document] }), 'INVALID_DOCUMENT');
  }
  const { operations } = await command({ tilde: 'op.list', limit: 2 });
  expect(operations.map(({ input }) => input.put)).toEqual([1, 1]);
  expect(await command({ tilde: 'events' })).toMatchObject({ ok: 1 });
});

test('a page that no reply can hold asks for a smaller limit', async () => {
  const ref = await t.seeded([3, 15].map((mebibytes, _id) => ({ _id, text: 'x'.repeat(mebibytes * 2 ** 20) })));
  const show = { tilde: 'show', ref, collection: 'docs' };
  await expect(command(show)).rejects.toMatchObject({ codeName: 'LIMIT_EXCEEDED' });
  const { next: cursor } = await command({ ...show, limit: 1 });
  expect((await command({ ...show, cursor })).documents.map(({ _id }) => _id)).toEqual([1]);
});

test("a driver's string names the document with that string, also in a list of changes", async () => {
  const put = [{ _id: 42 }, { _id: '42' }];
  const { operation: id } = await command({ tilde: 'write', alias: await t.project(), collection: 'docs', put });
  for (const { _id: document } of put)
    expect((await command({ tilde: 'op.changes', id, document })).changes).toMatchObject([{ id: document }]);
});
