// What it takes to bring an existing collection's options and indexes to a wanted definition.
import { documentOf, field, Type } from '../bson/raw.ts';
import { applyCollMod, VALIDATION_OPTIONS } from './coll-mod.ts';
import { type Definition, indexName, isView, sameBytes, VALIDATION_DEFAULTS } from './collection.ts';
import { type Fields, fieldsOf, nestedField, plainField, setField } from './fields.ts';

export interface Alteration {
  dropIndexes: string[];
  /** The bodies of `collMod` commands. */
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
  if (differs('size')) change((fields) => setField(fields, 'cappedSize', plainField(is, 'size')));
  if (differs('max')) change((fields) => setField(fields, 'cappedMax', plainField(is, 'max') ?? 0));
  return changes;
}

/** The `collMod` that turns one index into the other, if there is one. */
function indexChange(current: Buffer, wanted: Buffer): Fields | undefined {
  const [was, is] = [fieldsOf(current), fieldsOf(wanted)];
  const index: Fields = new Map();
  setField(index, 'name', indexName(wanted));
  if (!sameBytes(was.get('hidden'), is.get('hidden'))) setField(index, 'hidden', is.has('hidden'));
  const seconds = is.get('expireAfterSeconds');
  if (seconds && !sameBytes(was.get('expireAfterSeconds'), seconds)) index.set('expireAfterSeconds', seconds);
  const change = new Map([['index', field(Type.document, 'index', documentOf([...index.values()]))]]);
  const [result] = applyCollMod({ name: '', options: documentOf([]), indexes: [current] }, change).indexes;
  return result?.equals(wanted) ? change : undefined;
}

export function planAlteration(current: Definition, wanted: Definition): Alteration {
  const collMods = optionChanges(current, wanted);
  const exact = collMods.reduce(applyCollMod, current).options.equals(wanted.options);
  const remaining = new Map(current.indexes.map((index) => [indexName(index), index]));
  const createIndexes: Buffer[] = [];
  for (const index of wanted.indexes) {
    const existing = remaining.get(indexName(index));
    const change = existing && !existing.equals(index) ? indexChange(existing, index) : undefined;
    if (change) collMods.push(change);
    if (change || existing?.equals(index)) remaining.delete(indexName(index));
    else createIndexes.push(index);
  }
  return { dropIndexes: [...remaining.keys()], collMods, createIndexes, exact };
}

export const uniqueIndexes = ({ indexes }: Definition): Buffer[] =>
  indexes.filter((index) => plainField(fieldsOf(index), 'unique') || plainField(fieldsOf(index), 'prepareUnique'));

export const collationOf = (optionsOrIndex: Buffer): Buffer | undefined =>
  nestedField(fieldsOf(optionsOrIndex), 'collation');

/** Whether two documents with different keys can exclude each other. */
export const canClash = (definition: Definition): boolean =>
  uniqueIndexes(definition).length > 0 || collationOf(definition.options) !== undefined;
