// Options and indexes as MongoDB lists them. An event repeats a command's own spelling, and must come to the same bytes.
import { documentOf, doubleValue, elements, field, find, nameOf, Type } from '../bson/raw.ts';
import { type Fields, fieldsOf, nestedField, numberField, plainField, setField, sortedDocument } from './fields.ts';

/** Lets a time series take buckets in which a field has several types. `collMod` sets it, and `create` cannot. */
export const MIXED_SCHEMA = 'timeseriesBucketsMayHaveMixedSchemaData';

/** MongoDB takes any number for these options of an index, and lists them with these types. */
const LISTED_TYPES = new Map<string, number>([
  ['background', Type.boolean],
  ['sparse', Type.boolean],
  ['unique', Type.boolean],
  ['hidden', Type.boolean],
  ['prepareUnique', Type.boolean],
  ['v', Type.int32],
  ['expireAfterSeconds', Type.int32],
  ['bits', Type.int32],
  ['textIndexVersion', Type.int32],
  ['2dsphereIndexVersion', Type.int32],
  ['coarsestIndexedLevel', Type.int32],
  ['finestIndexedLevel', Type.int32],
  ['min', Type.double],
  ['max', Type.double],
]);

/** Has MongoDB keep each changed document for applications' change streams. */
export const IMAGES = 'changeStreamPreAndPostImages';

/** The server's own, or without effect and refused by later versions. */
const UNVERSIONED_OPTIONS = ['recordPreImages', 'idIndex', 'autoIndexId', 'uuid', 'recordIdsReplicated'];

function wholeNumbers(fields: Fields, names: string[]): void {
  for (const name of names) {
    const value = numberField(fields, name);
    if (value !== undefined) setField(fields, name, Math.trunc(value));
  }
}

/** Changes the document that a field holds, if there is one. The field goes if nothing is left in it. */
function editNested(fields: Fields, name: string, edit: (inner: Fields) => void): void {
  const document = nestedField(fields, name);
  if (!document) return;
  const inner = fieldsOf(document);
  edit(inner);
  if (inner.size === 0) fields.delete(name);
  else fields.set(name, field(Type.document, name, documentOf([...inner.values()])));
}

/** A collation names its server's ICU version, and other builds refuse that. */
const dropCollationVersion = (fields: Fields) => editNested(fields, 'collation', (inner) => inner.delete('version'));

export function dropFalseFlags(fields: Fields, names: string[]): void {
  for (const name of names) if (!plainField(fields, name)) fields.delete(name);
}

/** From 8.0 on, MongoDB lists a time series' flags inside the configuration of its storage engine. */
function liftSeriesFlags(options: Fields): void {
  editNested(options, 'storageEngine', (engines) =>
    editNested(engines, 'wiredTiger', (engine) => {
      const configuration = String(plainField(engine, 'configString'));
      const [metadata] = /,?app_metadata=\([^)]*\)/.exec(configuration) ?? [];
      if (!metadata) return;
      if (metadata.includes(MIXED_SCHEMA)) setField(options, MIXED_SCHEMA, metadata.includes(`${MIXED_SCHEMA}=true`));
      if (metadata === configuration) engine.delete('configString');
      else setField(engine, 'configString', configuration.replace(metadata, ''));
    }),
  );
}

export function canonicalOptions(fields: Fields): Buffer {
  for (const name of UNVERSIONED_OPTIONS) fields.delete(name);
  const timeseries = nestedField(fields, 'timeseries');
  if (timeseries) {
    // MongoDB derives these two for the buckets.
    fields.delete('validator');
    fields.delete('clusteredIndex');
    const parameters = fieldsOf(timeseries);
    wholeNumbers(parameters, ['bucketMaxSpanSeconds', 'bucketRoundingSeconds']);
    fields.set('timeseries', field(Type.document, 'timeseries', sortedDocument(parameters)));
    liftSeriesFlags(fields);
  }
  dropFalseFlags(fields, ['capped', 'temp']);
  editNested(fields, IMAGES, (inner) => dropFalseFlags(inner, ['enabled']));
  dropCollationVersion(fields);
  wholeNumbers(fields, ['size', 'max', 'expireAfterSeconds']);
  return sortedDocument(fields);
}

export function canonicalIndex(fields: Fields): Buffer {
  fields.delete('ns');
  for (const [name, type] of LISTED_TYPES) {
    const value = numberField(fields, name);
    if (value === undefined) continue;
    if (type === Type.double) fields.set(name, field(type, name, doubleValue(value)));
    else setField(fields, name, type === Type.boolean ? value !== 0 : Math.trunc(value) + 0);
  }
  dropFalseFlags(fields, ['hidden', 'unique', 'prepareUnique']);
  dropCollationVersion(fields);
  // An index of a time series holds the definition that its client gave.
  editNested(fields, 'originalSpec', dropCollationVersion);
  return sortedDocument(fields);
}

// Journal format 1 kept an event's spelling. Every state reads its definitions, so these two first look for a need.

export function storedOptions(options: Buffer): Buffer {
  const isOld = ['storageEngine', 'autoIndexId', 'recordPreImages'].some((name) => find(options, name));
  return isOld ? canonicalOptions(fieldsOf(options)) : options;
}

export function storedIndex(index: Buffer): Buffer {
  const isOld = elements(index).some((element) => {
    const name = nameOf(index, element);
    if (name === 'originalSpec' || (name === 'unique' && index[element.value] === 0)) return true;
    return (LISTED_TYPES.get(name) ?? element.type) !== element.type;
  });
  return isOld ? canonicalIndex(fieldsOf(index)) : index;
}
