// Turns a source's events about documents into those that history takes: masked, sampled, and with one `_id` each.
import { LRUCache } from 'lru-cache';
import { documentKey, type Key } from '../../base/bson/key.ts';
import { idDocument } from '../../base/bson/raw.ts';
import type { Collection } from '../../base/catalog/collection.ts';
import { versionsAt } from '../../history/documents/lookup.ts';
import type { State } from '../../history/documents/state.ts';
import type { ChangeEvent } from '../../upstream/change-stream.ts';
import { findByIds, NO_PAST_CODES } from '../../upstream/documents.ts';
import { CUT_SCAN_CODES, ignoring } from '../../upstream/errors.ts';
import { erasedOn } from './erased.ts';
import { findAround, isScratchName, REPEATED } from './reading.ts';
import { type CollectionSieve, KEEP_ALL, type Sieve } from './sieve.ts';
import type { DatabaseSource } from './source.ts';

/** Stands among the events where a collection can no longer be followed, and needs a rescan. */
interface Loss {
  lost: Collection;
  reason: string;
}

const TRANSACTIONS_REMEMBERED = 65_536;

/** One collection's part in a run of events. */
interface Run {
  collection: Collection;
  sieve: CollectionSieve;
  isErased: ((key: Key) => boolean) | undefined;
  /** The stored `{_id}` and its key, for each event that is not left out by that alone. */
  ids: Map<ChangeEvent, { id: Buffer; key: Key }>;
  images: Map<ChangeEvent, Buffer | undefined>;
  /** Whether history has a document, wherever that matters. It moves along with the events. */
  present: Map<Key, boolean>;
}

/** Its `documentKey` has a shard key beside the `_id`, so that alone may name several documents. */
const isOnShardKey = ({ id }: ChangeEvent): boolean => id !== undefined && idDocument(id).length < id.length;

export class Sifter {
  readonly #source: DatabaseSource;
  readonly #sieve: Sieve;
  readonly #signal: AbortSignal;
  /** A read at a transaction's time sees its end, so its other events for that document are passed over. */
  readonly #settled = new LRUCache<string, true>({ max: TRANSACTIONS_REMEMBERED });
  /** A transaction at this time was cut by a restart, and which of its documents were read is forgotten. */
  readonly #resumedAt: bigint | undefined;

  constructor(source: DatabaseSource, sieve: Sieve, signal: AbortSignal, resumedAt: bigint | undefined) {
    this.#source = source;
    this.#sieve = sieve;
    this.#signal = signal;
    this.#resumedAt = resumedAt;
  }

  /** `state` is the tip, and no event changes the catalog. */
  async sift(state: State, events: ChangeEvent[]): Promise<(ChangeEvent | Loss)[]> {
    const runs = new Map<string, Run | 'whole' | undefined>();
    for (const [name, its] of Map.groupBy(events, (event) => event.name))
      runs.set(name, await this.#run(state, name, its));
    const sifted: (ChangeEvent | Loss)[] = [];
    for (const event of events) {
      const run = runs.get(event.name);
      if (run === 'whole') sifted.push(event);
      else if (run) sifted.push(...(await this.#one(state, run, event)));
    }
    return sifted;
  }

  async #run(state: State, name: string, events: ChangeEvent[]): Promise<Run | 'whole' | undefined> {
    const collection = state.catalog.get(name);
    // Nothing of an event is stored where history lacks its collection. It becomes a gap.
    if (!collection) return isScratchName(name) ? undefined : 'whole';
    const sieve = this.#sieve.collection(collection);
    // The rescan reads what a gap hides.
    if (!sieve || state.gapOver(collection)?.certain) return undefined;
    const isErased = erasedOn(state.history, state.position.branch, collection);
    if (this.#sieve === KEEP_ALL && !isErased && !events.some(isOnShardKey)) return 'whole';

    const ids: Run['ids'] = new Map();
    const asked = new Set<Key>();
    for (const event of events) {
      const id = event.id && sieve.id(idDocument(event.id));
      if (!id) continue;
      const key = documentKey(id);
      ids.set(event, { id, key });
      const isNew = event.type === 'insert';
      if (isNew ? isOnShardKey(event) : sieve.leavesOut || isErased?.(key)) asked.add(key);
    }
    const versions = await versionsAt(state, collection, [...asked]);
    const present = new Map([...asked].map((key, at) => [key, versions[at]?.image !== undefined]));
    const whole = [...ids.keys()].filter(({ image }) => image);
    const find = findAround(this.#source, events.at(-1)?.clusterTime ?? 0n, this.#signal);
    const kept = await sieve.documents(
      whole.flatMap(({ image }) => image ?? []),
      find,
    );
    return { collection, sieve, isErased, ids, present, images: new Map(whole.map((event, at) => [event, kept[at]])) };
  }

  /** Whether the event's own word cannot be taken for what its `_id` now names. */
  #isDoubtful(event: ChangeEvent, isPresent: boolean | undefined): boolean {
    const { type, session, clusterTime } = event;
    if (session && clusterTime === this.#resumedAt) return true;
    // A document that changes shards is deleted and inserted in one transaction, and those come in either order.
    return isOnShardKey(event) && (type === 'insert' ? isPresent === true : type === 'delete' && session !== undefined);
  }

  async #one(state: State, run: Run, event: ChangeEvent): Promise<(ChangeEvent | Loss)[]> {
    const { collection, sieve, present } = run;
    const stored = run.ids.get(event);
    if (!stored || !event.id) return [];
    const { id, key } = stored;
    const { type, session } = event;
    const was = present.get(key);
    const turn = session && `${session}:${event.txnNumber}:${collection.id}:${key}`;
    if (turn && this.#settled.has(turn)) return [];
    if (type !== 'insert' && was === false && run.isErased?.(key)) return [];

    const update = event.update && sieve.update(event.update);
    if (update === 'skip') return [];
    let image = run.images.get(event);
    if (update === 'read' || this.#isDoubtful(event, was)) {
      const found = await this.#read(run, event.id, event.clusterTime);
      if (typeof found === 'string') return [{ lost: collection, reason: found }];
      if (turn) this.#settled.set(turn, true);
      image = found;
    } else if (update) {
      return was === false ? [] : [{ ...event, id, update }];
    }
    present.set(key, image !== undefined);
    const { update: _update, ...plain } = event;
    const result: (ChangeEvent | Loss)[] = [];
    if (image) result.push({ ...plain, id, image, type: type === 'insert' || was === false ? 'insert' : 'replace' });
    else if (was ?? type !== 'insert') result.push({ ...plain, id, image, type: 'delete' });
    const hasCrossed = (type === 'update' || type === 'replace') && was === (image === undefined);
    for (const name of hasCrossed ? sieve.dependants : []) {
      const lost = state.catalog.get(name);
      if (lost) result.push({ lost, reason: `a document entered or left the sample of ${collection.name}` });
    }
    return result;
  }

  /** What to store for an `_id` as the source had it at a time, or why that cannot be told. */
  async #read({ collection, sieve }: Run, id: Buffer, at: bigint): Promise<Buffer | string | undefined> {
    const signal = this.#signal;
    let isRepeated = false;
    const repeated = () => {
      isRepeated = true;
    };
    const reading = findByIds(this.#source.place(collection.name), [id], { at, signal, repeated });
    const found = await reading.catch(ignoring(...NO_PAST_CODES, ...CUT_SCAN_CODES));
    if (!found) return 'the source could no longer show a document as a write had left it';
    if (isRepeated) return REPEATED;
    const image = found.get(documentKey(id));
    return image && (await sieve.documents([image], findAround(this.#source, at, signal)))[0];
  }
}
