import { hash } from 'node:crypto';
import { BSON } from 'mongodb';

const byName = (a, b) => (a.name < b.name ? -1 : 1);

/** A time series gives a measurement's fields in any order. */
const sortedFields = (bytes) =>
  BSON.serialize(new Map(Object.entries(BSON.deserialize(bytes, { promoteValues: false })).sort()));

/** All that a database holds, in a form for `toEqual`: options, indexes, and each document's exact bytes. */
export async function contents(db) {
  const found = {};
  for (const { name, type, options } of await db.listCollections().toArray()) {
    if (name.startsWith('system.') && name !== 'system.js') continue;
    // MongoDB may list this option once it has been turned off.
    const { changeStreamPreAndPostImages: images, ...own } = options;
    if (images?.enabled) own.changeStreamPreAndPostImages = images;
    found[name] = { type, options: BSON.EJSON.serialize(own) };
    if (type === 'view') continue;
    const collection = db.collection(name);
    const indexes = (await collection.indexes()).map((index) => ({ ...index, key: Object.entries(index.key) }));
    const raw = await collection.find({}, { raw: true }).toArray();
    const documents = raw.map((bytes) => hash('sha1', type === 'timeseries' ? sortedFields(bytes) : bytes));
    Object.assign(found[name], { indexes: indexes.sort(byName), documents: own.capped ? documents : documents.sort() });
  }
  return found;
}

export const all = (collection) => collection.find().sort({ _id: 1 }).toArray();

export const numbered = (count, fields = (_n) => ({})) =>
  Array.from({ length: count }, (_, n) => ({ _id: n, n, ...fields(n) }));
