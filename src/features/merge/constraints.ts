// Has MongoDB judge a change against unique indexes and validators, in a scratch database, so that no writer waits.
import type { Document } from 'mongodb';
import { type Batches, mapBatches, rebatch } from '../../base/async/batches.ts';
import { reporting } from '../../base/async/reporting.ts';
import type { Task } from '../../base/async/task.ts';
import { documentKey } from '../../base/bson/key.ts';
import { idDocument } from '../../base/bson/raw.ts';
import { canClash, collationOf, uniqueIndexes } from '../../base/catalog/alteration.ts';
import { type Definition, indexName, meaningfulOptions, sameBytes, shownName } from '../../base/catalog/collection.ts';
import { type Fields, fieldsOf, plainField, sortedDocument } from '../../base/catalog/fields.ts';
import { changeBytes, type DocumentChange, differs, eitherSide } from '../../changes/change-set.ts';
import type { Copy } from '../../copies/copy.ts';
import { discard, insertCopy } from '../../copies/pool.ts';
import { documents } from '../../history/materialize.ts';
import { type Revision, Sorter } from '../../history/sorter.ts';
import type { State } from '../../history/state.ts';
import { createCollection, createIndexes } from '../../upstream/ddl.ts';
import { findByIds, type Place } from '../../upstream/documents.ts';
import { Code } from '../../upstream/errors.ts';
import { sequence } from '../../upstream/raw-values.ts';
import type { Tilde } from '../tilde.ts';
import { keepsKeys, rivalsOf } from './rivals.ts';

export interface Violation {
  kind: 'unique' | 'validator';
  document: Buffer;
  message: string;
}

const BATCH = { items: 1000, bytes: 4 * 2 ** 20 };
/** One query looks for the rivals of this many documents. */
const RIVALS_SOUGHT = 200;
const MESSAGE_CHARS = 500;
const length = (document: Buffer) => document.length;
const pick = (fields: Fields, ...names: string[]) =>
  sortedDocument(new Map([...fields].filter(([name]) => names.includes(name))));

/** The validator, if MongoDB enforces it. */
export function validatorOf(definition: Definition | undefined): Buffer | undefined {
  const options = definition && meaningfulOptions(definition);
  const off =
    !options || plainField(options, 'validationLevel') === 'off' || plainField(options, 'validationAction') === 'warn';
  return off ? undefined : options.get('validator');
}

export class Judge implements Disposable {
  readonly #tilde: Tilde;
  readonly #project: number;
  readonly #task: Task;
  #scratch: Copy | undefined;
  #collections = 0;

  constructor(tilde: Tilde, project: number, task: Task) {
    this.#tilde = tilde;
    this.#project = project;
    this.#task = task;
  }

  #step<Item>(doing: string, { name }: Definition, source: Batches<Item>): Batches<Item> {
    return reporting(source, this.#task, `${doing} ${shownName(name)}`);
  }

  async #create(options: Buffer, indexes: Buffer[] = []): Promise<Place> {
    const { upstream } = this.#tilde;
    this.#scratch ??= insertCopy(this.#tilde, this.#project);
    const { database } = this.#scratch;
    const definition = { name: `c${++this.#collections}`, options, indexes };
    const place = { upstream, database, name: definition.name };
    await createCollection(upstream, database, definition);
    await createIndexes(place, definition, indexes);
    return place;
  }

  /** Inserts documents, and returns MongoDB's error for each that it refuses. */
  async #try({ upstream, database, name }: Place, batch: Buffer[]): Promise<[Buffer, Document][]> {
    const command = { insert: name, documents: sequence('documents', batch), ordered: false, writeConcern: { w: 1 } };
    const { writeErrors = [] } = await upstream.run(database, command, { partial: true });
    return (writeErrors as Document[]).map((error) => [batch[error.index as number] as Buffer, error]);
  }

  /** The documents that would fail a collection's validator. `inForce` says that they lived under it before. */
  async *invalid(
    definition: Definition,
    changes: Batches<DocumentChange>,
    inForce: boolean,
  ): AsyncGenerator<Violation[]> {
    const options = fieldsOf(definition.options);
    let place: Place | undefined;
    for await (const batch of this.#step('Validating', definition, rebatch(changes, BATCH, changeBytes))) {
      place ??= await this.#create(pick(options, 'validator', 'collation'));
      const refused = async (images: Buffer[]) =>
        (await this.#try(place as Place, images)).filter(([, { code }]) => code === Code.validationFailed);
      let failures = await refused(batch.map(eitherSide));
      if (failures.length > 0 && inForce && plainField(options, 'validationLevel') === 'moderate') {
        // At this level a document that was invalid already may stay so.
        const before = new Map(batch.map((change) => [change.after, change.before]));
        const earlier = failures.flatMap(([document]) => before.get(document) ?? []);
        const excused = new Set(earlier.length > 0 ? (await refused(earlier)).map(([document]) => document) : []);
        failures = failures.filter(([document]) => !excused.has(before.get(document) as Buffer));
      }
      yield failures.map(([document, { errInfo }]) => {
        const details = JSON.stringify((errInfo as Document | undefined)?.details ?? {})
          .slice(0, MESSAGE_CHARS)
          .toWellFormed();
        return { kind: 'validator', document, message: `The result fails the validator: ${details}` };
      });
    }
  }

  /**
   * The documents that would clash. The scratch collection gets the unchanged documents that could be in the way, which
   * the live copy's own indexes find, and then the changed ones. An index that is new needs all documents.
   */
  async *clashing(
    live: Omit<Place, 'name'>,
    state: State,
    before: Definition,
    after: Definition,
    changes: () => Batches<DocumentChange>,
  ) {
    if (!canClash(after)) return;
    const indexes = uniqueIndexes(after);
    const isOld = (index: Buffer) =>
      before.indexes.some((old) => indexName(old) === indexName(index) && sameBytes(old, index));
    const collection = state.catalog.get(before.name);
    const all = collection && !indexes.every(isOld) ? documents(state, collection) : undefined;
    const source = { ...live, name: before.name };
    const item = (image: Buffer, deleted: boolean): Revision => ({ key: documentKey(image), image, deleted, order: 0 });
    const isKept = keepsKeys(indexes);
    const differing = () => mapBatches(changes(), (change) => (differs(change) && !isKept(change) ? change : []));

    // A document's change outranks its copy among the rivals, in whichever order they come.
    await using standing = new Sorter(this.#tilde.history, (earlier, later) => (earlier?.deleted ? earlier : later));
    let needed = all !== undefined;
    for await (const batch of all ? this.#step('Reading', after, all) : []) await standing.add(batch);
    const seeking = rebatch(differing(), { ...BATCH, items: RIVALS_SOUGHT }, changeBytes);
    for await (const batch of this.#step('Finding unique values in', after, seeking)) {
      const found = all ? [] : await rivalsOf(source, indexes, batch);
      const added = batch.flatMap((change) => (change.before ? [] : eitherSide(change)));
      // Under a collation, ids that differ can be equal.
      if (!all && collationOf(after.options)) found.push(...(await findByIds(source, added)).values());
      needed ||= batch.some((change) => change.after);
      await standing.add([
        ...found.map((image) => item(Buffer.from(image), false)),
        ...batch.map((change) => item(idDocument(eitherSide(change)), true)),
      ]);
    }
    if (!needed) return;

    const lasting = (index: Buffer) =>
      sortedDocument(new Map([...fieldsOf(index)].filter(([name]) => name !== 'expireAfterSeconds')));
    const place = await this.#create(pick(fieldsOf(after.options), 'collation'), indexes.map(lasting));
    const unchanged = mapBatches(standing.sorted(), ({ image, deleted }) => (deleted ? [] : image));
    for (const images of [unchanged, mapBatches(differing(), (change) => change.after ?? [])]) {
      for await (const batch of this.#step('Checking unique values in', after, rebatch(images, BATCH, length))) {
        yield (await this.#try(place, batch)).map(([document, { errmsg }]): Violation => {
          const cause = String(errmsg)
            .replace(/^.*? index: /, 'index ')
            .slice(0, MESSAGE_CHARS)
            .toWellFormed();
          return { kind: 'unique', document, message: `The result clashes with another document: ${cause}` };
        });
      }
    }
  }

  [Symbol.dispose](): void {
    if (this.#scratch) discard(this.#tilde, this.#scratch);
  }
}
