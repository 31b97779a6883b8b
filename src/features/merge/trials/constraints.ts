// Has MongoDB judge a change's documents against indexes and validators.
import type { Document } from 'mongodb';
import { type Batches, joinByKey, mapBatches, rebatch } from '../../../base/async/batches.ts';
import { reporting } from '../../../base/async/reporting.ts';
import type { Task } from '../../../base/async/task.ts';
import { documentKey, type Key } from '../../../base/bson/key.ts';
import { idDocument } from '../../../base/bson/raw.ts';
import { type Definition, indexName, shownName } from '../../../base/catalog/collection.ts';
import { withoutTtl } from '../../../base/catalog/expiry.ts';
import { onlyFields, withoutFields } from '../../../base/catalog/fields.ts';
import {
  canClash,
  collationOf,
  counterpart,
  coverage,
  isOrdered,
  isPrepared,
  isUnique,
  readsMeasurements,
} from '../../../base/catalog/indexes.ts';
import { changeBytes, type DocumentChange, differs, eitherSide } from '../../../changes/change-set.ts';
import { isModerate } from '../../../changes/validators.ts';
import type { Parts } from '../../../copies/parts.ts';
import { excerpt, Scratch, tryInserting } from '../../../copies/scratch.ts';
import type { Delta } from '../../../history/documents/difference.ts';
import { documents } from '../../../history/documents/materialize.ts';
import { type Revision, Sorter, sortChanges } from '../../../history/documents/sorter.ts';
import type { State } from '../../../history/documents/state.ts';
import type { History } from '../../../history/history.ts';
import { createIndexes } from '../../../upstream/ddl.ts';
import { findByIds, type Place } from '../../../upstream/documents.ts';
import { Code } from '../../../upstream/errors.ts';
import { keepsKeys, rivalOf, rivalsOf } from './rivals.ts';

export interface Violation {
  kind: 'unique' | 'index' | 'validator';
  document: Buffer;
  message: string;
  /** The index that refuses it, if the change brings that index and the document is as the target has it. */
  blocks?: string | undefined;
  /** The `_id` of the document that has the unique value. */
  rival?: Buffer | undefined;
}

/** One collection's part of a change. */
export interface Subject {
  /** The target, and its live copy, which is made only if it is needed. */
  head: State;
  database(): Promise<string>;
  before: Definition;
  after: Definition;
  changes(): Batches<DocumentChange>;
  /** Documents as they were beside the changes' results, if duplicates under this `prepareUnique` index were old there. */
  earlier(index: Buffer): ((keys: Key[]) => Promise<(Buffer | undefined)[]>) | undefined;
}

const BATCH = { items: 1000, bytes: 4 * 2 ** 20 };
/** One query looks for the rivals of this many documents. */
const RIVALS_SOUGHT = 200;
/** Each takes a query, so only this many clashes of one trial name the other document. */
const RIVALS_NAMED = 1000;
const length = (document: Buffer) => document.length;
const item = (image: Buffer, deleted: boolean): Revision => ({ key: documentKey(image), image, deleted, order: 0 });

/** The documents that some deltas led to and that a change leaves alone, as changes with equal sides. */
export function leftAlone(history: History, deltas: Batches<Delta>, changes: Batches<DocumentChange>) {
  const ids = mapBatches(changes, (change) => item(idDocument(eitherSide(change)), false));
  return joinByKey(deltas, sortChanges(history, ids), (_key, delta, changed): DocumentChange | undefined =>
    delta?.after && !changed ? { collection: 0, before: delta.after, after: delta.after } : undefined,
  );
}

export class Judge implements Disposable {
  readonly #parts: Parts;
  readonly #task: Task;
  readonly #scratch: Scratch;
  #named = 0;

  constructor(parts: Parts, project: number, task: Task) {
    this.#parts = parts;
    this.#task = task;
    this.#scratch = new Scratch(parts, project);
  }

  #step<Item>(doing: string, { name }: Definition, source: Batches<Item>): Batches<Item> {
    return reporting(source, this.#task, `${doing} ${shownName(name)}`);
  }

  /** The documents that would fail a collection's validator. `inForce` says that they lived under it before. */
  async *invalid(
    definition: Definition,
    changes: Batches<DocumentChange>,
    inForce: boolean,
  ): AsyncGenerator<Violation[]> {
    let place: Place | undefined;
    for await (const batch of this.#step('Validating', definition, rebatch(changes, BATCH, changeBytes))) {
      place ??= await this.#scratch.create(onlyFields(definition.options, 'validator', 'collation'));
      const refused = async (images: Buffer[]) =>
        (await tryInserting(place as Place, images)).filter(([, { code }]) => code === Code.validationFailed);
      let failures = await refused(batch.map(eitherSide));
      if (failures.length > 0 && inForce && isModerate(definition)) {
        const before = new Map(batch.map((change) => [change.after, change.before]));
        const earlier = failures.flatMap(([document]) => before.get(document) ?? []);
        const excused = new Set(earlier.length > 0 ? (await refused(earlier)).map(([document]) => document) : []);
        failures = failures.filter(([document]) => !excused.has(before.get(document) as Buffer));
      }
      yield failures.map(([document, { errInfo }]) => {
        const details = excerpt(JSON.stringify((errInfo as Document | undefined)?.details ?? {}));
        return { kind: 'validator', document, message: `The result fails the validator: ${details}` };
      });
    }
  }

  /** The documents that some indexes cannot take. MongoDB does not say which index, so give one that is new by itself. */
  async *unindexable(
    { before, after }: Subject,
    indexes: Buffer[],
    changes: Batches<DocumentChange>,
  ): AsyncGenerator<Violation[]> {
    const names = indexes.map(indexName).join(' or ');
    const isNew = indexes.some((index) => !counterpart(before, index));
    // The scratch collection refuses each bucket of mixed schema. That matters if such an index must be built over it.
    const needsOneSchema = isNew && indexes.some((index) => readsMeasurements(after, index));
    const lenient = indexes.map((index) => withoutFields(withoutTtl(index), 'unique', 'prepareUnique'));
    let place: Place | undefined;
    for await (const batch of this.#step('Checking indexes of', after, rebatch(changes, BATCH, changeBytes))) {
      place ??= await this.#scratch.create(onlyFields(after.options, 'timeseries', 'collation'), distinct(lenient));
      const unchanged = new Set(batch.flatMap((change) => (differs(change) ? [] : eitherSide(change))));
      const failures = await tryInserting(place, batch.map(eitherSide));
      yield failures
        .filter(([, { code }]) => code !== Code.duplicateKey)
        .filter(([document, { code }]) => code !== Code.mixedSchema || (needsOneSchema && unchanged.has(document)))
        .map(([document, { errmsg }]) => ({
          kind: 'index',
          document,
          message: `Index ${names} cannot take the result: ${this.#scratch.words(errmsg)}`,
          blocks: isNew && unchanged.has(document) ? names : undefined,
        }));
    }
  }

  /** The documents that would clash with others. */
  async *clashing(subject: Subject): AsyncGenerator<Violation[]> {
    const { before, after } = subject;
    if (canClash(after)) yield* this.#clashesUnder(subject, after.indexes.filter(isUnique));
    // One that is new is built over any duplicates.
    for (const index of after.indexes.filter((each) => isPrepared(each) && counterpart(before, each))) {
      yield* this.#clashesUnder(subject, [index], subject.earlier(index));
    }
  }

  /**
   * The scratch collection gets the unchanged documents that could be in the way, which the live copy's own indexes find,
   * and then the changed ones. An index that is new, or cannot be searched by value, needs all documents.
   */
  async *#clashesUnder(subject: Subject, indexes: Buffer[], earlier?: ReturnType<Subject['earlier']>) {
    const { head, before, after } = subject;
    const existing = indexes.flatMap((index) => counterpart(before, index) ?? []);
    const searchable = existing.length === indexes.length && indexes.every(isOrdered);
    const isKept = indexes.every(isOrdered) ? keepsKeys(indexes) : (change: DocumentChange) => !differs(change);
    const differing = () =>
      mapBatches(subject.changes(), (change) => (differs(change) && !isKept(change) ? change : []));

    // A document's change outranks its copy among the rivals, in whichever order they come.
    await using standing = new Sorter(this.#parts.history, (first, later) => (first?.deleted ? first : later));
    let needed = existing.length < indexes.length;
    const seeking = rebatch(differing(), { ...BATCH, items: RIVALS_SOUGHT }, changeBytes);
    let live: Place | undefined;
    for await (const batch of this.#step('Finding unique values in', after, seeking)) {
      needed ||= batch.some((change) => change.after);
      await standing.add(batch.map((change) => item(idDocument(eitherSide(change)), true)));
      if (!searchable) continue;
      live ??= { upstream: this.#parts.upstream, database: await subject.database(), name: before.name };
      const found = await rivalsOf(live, existing, batch);
      const added = batch.flatMap((change) => (change.before ? [] : eitherSide(change)));
      // Under a collation, ids that differ can be equal.
      if (collationOf(after.options)) found.push(...(await findByIds(live, added)).values());
      await standing.add(found.map((image) => item(Buffer.from(image), false)));
    }
    if (!needed) return;
    const collection = !searchable && head.catalog.get(before.name);
    for await (const batch of collection ? this.#step('Reading', after, documents(head, collection)) : []) {
      await standing.add(batch);
    }

    const lasting = indexes.map(withoutTtl);
    const overDuplicates = indexes.some(isPrepared);
    const place = await this.#scratch.create(onlyFields(after.options, 'collation'), overDuplicates ? [] : lasting);
    const inBatches = (images: Batches<Buffer>) =>
      this.#step('Checking unique values in', after, rebatch(images, BATCH, length));
    let rivals = 0;
    for await (const batch of inBatches(
      mapBatches(standing.sorted(), ({ image, deleted }) => (deleted ? [] : image)),
    )) {
      const then = await earlier?.(batch.map((image) => documentKey(image)));
      const news = batch.filter((image, at) => !then || !isKept({ collection: 0, before: then[at], after: image }));
      rivals += news.length;
      if (news.length > 0) yield await this.#clashes(place, lasting, news, true);
    }
    if (earlier && rivals === 0) return;
    if (overDuplicates) await createIndexes(place, after, lasting);
    for await (const batch of inBatches(mapBatches(differing(), (change) => change.after ?? []))) {
      yield await this.#clashes(place, lasting, batch, false);
    }
  }

  /** `isStanding` says that these documents would keep an index from being built. */
  async #clashes(place: Place, indexes: Buffer[], batch: Buffer[], isStanding: boolean): Promise<Violation[]> {
    const found: Violation[] = [];
    for (const [document, { code, errmsg }] of await tryInserting(place, batch)) {
      if (code !== Code.duplicateKey) continue;
      const cause = String(errmsg).replace(/^.*? index: /, 'index ');
      const isNamed = (index: Buffer) =>
        [' dup key', ' collation'].some((next) => cause.startsWith(`index ${indexName(index)}${next}:`));
      const index = indexes.find(isNamed);
      const rival = this.#named++ < RIVALS_NAMED ? await rivalOf(place, index, document) : undefined;
      const message = `The result clashes with another document: ${excerpt(cause)}`;
      found.push({
        kind: 'unique',
        document,
        message,
        rival,
        blocks: index && isStanding ? indexName(index) : undefined,
      });
    }
    return found;
  }

  [Symbol.dispose](): void {
    this.#scratch[Symbol.dispose]();
  }
}

/** Two indexes may have differed only in being unique. */
const distinct = (indexes: Buffer[]): Buffer[] => [
  ...new Map(indexes.map((index) => [coverage(index), index])).values(),
];
