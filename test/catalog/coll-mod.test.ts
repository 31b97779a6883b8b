import { randomUUID } from 'node:crypto';
import { deserialize } from 'bson';
import { MongoClient } from 'mongodb';
import { afterAll, expect, test } from 'vitest';
import { canonicalIndex, canonicalOptions } from '../../src/base/catalog/canonical.ts';
import { applyCollMod } from '../../src/base/catalog/coll-mod.ts';
import { sortIndexes } from '../../src/base/catalog/collection.ts';
import { fieldsOf } from '../../src/base/catalog/fields.ts';
import { bson } from '../history/samples.ts';
import { sharedMongod } from '../support/mongod.ts';

const client = new MongoClient(sharedMongod().uri);
const db = client.db(`coll_mod_${randomUUID().slice(0, 8)}`);
afterAll(async () => {
  await db.dropDatabase();
  await client.close();
});

async function listed(name) {
  const [{ options, type }] = await db.listCollections({ name }).toArray();
  const indexes = type === 'view' ? [] : await db.collection(name).indexes();
  return {
    name,
    options: canonicalOptions(fieldsOf(bson(options))),
    indexes: sortIndexes(indexes.map((index) => canonicalIndex(fieldsOf(bson(index))))),
  };
}

const shown = ({ options, indexes }) => [options, ...indexes].map((bytes) => deserialize(bytes));
const index = (change) => ({ index: { name: 'at_1', ...change } });

test.each([
  ['validators', {}, [{ validator: { a: 1 } }, { validationAction: 'warn' }, { validator: {} }]],
  ['a level alone', {}, [{ validationLevel: 'moderate' }]],
  ['a TTL and hiding', {}, [{ expireAfterSeconds: 5 }, { hidden: true }, { hidden: false }].map(index)],
  ['uniqueness', {}, [{ prepareUnique: true }, { unique: true }, { forceNonUnique: true }].map(index)],
  ['capped limits', { capped: true, size: 4096 }, [{ cappedSize: 8192 }, { cappedMax: 5 }, { cappedMax: 0 }]],
  ['a view', { viewOn: 'a', pipeline: [] }, [{ viewOn: 'b', pipeline: [{ $match: { a: 1 } }] }]],
  [
    'a time series',
    { timeseries: { timeField: 't' } },
    [{ timeseries: { granularity: 'hours' } }, { expireAfterSeconds: 9 }, { expireAfterSeconds: 'off' }],
  ],
])('collMod of %s gives what MongoDB lists afterwards', async (name, options, changes) => {
  await db.command({ create: name, ...options });
  if (changes[0].index) await db.collection(name).createIndex({ at: 1 });
  let definition = await listed(name);
  for (const change of changes) {
    await db.command({ collMod: name, ...change });
    definition = applyCollMod(definition, fieldsOf(bson(change)));
    const expected = await listed(name);
    expect(shown(definition)).toEqual(shown(expected));
    expect(definition).toEqual(expected);
  }
});
