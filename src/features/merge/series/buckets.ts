// Has MongoDB take a time series' buckets apart and put measurements into new ones, since only it knows their formats.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { Binary } from 'bson';
import { type Batches, mapBatches, rebatch } from '../../../base/async/batches.ts';
import {
  BINARY_HEADER_BYTES,
  documentOf,
  field,
  find,
  serializeFields,
  Type,
  valueOf,
} from '../../../base/bson/raw.ts';
import { type Definition, shownName } from '../../../base/catalog/collection.ts';
import { fieldsOf, onlyFields, setField } from '../../../base/catalog/fields.ts';
import { parametersOf, seriesOf } from '../../../base/catalog/series.ts';
import type { Scratch } from '../../../copies/scratch.ts';
import { batches } from '../../../upstream/cursor.ts';
import { insert, type Place, scan } from '../../../upstream/documents.ts';

/** A bucket, or a measurement without its meta field, with a document that goes along with it. */
export interface Labelled {
  document: Buffer;
  label: Buffer;
}

const BATCH = { items: 5000, bytes: 4 * 2 ** 20 };

/** Labels travel as the meta field. So the real one keeps its bytes, where MongoDB would sort its fields. */
export class Packer {
  readonly timeField: string;
  readonly #scratch: Scratch;
  readonly #series: Definition;
  /** No measurement has a field of this name. */
  readonly #labelField = `tilde${randomBytes(8).toString('hex')}`;

  constructor(scratch: Scratch, series: Definition) {
    const timeField = seriesOf(series)?.timeField;
    assert(timeField !== undefined, 'Only a time series has buckets.');
    this.timeField = timeField;
    this.#scratch = scratch;
    this.#series = series;
  }

  /** Undefined if there are no documents. */
  async #fill(options: Buffer, documents: Batches<Buffer>): Promise<Place | undefined> {
    let place: Place | undefined;
    for await (const batch of rebatch(documents, BATCH, ({ length }) => length)) {
      place ??= await this.#scratch.create(options);
      await insert({ ...place, name: shownName(place.name) }, batch);
    }
    return place;
  }

  /** Each measurement has its bucket's label. */
  async *unpack(buckets: Batches<Labelled>): AsyncGenerator<Labelled[]> {
    const relabelled = mapBatches(buckets, ({ document, label }) =>
      documentOf([...fieldsOf(onlyFields(document, 'control', 'data')).values(), field(Type.document, 'meta', label)]),
    );
    const place = await this.#fill(documentOf([]), relabelled);
    if (!place) return;
    const pipeline = [{ $_unpackBucket: { timeField: this.timeField, metaField: this.#labelField } }];
    const unpacked = batches(place.upstream, place.database, { aggregate: place.name, pipeline, cursor: {} });
    yield* mapBatches(unpacked, (bytes) => {
      const label = find(bytes, this.#labelField);
      assert(label, 'A measurement has lost its label.');
      const document = documentOf([bytes.subarray(4, label.start), bytes.subarray(label.end, -1)]);
      return { document, label: valueOf(bytes, label) };
    });
  }

  /** Here a label holds the field `meta` that the measurement's bucket is to have, if any. */
  async *pack(measurements: Batches<Labelled>): AsyncGenerator<Buffer[]> {
    const parameters = parametersOf(this.#series);
    setField(parameters, 'metaField', this.#labelField);
    const options = fieldsOf(onlyFields(this.#series.options, 'collation'));
    options.set('timeseries', field(Type.document, 'timeseries', documentOf([...parameters.values()])));
    const labelled = mapBatches(measurements, ({ document, label }) =>
      documentOf([document.subarray(4, -1), serializeFields({ [this.#labelField]: new Binary(label) })]),
    );
    const place = await this.#fill(documentOf([...options.values()]), labelled);
    if (!place) return;
    yield* mapBatches(scan(place), (bucket) => {
      const meta = find(bucket, 'meta');
      assert(meta?.type === Type.binary, 'A bucket has lost its label.');
      const label = valueOf(bucket, meta).subarray(BINARY_HEADER_BYTES);
      return documentOf([bucket.subarray(4, meta.start), label.subarray(4, -1), bucket.subarray(meta.end, -1)]);
    });
  }
}
