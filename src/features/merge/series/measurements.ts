// Three-way merge of a time series' measurements. They have no identity and may be equal, so they are counted: what
// theirs has more or fewer of than the base is added to ours or taken from it, in whichever buckets it lies.
import { hash } from 'node:crypto';
import { type Batches, batchesOf, mapBatches, rebatch } from '../../../base/async/batches.ts';
import type { Task } from '../../../base/async/task.ts';
import { documentKey, type Key } from '../../../base/bson/key.ts';
import { documentOf, idDocument, Type } from '../../../base/bson/raw.ts';
import { decodeRecord, encodeRecord } from '../../../base/bson/record.ts';
import type { Collection } from '../../../base/catalog/collection.ts';
import { fieldsOf, nestedField, onlyFields, sortedDocument } from '../../../base/catalog/fields.ts';
import type { Delta } from '../../../history/documents/difference.ts';
import { lookUp } from '../../../history/documents/lookup.ts';
import { Sorter, sortChanges } from '../../../history/documents/sorter.ts';
import type { State } from '../../../history/documents/state.ts';
import type { Labelled, Packer } from './buckets.ts';

/** What is known of a measurement from its bucket. */
interface Label {
  /** A side's change counts by its sign against one of the bases. `held` is what ours holds, and can give up. */
  role: 'theirs' | 'ours' | 'held';
  sign: number;
  base: number;
  /** The bucket's `_id` and its `meta`, each as a document. */
  id: Buffer;
  meta: Buffer;
}

interface Row extends Label {
  measurement: Buffer;
}

/** Equal measurements with one meta value: how many each side has added, and how many both have removed. */
interface Count {
  rows: Row[];
  theirs: number;
  ours: number;
  bothRemoved: number;
}

type BucketChange = Pick<Delta, 'before' | 'after'>;

/** Buckets can be large, so few are looked up at once. */
const LOOKUP = { items: 16, bytes: Infinity };
const revision = (key: string, image: Buffer = Buffer.alloc(0)) => ({ key, image, deleted: false, order: 0 });
const digest = (bytes: Buffer) => hash('sha256', bytes, 'base64');
const DIGEST_CHARS = 44;

function dateIn(document: Buffer | undefined, name: string): bigint | undefined {
  const bytes = document && fieldsOf(document).get(name);
  return bytes?.[0] === Type.date ? bytes.readBigInt64LE(bytes.length - 8) : undefined;
}

/** One merge's measurements, sorted so that those which differ at most in their meta value lie together. */
export class MeasurementMerge implements AsyncDisposable {
  readonly #state: State;
  readonly #collection: Collection;
  readonly #packer: Packer;
  readonly #task: Task;
  readonly #bases: number;
  readonly #rows: Sorter;
  /** The keys of all buckets that have been noted. */
  readonly #keys: Sorter;
  #count = 0;
  /** The times that theirs' buckets span. */
  #earliest = Infinity;
  #latest = -Infinity;

  /** `state` and `collection` are ours. Several bases count as holding what any of them holds. */
  constructor(state: State, collection: Collection, packer: Packer, task: Task, bases = 1) {
    this.#state = state;
    this.#collection = collection;
    this.#packer = packer;
    this.#task = task;
    this.#bases = bases;
    this.#rows = new Sorter(state.history);
    this.#keys = new Sorter(state.history);
  }

  /** Whether a bucket can hold a measurement that theirs changed. One of theirs widens the times to which that applies. */
  #matters(bucket: Buffer, role: Label['role']): boolean {
    const control = fieldsOf(nestedField(fieldsOf(bucket), 'control') ?? documentOf([]));
    const bound = (name: string, unknown: number) =>
      Number(dateIn(nestedField(control, name), this.#packer.timeField) ?? unknown);
    const [from, to] = [bound('min', -Infinity), bound('max', Infinity)];
    if (role === 'theirs')
      [this.#earliest, this.#latest] = [Math.min(this.#earliest, from), Math.max(this.#latest, to)];
    return from <= this.#latest && to >= this.#earliest;
  }

  async #add(role: Label['role'], changes: Batches<BucketChange>, base: number): Promise<void> {
    const labelled = (document: Buffer | undefined, sign: number): Labelled | [] => {
      if (!document || !this.#matters(document, role)) return [];
      return {
        document,
        label: encodeRecord({ role, sign, base, id: idDocument(document), meta: onlyFields(document, 'meta') }),
      };
    };
    const buckets = mapBatches(changes, ({ before, after }) => [labelled(before, -1), labelled(after, 1)].flat());
    for await (const batch of this.#packer.unpack(buckets)) {
      this.#task.signal.throwIfAborted();
      await this.#rows.add(
        batch.map(({ document, label }) => {
          // A bucket keeps no order of fields for each measurement.
          const key = digest(sortedDocument(fieldsOf(document))) + String(this.#count++).padStart(16, '0');
          return revision(key, encodeRecord({ document, label }));
        }),
      );
      this.#task.progress({ step: 'Comparing measurements', done: this.#count });
    }
  }

  /** Takes in how a side's buckets differ from a base's. All of theirs come before any of ours. */
  async note(side: 'theirs' | 'ours', deltas: Batches<Delta>, base = 0): Promise<void> {
    const keys = this.#keys;
    async function* keeping() {
      for await (const batch of deltas) {
        await keys.add(batch.map(({ key }) => revision(key)));
        yield batch;
      }
    }
    await this.#add(side, keeping(), base);
  }

  /** Each item counts one measurement under each meta value that it has anywhere. */
  async *#counts(): AsyncGenerator<Count[][]> {
    const net = (rows: Row[], role: Label['role']) => {
      const own = rows.filter((row) => row.role === role);
      const against = (base: number) => own.reduce((sum, row) => sum + (row.base === base ? row.sign : 0), 0);
      return Math.min(...Array.from({ length: this.#bases }, (_none, base) => against(base)));
    };
    const countsOf = (group: Row[]) =>
      [...Map.groupBy(group, ({ meta }) => meta.toString('latin1')).values()].map((rows): Count => {
        const [theirs, ours] = [net(rows, 'theirs'), net(rows, 'ours')];
        return { rows, theirs, ours, bothRemoved: Math.max(0, Math.min(-theirs, -ours)) };
      });
    let [current, group]: [string, Row[]] = ['', []];
    for await (const batch of this.#rows.sorted()) {
      const whole: Row[][] = [];
      for (const { key, image } of batch) {
        if (key.slice(0, DIGEST_CHARS) !== current) {
          whole.push(group);
          [current, group] = [key.slice(0, DIGEST_CHARS), []];
        }
        const { document, label } = decodeRecord<Labelled>(image);
        group.push({ ...decodeRecord<Label>(label), measurement: document });
      }
      yield whole.map(countsOf);
    }
    yield [countsOf(group)];
  }

  /** Whether theirs has fewer of some measurement than the base. */
  async removes(): Promise<boolean> {
    for await (const batch of this.#counts()) if (batch.flat().some(({ theirs }) => theirs < 0)) return true;
    return false;
  }

  async *#ourBuckets(keys: Batches<Key>): AsyncGenerator<Buffer[]> {
    for await (const batch of rebatch(keys, LOOKUP, () => 0)) {
      yield (await lookUp(this.#state, this.#collection, batch)).flatMap((image) => image ?? []);
    }
  }

  /** In the order of meta values and times, in which MongoDB fills buckets best. */
  #pack(rows: Batches<Row>): Batches<Buffer> {
    const placed = mapBatches(rows, ({ measurement, meta }) => {
      const time = ((dateIn(measurement, this.#packer.timeField) ?? 0n) + 2n ** 63n).toString(16).padStart(16, '0');
      return revision(`${digest(meta)}${time}${this.#count++}`, encodeRecord({ document: measurement, label: meta }));
    });
    const sorted = sortChanges(this.#state.history, placed);
    return this.#packer.pack(mapBatches(sorted, ({ image }) => decodeRecord<Labelled>(image)));
  }

  /**
   * The changes to our buckets. One that loses a measurement goes, and what is left of it joins the added measurements
   * in new ones. With `disputed` it is an undo: that is told of each bucket with a measurement that ours changed again.
   */
  async *changes(disputed?: (id: Buffer) => void): AsyncGenerator<BucketChange[]> {
    if (await this.removes()) {
      const held = this.#ourBuckets(mapBatches(this.#keys.sorted(), ({ key }) => key));
      await this.#add(
        'held',
        mapBatches(held, (after) => ({ before: undefined, after })),
        0,
      );
    }
    const going = new Set<Key>();
    for await (const batch of this.#counts()) {
      for (const count of batch.flat()) for (const { id } of heldOf(count).removed) going.add(documentKey(id));
    }
    yield* mapBatches(this.#ourBuckets(batchesOf([...going].sort())), (before) => ({ before, after: undefined }));
    const coming = mapBatches(this.#counts(), (counts) => [
      ...additions(counts, disputed),
      ...counts.flatMap((count) => heldOf(count).kept).filter(({ id }) => going.has(documentKey(id))),
    ]);
    yield* mapBatches(this.#pack(coming), (after) => ({ before: undefined, after }));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const sorter of [this.#rows, this.#keys]) await sorter[Symbol.asyncDispose]();
  }
}

/** What both sides removed, ours has given up already. */
function heldOf({ rows, theirs, bothRemoved }: Count): { removed: Row[]; kept: Row[] } {
  const held = rows.filter(({ role }) => role === 'held');
  const removing = Math.max(0, -theirs) - bothRemoved;
  return { removed: held.slice(0, removing), kept: held.slice(removing) };
}

/** An update can only give a measurement another meta value, so it shows as a removal and an addition in one group. */
function additions(counts: Count[], disputed: ((id: Buffer) => void) | undefined): Row[] {
  let contested = counts.reduce((sum, { bothRemoved }) => sum + bothRemoved, 0);
  const wanted = counts.map(({ rows, theirs, ours }) => {
    // The same update on both sides is made once. So is an undo, which need not bring back what is back already.
    const made = Math.max(0, Math.min(theirs, ours, disputed ? Infinity : contested));
    contested = Math.max(0, contested - made);
    const offered = rows.filter(({ role, sign }) => role === 'theirs' && sign > 0);
    return { adding: offered.slice(0, Math.max(0, theirs - made)), ourOwn: ours - made };
  });
  const adding = wanted.flatMap((each) => each.adding);
  if (!disputed || contested === 0) return adding;
  const subject = counts.find(({ bothRemoved }) => bothRemoved > 0)?.rows.find(({ role }) => role === 'theirs');
  if (subject && (adding.length > 0 || wanted.some(({ ourOwn }) => ourOwn > 0))) disputed(subject.id);
  return adding.slice(contested);
}
