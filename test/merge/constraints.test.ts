import { expect, test } from 'vitest';
import { ids, refusal, set, useTilde } from './branching.ts';

const t = useTilde();
const caseless = { locale: 'en', strength: 2 };
const schema = { $jsonSchema: { required: ['email'], properties: { email: { bsonType: 'string' } } } };
const kinds = ({ items }) => items.map(({ kind, collection, id }) => `${kind} ${collection} ${id}`);

/** Each has a unique index, a document of ours, one of theirs that clashes with it, and a pair that only looks alike. */
const INDEXES = {
  plain: [{ a: 1 }, {}, { a: 1 }, { a: 1.0 }, { a: '2' }, { a: 2 }],
  missing: [{ a: 1 }, {}, {}, { a: null }, { a: 0 }, { a: false }],
  compound: [{ a: 1, b: -1 }, {}, { a: 1, b: 1 }, { a: 1, b: 1 }, { a: 2, b: 1 }, { a: 2, b: 2 }],
  partial: [
    { a: 1 },
    { partialFilterExpression: { on: true } },
    { a: 1, on: true },
    { a: 1, on: true },
    { a: 2, on: true },
    { a: 2 },
  ],
  sparse: [{ a: 1 }, { sparse: true }, { a: null }, { a: null }, {}, {}],
  multikey: [{ 'a.b': 1 }, {}, { a: [{ b: [1, 2] }] }, { a: { b: [2, 3] } }, { a: { b: [4, 4] } }, { a: { b: [[4]] } }],
  empty: [{ a: 1 }, {}, { a: [] }, { a: [] }, { a: [[1]] }, { a: [1] }],
  collated: [{ a: 1 }, { collation: caseless }, { a: 'Ann' }, { a: 'ANN' }, { a: 'e' }, { a: 'é' }],
  operators: [{ a: 1 }, {}, { a: { $gt: 1 } }, { a: { $gt: 1 } }, { a: /x/ }, { a: 'x' }],
};

test.each(['base', 'ours', 'theirs'])('every kind of unique index is judged, when %s brings it', async (owner) => {
  const each = (work) => Promise.all(Object.entries(INDEXES).map(([name, parts]) => work(name, parts)));
  const index = (db) =>
    each((name, [key, options]) => db.collection(name).createIndex(key, { ...options, unique: true }));
  const [main, fix] = await t.forked((db) => (owner === 'base' ? index(db) : db.createCollection('plain')));
  if (owner !== 'base') await index(t.db(owner === 'ours' ? main : fix));
  await each(async (name, [, , ours, clashing, ourTwin, theirTwin]) => {
    await t.docs(main, name).insertMany([
      { _id: 'ours', ...ours },
      { _id: 'our twin', ...ourTwin },
    ]);
    await t.docs(fix, name).insertMany([
      { _id: 'clash', ...clashing },
      { _id: 'their twin', ...theirTwin },
    ]);
  });
  const plan = await t.preview(fix);
  expect(kinds(plan).sort()).toEqual(
    Object.keys(INDEXES)
      .map((name) => `unique ${name} clash`)
      .sort(),
  );
  await refusal(t.apply(plan, { strategy: 'theirs' }), 'CONFLICT', /clashes/);
  await t.apply(plan, { strategy: 'ours' });
  await each(async (name) => {
    expect(ids(await t.read(main, name))).toEqual(['our twin', 'ours', 'their twin']);
    expect((await t.docs(main, name).indexes()).at(-1).unique).toBe(true);
  });
});

test('ids that differ only in case clash in a collated collection', async () => {
  const [main, fix] = await t.forked((db) => db.createCollection('docs', { collation: caseless }));
  await t.docs(main).insertOne({ _id: 'ann' });
  await t.docs(fix).insertOne({ _id: 'ANN' });
  expect(kinds(await t.preview(fix))).toEqual(['unique docs ANN']);
});

const withUniqueEmail = (documents) => async (db) => {
  await db.collection('docs').createIndex({ email: 1 }, { unique: true });
  await db.collection('docs').insertMany(documents);
};

test('swapped values are no clash', async () => {
  const [main, fix] = await t.forked(
    withUniqueEmail([
      { _id: 1, email: 'a' },
      { _id: 2, email: 'b' },
    ]),
  );
  for (const [id, email] of [
    [1, 'aside'],
    [2, 'a'],
    [1, 'b'],
  ])
    await set(t.docs(fix), id, { email });
  await t.merge(fix);
  expect(await t.contents(main)).toEqual(await t.contents(fix));
});

test('a clash that arises later joins the conflicts, and keeping ours can uncover the next', async () => {
  const [main, fix] = await t.forked(withUniqueEmail([{ _id: 1, email: 'a' }]));
  await set(t.docs(fix), 1, { email: 'b' });
  await t.docs(fix).insertMany([
    { _id: 0, email: 'c' },
    { _id: 2, email: 'a' },
    { _id: 3, email: 'free' },
  ]);
  const plan = await t.preview(fix);
  await t.docs(main).insertMany([
    { _id: 8, email: 'b' },
    { _id: 9, email: 'c' },
  ]);
  await refusal(t.apply(plan), 'CONFLICT', /refuse 2 /);
  expect((await t.run('merge.show', { plan: plan.plan })).items).toMatchObject([
    { kind: 'unique', id: 0 },
    { kind: 'unique', id: 1, base: { email: 'a' }, ours: { email: 'a' }, theirs: { email: 'b' } },
  ]);
  expect(await t.apply(plan, { strategy: 'ours' })).toMatchObject({ conflicts: 3 });
  expect((await t.read(main)).map(({ email }) => email)).toEqual(['a', 'free', 'b', 'c']);
});

test("a unique index from theirs meets duplicates among ours' own documents", async () => {
  const [main, fix] = await t.forked([{ _id: 1, email: 'a' }]);
  await t.docs(fix).createIndex({ email: 1 }, { unique: true });
  await t.docs(main).insertOne({ _id: 2, email: 'a' });
  const plan = await t.preview(fix);
  expect(kinds(plan)).toEqual(['unique docs 2']);
  await refusal(t.apply(plan, { strategy: 'theirs' }), 'CONFLICT');
  await t.resolve(plan, { set: [{ conflict: 1, value: '{email: "b"}' }] });
  await t.apply(plan);
  expect(await t.read(main)).toEqual([
    { _id: 1, email: 'a' },
    { _id: 2, email: 'b' },
  ]);
  expect(await t.docs(main).indexExists('email_1')).toBe(true);
});

test("our validator judges theirs' documents, and excuses what was invalid at level moderate", async () => {
  const [main, fix] = await t.forked([{ _id: 1, email: 'a' }, { _id: 2 }]);
  await t.db(main).command({ collMod: 'docs', validator: schema, validationLevel: 'moderate' });
  await set(t.docs(fix), 1, { email: 5 });
  await set(t.docs(fix), 2, { still: 'invalid' });
  await t.docs(fix).insertMany([{ _id: 3 }, { _id: 4, email: 'd' }]);
  const plan = await t.preview(fix);
  expect(kinds(plan)).toEqual(['validator docs 1', 'validator docs 3']);
  expect(plan.items[1].message).toContain('email');
  await t.resolve(plan, { set: [{ conflict: 1, value: '{email: 6}' }], remove: [2] });
  await refusal(t.apply(plan), 'CONFLICT', /validator/);
  await t.resolve(plan, { ours: [1] });
  await t.apply(plan);
  expect(await t.read(main)).toEqual([
    { _id: 1, email: 'a' },
    { _id: 2, still: 'invalid' },
    { _id: 4, email: 'd' },
  ]);
});

test('their validator judges what ours has written since the base, up to the moment it is applied', async () => {
  const [main, fix] = await t.forked([{ _id: 1, email: 'a' }, { _id: 2, email: 'b' }, { _id: 'always invalid' }]);
  for (const side of [main, fix]) await set(t.docs(side), 2, { agreed: true });
  await t.db(fix).command({ collMod: 'docs', validator: schema });
  await t.docs(main).updateMany({ email: { $exists: true } }, { $set: { email: 0 } });
  const plan = await t.preview(fix);
  expect(plan.items).toMatchObject([
    { kind: 'validator', id: 2, ours: { email: 0 }, theirs: { email: 'b' } },
    { kind: 'validator', id: 1, base: { email: 'a' }, ours: { email: 0 }, theirs: { email: 'a' } },
  ]);
  await t.docs(main).insertOne({ _id: 3 });
  await refusal(t.apply(plan, { strategy: 'theirs' }), 'CONFLICT', /such as 3 of docs/);
  await t.apply(plan, { strategy: 'theirs' });
  expect((await t.read(main)).map(({ email }) => email)).toEqual(['a', 'b', undefined, undefined]);
  await expect(t.docs(main).insertOne({ _id: 4 })).rejects.toMatchObject({ code: 121 });
});
