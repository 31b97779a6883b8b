// The one primitive behind checkout, time travel and reset: take a copy from one state to another by their difference.
import { rebatch } from '../base/async/batches.ts';
import { breathe } from '../base/async/breathe.ts';
import { runAll } from '../base/async/run-all.ts';
import type { Task } from '../base/async/task.ts';
import { type Alteration, planAlteration } from '../base/catalog/alteration.ts';
import {
  byIdentity,
  type Collection,
  countsAsView,
  type Definition,
  isCapped,
  isSameKind,
  isSameSpec,
  isTemporary,
  isTimeSeries,
  isView,
  shownName,
} from '../base/catalog/collection.ts';
import type { Expiry } from '../base/catalog/expiry.ts';
import { canClash, collationOf, readsMeasurements } from '../base/catalog/indexes.ts';
import { checkNamesFit } from '../base/catalog/names.ts';
import { type Delta, deltaBytes, difference, estimateDifference, type Side } from '../history/documents/difference.ts';
import type { State } from '../history/documents/state.ts';
import { readCatalog } from '../upstream/catalog.ts';
import type { Upstream } from '../upstream/connection.ts';
import { dropCollection, finishAlteration, renameAll, startAlteration } from '../upstream/ddl.ts';
import { insert, type Place, remove, replace } from '../upstream/documents.ts';
import { DOLLAR_FIELD_CODES, isCode } from '../upstream/errors.ts';
import { buildCost, SMALL_COST, withinBudget } from './budget.ts';
import { atRest, withoutPaused } from './expiries.ts';
import { load } from './load.ts';
import type { Pending } from './pending.ts';

/** Changing a document in place costs about as much as loading this many. */
const CHANGE_COST = 10;
const PARALLEL_COLLECTIONS = 4;
const BATCH = { items: 5000, bytes: 4 * 2 ** 20 };

/** In documents loaded. Undefined where the collection is better built again. */
function updateCost(from: State, to: State, collection: Collection): number | undefined {
  const stored = to.estimate(collection).documents;
  // Across a GC floor only a comparison can tell. That skips equal chunks, and is taken to find few changes.
  const changes = estimateDifference(from, to, collection.id) ?? stored / (2 * CHANGE_COST);
  if (changes > 0 && isCapped(collection)) return undefined;
  return changes * CHANGE_COST <= buildCost(to, collection) ? changes * CHANGE_COST : undefined;
}

/** What a copy holds of its state: all but the collections that it lacks. */
const heldOf = (from: State, lacking: ReadonlySet<string>) =>
  byIdentity(new Map([...from.catalog].filter(([name]) => !lacking.has(name))));

/** In documents loaded. With no `from`, that of a cold checkout. */
export function moveCost(from: State | undefined, to: State, lacking: ReadonlySet<string> = new Set()): number {
  const existing = from && heldOf(from, lacking);
  let cost = 0;
  for (const collection of to.catalog.values()) {
    const update = from && existing?.has(collection.id) ? updateCost(from, to, collection) : undefined;
    cost += update ?? buildCost(to, collection);
  }
  return cost;
}

const images = (deltas: Delta[], side: 'before' | 'after', when: (delta: Delta) => unknown): Buffer[] =>
  deltas.flatMap((delta) => (when(delta) ? (delta[side] ?? []) : []));

async function overwrite(place: Place, documents: Buffer[]): Promise<void> {
  try {
    await replace(place, documents);
  } catch (error) {
    if (!isCode(error, ...DOLLAR_FIELD_CODES)) throw error;
    await remove(place, documents);
    await insert(place, documents);
  }
}

async function update(place: Place, from: Side, to: Side, clashes: boolean, task: Task) {
  const deltas = () => rebatch(difference(from, to), BATCH, deltaBytes);
  // Where documents can exclude each other, all that change leave before any comes back, so that swapped values pass.
  if (clashes) for await (const batch of deltas()) await remove(place, images(batch, 'before', Boolean));
  let done = 0;
  for await (const batch of deltas()) {
    task.signal.throwIfAborted();
    if (!clashes) {
      await remove(
        place,
        images(batch, 'before', ({ after }) => !after),
      );
      await overwrite(
        place,
        images(batch, 'after', (delta) => delta.before),
      );
    }
    await insert(
      place,
      images(batch, 'after', (delta) => clashes || !delta.before),
    );
    done += batch.length;
    task.progress({ step: `Updating ${shownName(place.name)}`, done });
  }
}

export interface Move {
  upstream: Upstream;
  database: string;
  /** Absent for a database that does not exist yet. */
  from: State | undefined;
  to: State;
  /** TTLs that will run as soon as the copy is captured. The copy ends up with none that is running. */
  resuming: Expiry[];
  /** The collections of `from` that the copy was never given. */
  lacking: ReadonlySet<string>;
  /** Leave out the collections that would have to be loaded, unless that is soon done. */
  lazy: boolean;
}

/** MongoDB uses stored functions, and the state of encrypted collections, for commands that do not name them. */
const isUsedUnnamed = ({ name }: Collection): boolean => name === 'system.js' || name.startsWith('enxcol_.');

/** Which of the collections that are to be built can wait. Any view may stand on one. */
function putOff(to: State, built: Collection[], views: Collection[]): Pending[] {
  const costs = built
    .filter((each) => !isView(each) && !isUsedUnnamed(each))
    .map((each) => ({ name: each.name, cost: buildCost(to, each) }))
    .sort((a, b) => b.cost - a.cost);
  // A view's collation can keep a time series from having its own view, and then the order of the two matters.
  const series = built.filter(isTimeSeries);
  if (series.length > 0 && views.length > 0 && [...series, ...views].some(({ options }) => collationOf(options)))
    return [];
  if (costs.reduce((sum, { cost }) => sum + cost, 0) <= SMALL_COST) return [];
  return [...costs, ...views.map(({ name }) => ({ name, cost: 0 }))].map(({ name, cost }) => ({
    name,
    stage: 'waiting',
    listed: false,
    large: cost > SMALL_COST,
  }));
}

/** A collection that stays, under the name it has now. */
interface Kept {
  physical: Definition;
  alteration: Alteration;
  cost: number;
}

/**
 * The copy must be outside the stream's filter, and out of clients' reach. After a failure its state is unknown.
 * Returns what it has left out.
 */
export async function move({ upstream, database, from, to, resuming, lacking, lazy }: Move, task: Task) {
  const place = (name: string): Place => ({ upstream, database, name });
  const wantedOf = (collection: Collection) => atRest(collection, resuming);
  // The scratch collection of a `$out` that was under way is left out.
  const targets = [...to.catalog.values()].filter((collection) => !isTemporary(collection));
  checkNamesFit(database, targets);
  const physical = from ? await readCatalog(upstream, database) : new Map<string, never>();
  const existing = from && heldOf(from, lacking);

  const kept = new Map<number, Kept>();
  for (const collection of targets) {
    await breathe();
    const found = physical.get(existing?.get(collection.id)?.name ?? '');
    if (!from || !found || !isSameKind(found, collection)) continue;
    // MongoDB checks cycles and collations at each step. Any part of a valid set of views passes, but no mix of two sets.
    if (isView(found) && !isSameSpec(found, collection)) continue;
    if (countsAsView(found) && found.name !== collection.name) continue;
    const itsOwn = resuming.filter((expiry) => expiry.collection === collection.id);
    const alteration = planAlteration(withoutPaused(found, itsOwn), wantedOf(collection));
    // Buckets of mixed schema that stay would keep an index from being built.
    if (alteration.createIndexes.some((index) => readsMeasurements(found, index))) continue;
    const cost = alteration.exact ? updateCost(from, to, collection) : undefined;
    if (cost !== undefined) kept.set(collection.id, { physical: found, alteration, cost });
  }
  const renames = new Map(
    targets.flatMap(({ id, name }) => (kept.has(id) ? [[kept.get(id)?.physical.name ?? '', name]] : [])),
  );
  for (const name of physical.keys()) if (!renames.has(name)) await dropCollection(place(name));
  await renameAll(upstream, database, renames);

  const built = targets.filter(({ id }) => !kept.has(id));
  const pending = lazy ? putOff(to, built, targets.filter(isView)) : [];
  const later = new Set(pending.map(({ name }) => name));
  const now = targets.filter(({ name }) => !later.has(name));
  const bring = async (collection: Collection) => {
    task.signal.throwIfAborted();
    const [at, wanted, stays] = [place(collection.name), wantedOf(collection), kept.get(collection.id)];
    if (!stays || !from) return await load(at, to, collection, wanted, task);
    await startAlteration(at, wanted, stays.alteration, task);
    const before = { state: from, collection: existing?.get(collection.id) };
    await update(at, before, { state: to, collection }, canClash(stays.physical), task);
    await finishAlteration(at, wanted, stays.alteration, task);
  };
  const inTurn = async (collection: Collection) => {
    // A collection that is unchanged sends MongoDB nothing, and so would give no other job a turn.
    await breathe();
    await withinBudget(kept.get(collection.id)?.cost ?? buildCost(to, collection), () => bring(collection));
  };
  // Views go first, so that a time series that one of them once kept from having its own view is made so again.
  await runAll(now.filter(isView), 1, inTurn);
  await runAll(
    now.filter((each) => !isView(each)),
    PARALLEL_COLLECTIONS,
    inTurn,
  );
  return pending;
}
