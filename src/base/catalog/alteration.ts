// What it takes to bring an existing collection's options and indexes to a wanted definition.
import { documentOf } from '../bson/raw.ts';
import { IMAGES, MIXED_SCHEMA } from './canonical.ts';
import { applyCollMod, indexCollMod, VALIDATION_OPTIONS } from './coll-mod.ts';
import { type Definition, indexName, isView, sameBytes, VALIDATION_DEFAULTS } from './collection.ts';
import { takesTtlChanges } from './expiry.ts';
import { type Fields, fieldsOf, numberField, plainField, setField, withoutFields } from './fields.ts';
import { isPrepared } from './indexes.ts';

export interface Alteration {
  dropIndexes: string[];
  /** These lose `prepareUnique` while the documents change, or a duplicate that they once held could not come back. */
  loosenIndexes: string[];
  /** `collMod` bodies that raise a cap or lengthen a TTL. They come first, or the old limit would delete new documents. */
  raisedLimits: Fields[];
  /** The bodies of the other `collMod` commands. */
  collMods: Fields[];
  createIndexes: Buffer[];
  /** False if `collMod` cannot give exactly the wanted options, as when it would have to forget a validation level. */
  exact: boolean;
}

function optionChanges(current: Definition, wanted: Definition): Fields[] {
  const [was, is] = [fieldsOf(current.options), fieldsOf(wanted.options)];
  const differs = (name: string) => !sameBytes(was.get(name), is.get(name));
  const changes: Fields[] = [];
  const change = (fill: (fields: Fields) => void) => {
    const fields: Fields = new Map();
    fill(fields);
    changes.push(fields);
  };
  if (isView(wanted)) {
    if (differs('viewOn') || differs('pipeline'))
      changes.push(new Map([...is].filter(([name]) => name !== 'collation')));
    return changes;
  }
  if (VALIDATION_OPTIONS.some(differs)) {
    change((fields) => {
      for (const name of VALIDATION_OPTIONS) {
        const value = is.get(name);
        if (value) fields.set(name, value);
        else setField(fields, name, name === 'validator' ? {} : VALIDATION_DEFAULTS[name]);
      }
    });
  }
  if (differs('expireAfterSeconds')) {
    change((fields) => setField(fields, 'expireAfterSeconds', plainField(is, 'expireAfterSeconds') ?? 'off'));
  }
  if (differs(MIXED_SCHEMA)) change((fields) => setField(fields, MIXED_SCHEMA, plainField(is, MIXED_SCHEMA) ?? false));
  if (differs(IMAGES)) change((fields) => setField(fields, IMAGES, { enabled: is.has(IMAGES) }));
  if (differs('size')) change((fields) => setField(fields, 'cappedSize', plainField(is, 'size')));
  if (differs('max')) change((fields) => setField(fields, 'cappedMax', plainField(is, 'max') ?? 0));
  return changes;
}

/** The `collMod` that turns one index into the other, if there is one. */
function indexChange(of: Definition, current: Buffer, wanted: Buffer): Fields | undefined {
  const [was, is] = [fieldsOf(current), fieldsOf(wanted)];
  const differs = (name: string) => !sameBytes(was.get(name), is.get(name));
  const seconds =
    differs('expireAfterSeconds') && takesTtlChanges(of, wanted) ? numberField(is, 'expireAfterSeconds') : undefined;
  const change = indexCollMod(indexName(wanted), {
    ...(differs('hidden') && { hidden: is.has('hidden') }),
    ...(seconds !== undefined && { expireAfterSeconds: seconds }),
  });
  const [result] = applyCollMod({ name: '', options: documentOf([]), indexes: [current] }, change).indexes;
  return result?.equals(wanted) ? change : undefined;
}

/** Whether options, or an index, come to keep documents that they would have deleted. */
function raisesLimit(current: Buffer, changed: Buffer): boolean {
  const [was, is] = [fieldsOf(current), fieldsOf(changed)];
  const limit = (fields: Fields, name: string) => numberField(fields, name) ?? Infinity;
  return ['size', 'max', 'expireAfterSeconds'].some((name) => limit(is, name) > limit(was, name));
}

export function planAlteration(current: Definition, wanted: Definition): Alteration {
  const changes = optionChanges(current, wanted);
  const exact = changes.reduce(applyCollMod, current).options.equals(wanted.options);
  const { raisedLimits = [], collMods = [] } = Object.groupBy(changes, (change) =>
    raisesLimit(current.options, applyCollMod(current, change).options) ? 'raisedLimits' : 'collMods',
  );
  const remaining = new Map(current.indexes.map((index) => [indexName(index), index]));
  const createIndexes: Buffer[] = [];
  const loosenIndexes: string[] = [];
  for (const index of wanted.indexes) {
    const name = indexName(index);
    const existing = remaining.get(name);
    const [was, is] = [existing && withoutFields(existing, 'prepareUnique'), withoutFields(index, 'prepareUnique')];
    const change = was && !was.equals(is) ? indexChange(wanted, was, is) : undefined;
    if (!existing || !(change || was?.equals(is))) {
      createIndexes.push(index);
      continue;
    }
    remaining.delete(name);
    if (change) (raisesLimit(existing, index) ? raisedLimits : collMods).push(change);
    if (isPrepared(existing)) loosenIndexes.push(name);
    // MongoDB takes this option only by itself.
    if (isPrepared(index)) collMods.push(indexCollMod(name, { prepareUnique: true }));
  }
  return { dropIndexes: [...remaining.keys()], loosenIndexes, raisedLimits, collMods, createIndexes, exact };
}
