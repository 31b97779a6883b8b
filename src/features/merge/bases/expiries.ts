// What a TTL deleted is nobody's work. Nothing marks such a delete, so it is told by the document having been due.

import type { Batches } from '../../../base/async/batches.ts';
import { documentKey, type Key } from '../../../base/bson/key.ts';
import { byIdentity, type Collection } from '../../../base/catalog/collection.ts';
import { isAmong } from '../../../base/catalog/expiry.ts';
import { hasCode } from '../../../base/errors.ts';
import type { DocumentEntry } from '../../../history/block.ts';
import { branchById, heldExpiriesOf } from '../../../history/branches.ts';
import type { Delta, Side } from '../../../history/documents/difference.ts';
import { imageAfter } from '../../../history/documents/lookup.ts';
import { State } from '../../../history/documents/state.ts';
import { entriesOfKey } from '../../../history/key-index.ts';
import { isWhole, lineage, type Position, type Span } from '../../../history/lineage.ts';
import { alterationsOf } from '../../../history/meta-entries.ts';
import type { Upstream } from '../../../upstream/connection.ts';
import type { Base } from './base.ts';
import type { Triple } from './definitions.ts';
import { dueAmong, sharedTtls, type Ttl, ttlsOf } from './ttl.ts';

interface Deletion extends Position {
  timeMs: number;
  /** The entry of the version that was deleted, if it is still stored. */
  last: (DocumentEntry & Position) | undefined;
}

/** When a side's documents were deleted, and which TTLs ran then. */
class Deletions {
  readonly #state: State;
  readonly #collection: Collection;
  /** The stored entries on the way to the state, newest first. */
  readonly #spans: Span[] = [];
  /** Stands for any delete that GC has reclaimed: it was no later than the floor. */
  readonly #reclaimed: Deletion | undefined;
  /** Where the collection's definition changed, oldest first. */
  readonly #alterations: Position[];
  readonly #running = new Map<string, Ttl[]>();

  constructor(state: State, collection: Collection) {
    const { journal } = state.history;
    this.#state = state;
    this.#collection = collection;
    for (const leg of lineage(journal, state.position)) {
      this.#spans.push({ ...leg, after: Math.max(leg.after, leg.floor) });
      if (isWhole(leg)) continue;
      const [lsn, timeMs] = [Math.min(leg.upTo, leg.floor), branchById(journal, leg.branch).floorTime];
      if (collection.id <= lsn) this.#reclaimed = { branch: leg.branch, lsn, timeMs, last: undefined };
      break;
    }
    this.#alterations = this.#spans.toReversed().flatMap((span) => alterationsOf(journal, span, collection.id));
  }

  /** Undefined for a document that went with an earlier collection of this name. */
  of(key: Key): Deletion | undefined {
    const [newest, previous] = this.#spans.values().flatMap((span) =>
      entriesOfKey(this.#state.history, span, this.#collection.id, key).map(({ entry }) => ({
        ...entry,
        branch: span.branch,
      })),
    );
    if (!newest) return this.#reclaimed;
    const last = previous && !previous.deleted ? { ...previous, image: Buffer.from(previous.image) } : undefined;
    return { branch: newest.branch, lsn: newest.lsn, timeMs: newest.time, last };
  }

  /** The same array for all positions at which the same TTLs ran. */
  runningAt({ branch, lsn }: Position): Ttl[] {
    const { history } = this.#state;
    const next = this.#alterations.find((alteration) => alteration.lsn > lsn);
    const era = `${branch} ${next?.lsn}`;
    let running = this.#running.get(era);
    if (!running) {
      using then = next && new State(history, { branch: next.branch, lsn: next.lsn - 1 });
      const collection = then ? byIdentity(then.catalog).get(this.#collection.id) : this.#collection;
      const held = heldExpiriesOf(branchById(history.journal, branch));
      running = ttlsOf(collection).filter((ttl) => !isAmong(ttl, held));
      this.#running.set(era, running);
    }
    return running;
  }

  /** Whether GC has reclaimed some of its entries since it was made. */
  get isOvertaken(): boolean {
    const { journal } = this.#state.history;
    return this.#spans.some(({ branch, after }) => branchById(journal, branch).floor > after);
  }

  /** The keys of those documents, which the side lacks, that a TTL of `inherited` had made due when they went. */
  async expired(upstream: Upstream, inherited: Collection, images: Buffer[]): Promise<Set<Key>> {
    const deleted = images.flatMap((image) => {
      const key = documentKey(image);
      const deletion = this.of(key);
      return deletion ? { ...deletion, key, image } : [];
    });
    const expired = new Set<Key>();
    for (const [running, own] of Map.groupBy(deleted, (deletion) => this.runningAt(deletion))) {
      const ttls = sharedTtls(ttlsOf(inherited), running);
      // A side that made a document due by changing it, or deleted one that it had prolonged, has done that itself.
      const asInherited = await dueAmong(upstream, ttls, own);
      await this.#state.history.hook?.('expiries dated');
      const asDeleted: typeof asInherited = [];
      for (const each of asInherited) {
        const { last, key } = each;
        const image = last?.patch ? await imageAfter(this.#state.history, last, this.#collection.id, key) : last?.image;
        asDeleted.push({ ...each, image: image ?? each.image });
      }
      for (const { key } of await dueAmong(upstream, ttls, asDeleted)) expired.add(key);
    }
    return expired;
  }
}

/** An open state does not hold the positions below it. Where GC takes those meanwhile, this answers as it would afterwards. */
function expiriesIn(upstream: Upstream, state: State, own: Collection, inherited: Collection) {
  let deletions = new Deletions(state, own);
  return {
    running: deletions.runningAt(state.position),
    async among(images: Buffer[]): Promise<Set<Key>> {
      for (; ; deletions = new Deletions(state, own)) {
        try {
          return await deletions.expired(upstream, inherited, images);
        } catch (error) {
          if (!hasCode(error, 'HISTORY_RECLAIMED') || !deletions.isOvertaken) throw error;
        }
      }
    },
  };
}

const hasTtl = (collection: Collection | undefined): collection is Collection => ttlsOf(collection).length > 0;

/** A base whose deltas leave out each side's expiries. */
export function workOnly(base: Base, upstream: Upstream): Base {
  async function* unexpired(inherited: Collection, side: Side, own: Collection, after?: Key): Batches<Delta> {
    const expiries = expiriesIn(upstream, side.state, own, inherited);
    for await (const batch of base.deltas(inherited, side, after)) {
      const gone = batch.flatMap((delta) => (!delta.after && delta.before) || []);
      const expired = await expiries.among(gone);
      yield batch.filter(({ key }) => !expired.has(key));
    }
  }
  return {
    ...base,
    deltas: (collection, side, after) =>
      hasTtl(collection) && side.collection
        ? unexpired(collection, side, side.collection, after)
        : base.deltas(collection, side, after),
    // With an estimate, a document that has no delta would be taken to be as the base has it.
    estimate: (collection, side) => (hasTtl(collection) ? undefined : base.estimate(collection, side)),
    singles: (collection) =>
      base.singles?.(collection)?.map((each) => ({ ...each, base: workOnly(each.base, upstream) })),
  };
}

/** What theirs changed and our TTL deleted is no conflict. It comes back, unless it is due even as theirs has it. */
export function despiteOurExpiries<Images extends Triple<Buffer> & { key: Key }>(
  upstream: Upstream,
  state: State,
  { base, ours, theirs }: Triple,
  source: Batches<Images>,
): Batches<Images> {
  async function* revised(inherited: Collection, own: Collection) {
    const expiries = expiriesIn(upstream, state, own, inherited);
    const ttls = sharedTtls(expiries.running, ttlsOf(theirs));
    for await (const batch of source) {
      const missing = batch.flatMap((each) => (!each.ours && each.theirs && each.base) || []);
      const expired = await expiries.among(missing);
      const timeMs = state.history.now();
      const returning = batch.flatMap(({ key, theirs: image }) =>
        image && expired.has(key) ? { key, image, timeMs } : [],
      );
      const due = new Set((await dueAmong(upstream, ttls, returning)).map(({ key }) => key));
      yield batch.flatMap((each) =>
        due.has(each.key) ? [] : expired.has(each.key) ? { ...each, base: undefined } : each,
      );
    }
  }
  return hasTtl(base) && ours ? revised(base, ours) : source;
}
