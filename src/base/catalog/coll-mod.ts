// A `modify` event holds only what the command sent. This adds what MongoDB makes of it.
import type { Document } from 'bson';
import { field, serializeFields, Type } from '../bson/raw.ts';
import { canonicalIndex, canonicalOptions, IMAGES, MIXED_SCHEMA } from './canonical.ts';
import { type Definition, indexName, NO_CAPPED_MAX, VALIDATION_DEFAULTS } from './collection.ts';
import { type Fields, fieldsOf, nestedField, plainField, setField, sortedDocument } from './fields.ts';

export const VALIDATION_OPTIONS = ['validator', 'validationLevel', 'validationAction'];
const BUCKET_SPAN_SECONDS: Record<string, number> = { seconds: 3600, minutes: 86_400, hours: 2_592_000 };

/** The body of a `collMod` that sets options of an index. */
export function indexCollMod(name: string, options: Document): Fields {
  return new Map([['index', serializeFields({ index: { name, ...options } })]]);
}

function modifyIndex(index: Buffer, change: Fields): Buffer {
  const fields = fieldsOf(index);
  for (const name of ['expireAfterSeconds', 'hidden', 'unique', 'prepareUnique']) {
    const value = change.get(name);
    if (value) fields.set(name, value);
  }
  if (plainField(change, 'unique')) fields.delete('prepareUnique');
  if (plainField(change, 'forceNonUnique')) fields.delete('unique');
  return canonicalIndex(fields);
}

function modifyTimeSeries(current: Buffer, change: Fields): Buffer {
  const fields = new Map([...fieldsOf(current), ...change]);
  const granularity = plainField(change, 'granularity');
  if (typeof granularity === 'string') {
    setField(fields, 'bucketMaxSpanSeconds', BUCKET_SPAN_SECONDS[granularity]);
    fields.delete('bucketRoundingSeconds');
  } else if (change.has('bucketRoundingSeconds')) {
    fields.delete('granularity');
  }
  return field(Type.document, 'timeseries', sortedDocument(fields));
}

export function applyCollMod<Target extends Definition>(definition: Target, change: Fields): Target {
  const options = fieldsOf(definition.options);
  for (const name of [...VALIDATION_OPTIONS, 'viewOn', 'pipeline', 'expireAfterSeconds', IMAGES, MIXED_SCHEMA]) {
    const value = change.get(name);
    if (value) options.set(name, value);
  }
  if (VALIDATION_OPTIONS.some((name) => change.has(name))) {
    for (const [name, value] of Object.entries(VALIDATION_DEFAULTS)) {
      if (!options.has(name)) setField(options, name, value);
    }
    if (nestedField(options, 'validator')?.length === 5) options.delete('validator');
  }
  if (plainField(options, 'expireAfterSeconds') === 'off') options.delete('expireAfterSeconds');
  if (change.has('cappedSize')) setField(options, 'size', plainField(change, 'cappedSize'));
  if (change.has('cappedMax')) {
    const max = Number(plainField(change, 'cappedMax'));
    setField(options, 'max', max > 0 ? max : NO_CAPPED_MAX);
  }
  const [timeseries, timeseriesChange] = [nestedField(options, 'timeseries'), nestedField(change, 'timeseries')];
  if (timeseries && timeseriesChange)
    options.set('timeseries', modifyTimeSeries(timeseries, fieldsOf(timeseriesChange)));

  const indexChange = nestedField(change, 'index');
  const changed = indexChange && indexName(indexChange);
  const indexes = definition.indexes.map((index) =>
    indexChange && indexName(index) === changed ? modifyIndex(index, fieldsOf(indexChange)) : index,
  );
  return { ...definition, options: canonicalOptions(options), indexes };
}
