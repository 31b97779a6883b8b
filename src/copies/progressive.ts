// Loads the pending collections of a copy that is already serving. Capture passes over each of them up to a marker.
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import type { Footprint } from '../../proxy/contract.ts';
import { runAll } from '../base/async/run-all.ts';
import type { Task } from '../base/async/task.ts';
import { stringValue } from '../base/bson/raw.ts';
import { type Collection, isView, shownName } from '../base/catalog/collection.ts';
import { branchById } from '../history/branches.ts';
import { State } from '../history/documents/state.ts';
import { clusterTimeNow } from '../upstream/change-stream.ts';
import { markLoaded } from '../upstream/claims.ts';
import { createCollection, dropCollection } from '../upstream/ddl.ts';
import { Code, ignoring, isTransient } from '../upstream/errors.ts';
import { buildCost, inBackground, withinBudget } from './budget.ts';
import { stateAtTip } from './compare.ts';
import { type Copy, copyById } from './copy.ts';
import { atRest, runningExpiries, setExpiries } from './expiries.ts';
import { loadInto, withRoom } from './load.ts';
import { backgroundTask, type Parts } from './parts.ts';
import { changePending, isBegun, type Pending, pendingIn, setLoaded } from './pending.ts';

const PARALLEL_COLLECTIONS = 8;
const SMALL_TOGETHER = 64;
/** The command that caused a checkout asks for its collections at once, and they go first. */
const HEAD_START_MS = 50;

/**
 * The copy cannot be completed, and must be replaced. Either a load broke off, and MongoDB may still be running its last
 * write, or a pending collection is not in history, as after a restore.
 */
export class Spoiled extends Error {}

/** The copy as it is now, unless it has been taken from its clients. */
function serving({ journal }: Parts, { id, generation }: Copy): Copy | undefined {
  const now = copyById(journal, id);
  return now?.generation === generation && (now.role === 'live' || now.role === 'past') ? now : undefined;
}

const stillPending = (parts: Parts, copy: Copy): Pending[] => pendingIn(serving(parts, copy) ?? { pending: null });

/** One collection's way into a copy. */
class Load {
  readonly #parts: Parts;
  readonly #copy: Copy;
  readonly #state: State;
  readonly collection: Collection;
  /** As it was when this was asked for. */
  readonly found: Pending;

  constructor(parts: Parts, copy: Copy, state: State, found: Pending) {
    const collection = state.catalog.get(found.name);
    if (!collection) throw new Spoiled();
    this.found = found;
    this.#parts = parts;
    this.#copy = copy;
    this.#state = state;
    this.collection = collection;
  }

  get #pending(): Pending | undefined {
    return stillPending(this.#parts, this.#copy).find(({ name }) => name === this.collection.name);
  }

  get #place() {
    return { upstream: this.#parts.upstream, database: this.#copy.database, name: this.collection.name };
  }

  /** The TTLs that are to run. */
  get #expiries() {
    if (this.#copy.role === 'past') return [];
    const branch = branchById(this.#parts.journal, this.#copy.branch ?? 0);
    return runningExpiries(branch, new Map([[this.collection.name, this.collection]]));
  }

  get #wanted() {
    return atRest(this.collection, this.#expiries);
  }

  get #bare() {
    return withRoom(this.#wanted, this.#state.estimate(this.collection));
  }

  /** Whether a listing shows it as it will be, while it is still empty. */
  get listsAsEmpty(): boolean {
    return this.#bare.options.equals(this.#wanted.options) && this.#expiries.every(({ index }) => index !== null);
  }

  #set(change: Partial<Pending>): void {
    changePending(this.#parts.journal, this.#copy, this.collection.name, change);
  }

  /** Makes it exist, unless it does. */
  async create(stage: 'waiting' | 'filling' = 'waiting'): Promise<void> {
    const { upstream, locks } = this.#parts;
    using _lock = await locks.creating.acquire(`${this.#copy.id}:${this.collection.name}`);
    const pending = this.#pending;
    if (!pending || isBegun(pending)) return;
    if (!pending.listed)
      await createCollection(upstream, this.#copy.database, this.#bare).catch(ignoring(Code.namespaceExists));
    this.#set({ stage, listed: this.listsAsEmpty });
  }

  async #fill(task: Task): Promise<void> {
    task.signal.throwIfAborted();
    await this.create('filling');
    try {
      await this.#parts.hook?.('loading');
      await loadInto(this.#place, this.#state, this.collection, this.#wanted, task);
    } catch (error) {
      // Where MongoDB has answered every write, the next try can begin afresh.
      if (!isTransient(error) && this.#pending) {
        this.#set({ listed: false });
        this.#parts.routes.refresh(this.#copy.project);
        await this.#parts.proxy.applied();
        await dropCollection(this.#place);
        this.#set({ stage: 'waiting' });
      }
      throw error;
    }
  }

  /** Its TTLs start only once its documents are captured. */
  async #handOver(): Promise<void> {
    const { journal, upstream, capture } = this.#parts;
    const finish = (time: bigint) => this.#pending && setLoaded(journal, this.#copy, this.collection.name, time);
    if (this.#copy.role === 'past') return finish(await clusterTimeNow(upstream));
    const expiries = this.#expiries;
    if (expiries.length > 0) {
      await capture.at(() => this.#set({ stage: 'settling' }));
      await setExpiries(this.#place, this.#state.catalog, expiries, 'run');
    }
    await markLoaded(upstream, this.#copy.database, this.collection.name);
    await capture.at(finish);
  }

  async run(task: Task): Promise<void> {
    const { locks, routes, hook } = this.#parts;
    using _lock = await locks.loading.acquire(`${this.#copy.id}:${this.collection.name}`);
    const pending = this.#pending;
    if (!pending) return;
    if (isBegun(pending)) throw new Spoiled();
    if (!isView(this.collection)) await withinBudget(buildCost(this.#state, this.collection), () => this.#fill(task));
    await hook?.('loaded');
    if (this.#pending) await this.#handOver();
    routes.refresh(this.#copy.project);
  }
}

/** The pending ones of these, and of what their views stand on. Any text in a view may be the name of a collection. */
function withSources(pending: Load[], names: Footprint['collections']): Load[] {
  if (names === 'all') return pending;
  const found = new Set(pending.filter(({ collection }) => names.includes(shownName(collection.name))));
  for (const { collection: view } of found) {
    if (!isView(view)) continue;
    // Such as the buckets of a time series, which go by another name.
    const readsSystem = view.options.includes('system.');
    for (const each of pending)
      if (readsSystem || view.options.includes(stringValue(shownName(each.collection.name)))) found.add(each);
  }
  return [...found];
}

const each = (loads: Load[], work: (load: Load) => Promise<void>) => runAll(loads, PARALLEL_COLLECTIONS, work);

/** It also resolves if the copy is taken from its clients meanwhile. It rejects with `Spoiled` if that has to be done. */
export async function loadPending(parts: Parts, given: Copy, { collections, listing }: Footprint, task: Task) {
  const { history, routes, loads } = parts;
  const copy = serving(parts, given);
  if (!copy?.pending) return;
  const [branch, lsn] = [copy.branch ?? 0, copy.lsn];
  const work = async (dropped: AbortSignal) => {
    using state = lsn === null ? stateAtTip(history, branch) : new State(history, { branch, lsn });
    const own = { ...task, signal: AbortSignal.any([task.signal, dropped]) };
    const pending = pendingIn(copy).map((found) => new Load(parts, copy, state, found));
    const wanted = withSources(pending, collections);
    const unlisted = listing ? pending.filter(({ found }) => !found.listed) : [];
    const needed = [...new Set([...wanted, ...unlisted.filter((load) => isBegun(load.found) || !load.listsAsEmpty)])];
    const isAView = ({ collection }: Load) => isView(collection);
    await each(
      needed.filter((load) => !isAView(load)),
      (load) => load.run(own),
    );
    // A view is handed over only when all that it stands on exists.
    await each([...new Set([...needed.filter(isAView), ...unlisted])], (load) => load.create());
    await each(needed.filter(isAView), (load) => load.run(own));
    routes.refresh(copy.project);
  };
  await loads.run(copy.id, work).catch((error: unknown) => {
    if (serving(parts, copy)) throw error;
  });
}

/** Has a live copy finish loading. A collection that fails is left to the command that asks for it. */
export function loadRestSoon(parts: Parts, copy: Copy): void {
  const { jobs, loads, log } = parts;
  const loadSome = (some: Pending[]) =>
    inBackground(async () => {
      const collections = some.map(({ name }) => shownName(name));
      await loadPending(parts, copy, { collections, listing: false }, backgroundTask(parts));
    }).catch((error: unknown) => {
      jobs.signal.throwIfAborted();
      if (!(error instanceof Spoiled)) log.warn({ err: error, database: copy.database }, 'A collection was not loaded');
    });
  if (copy.pending === null) return;
  jobs.start(`Loading ${copy.database}`, async () => {
    await sleep(HEAD_START_MS);
    await loads.ended(copy.id);
    await parts.hook?.('loading the rest');
    const rest = stillPending(parts, copy);
    // Each large one goes alone, so that it takes one lane. The small ones share a look at the catalog.
    const groups = Map.groupBy(rest, ({ large }, at) => (large ? at : -1 - Math.floor(at / SMALL_TOGETHER)));
    await pMap(groups.values(), loadSome, { concurrency: 2 });
  });
}
