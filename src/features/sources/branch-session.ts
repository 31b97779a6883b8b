// Follows a branch of another project. It goes from one of that branch's heads to the next by their difference, so a
// reset or a refresh there is a step like any other. Each step is one transaction here.
import { setTimeout as sleep } from 'node:timers/promises';
import { logAlter } from '../../../capture/catalog-events.ts';
import { rebatch } from '../../base/async/batches.ts';
import { documentKey } from '../../base/bson/key.ts';
import { idDocument } from '../../base/bson/raw.ts';
import { byIdentity, type Collection, isCapped, isView, sameBytes } from '../../base/catalog/collection.ts';
import { stateAtTip } from '../../copies/compare.ts';
import { type Branch, branchById, reload } from '../../history/branches.ts';
import { deltaBytes, difference, type Side } from '../../history/documents/difference.ts';
import { LOOKUP_BATCH, versionsAt } from '../../history/documents/lookup.ts';
import type { Revision } from '../../history/documents/sorter.ts';
import { State } from '../../history/documents/state.ts';
import { closeGap, openGaps } from '../../history/gaps.ts';
import { headOf } from '../../history/positions.ts';
import { isReadable } from '../../history/recipe.ts';
import { updateFollowing } from '../../history/sources.ts';
import { appendTo, type BranchWriter } from '../../history/writer.ts';
import { caughtUp, type Locator } from '../branches/locate.ts';
import { erasedOn } from './erased.ts';
import { Reading } from './reading.ts';
import { alignCatalog, alignDocuments, logRevisions, type Target } from './reconcile.ts';
import type { Session, SessionParts } from './session.ts';
import { BranchSource } from './source.ts';

const LOOK_MS = 10;
/** While nobody waits, the pause between steps is this long, or several times as long as the last one took. */
const PAUSE = { leastMs: 50, factor: 3 };
const STEP = 'source';

export class BranchSession implements Session {
  currentAt: number;
  readonly problem = undefined;
  readonly #parts: SessionParts;
  readonly #locator: Locator;
  readonly #followed: Branch;
  readonly #target: Target;
  #lsn: number;
  #nextMs = 0;

  constructor(parts: SessionParts, locator: Locator) {
    const { history, following, signal } = parts;
    this.#parts = parts;
    this.#locator = locator;
    this.#followed = branchById(history.journal, following.branch ?? 0);
    this.#lsn = Number(following.place);
    this.currentAt = following.currentAt;
    const prepare = (writer: BranchWriter) => {
      if (!writer.origin) writer.atomically().withhold(STEP);
    };
    this.#target = { history, main: following.main, signal, prepare };
  }

  async latest(): Promise<bigint> {
    const [branch] = await caughtUp(this.#locator, this.#followed);
    return BigInt(branch.head);
  }

  /** A step that was cut short, or a gap, leaves `main` at no position of the source. */
  get #isAdrift(): boolean {
    const { journal } = this.#parts.history;
    const { main } = this.#target;
    return branchById(journal, main).open !== null || openGaps(journal, main).length > 0;
  }

  has(latest: bigint): boolean {
    return this.#lsn >= latest && openGaps(this.#parts.history.journal, this.#target.main).length === 0;
  }

  async step(): Promise<void> {
    const { history, signal, isAwaited } = this.#parts;
    await sleep(LOOK_MS, undefined, { signal });
    const startMs = performance.now();
    if (startMs < this.#nextMs && !isAwaited()) return;
    const [branch, now] = [reload(history.journal, this.#followed), history.now()];
    if (branch.head !== this.#lsn || this.#isAdrift) await this.#goTo(branch, now);
    this.currentAt = now;
    this.#nextMs = performance.now() + Math.max(PAUSE.leastMs, PAUSE.factor * (performance.now() - startMs));
  }

  async #goTo(branch: Branch, currentAt: number): Promise<void> {
    const { history, following, sieve, signal } = this.#parts;
    const { journal } = history;
    const { main } = following;
    await using source = new BranchSource(branch, new State(history, headOf(branch)));
    source.state.checkKnown();
    const last = { branch: branch.id, lsn: this.#lsn };
    using earlier = !this.#isAdrift && isReadable(journal, last) ? new State(history, last) : undefined;
    const from = earlier?.gaps.length === 0 ? earlier : undefined;
    const definitions = (await source.catalog()).map((definition) => sieve.definition(definition));

    using state = stateAtTip(history, main);
    const { catalog } = state;
    /** By name here: what the collection was on the source at the last step. */
    const bases = new Map<string, Collection>();
    appendTo(history, main, (writer) => {
      this.#target.prepare(writer);
      const scope = { journal, writer, catalog, needs: { catalog: false } };
      const before = byIdentity(from?.catalog ?? new Map());
      for (const definition of definitions) {
        const { name } = definition;
        const base = before.get(source.state.catalog.get(name)?.id ?? 0);
        const logged = base && catalog.get(base.name);
        if (!base || !logged) continue;
        if (base.name !== name && (catalog.has(name) || !sieve.treatsAlike(base.name, name))) continue;
        logAlter(scope, logged, definition);
        bases.set(name, base);
      }
      for (const { name } of alignCatalog(scope, definitions)) bases.delete(name);
    });

    const whole = new Set<string>();
    for (const collection of catalog.values().filter((each) => !isView(each))) {
      const base = bases.get(collection.name);
      const isNewHere = base?.name !== collection.name;
      if (isNewHere) for (const name of sieve.collection(collection)?.dependants ?? []) whole.add(name);
      if (!from || !base) whole.add(collection.name);
      else
        await logRevisions(
          this.#target,
          collection,
          this.#changes({ state: from, collection: base }, source, collection, whole),
        );
    }
    await using reading = new Reading({ history, source, sieve, only: whole, signal, progress() {} });
    if (whole.size > 0) await reading.read();
    for (const { name } of reading.definitions) {
      const collection = whole.has(name) && catalog.get(name);
      if (collection) await alignDocuments(this.#target, collection, reading.documents(name));
    }
    signal.throwIfAborted();
    appendTo(history, main, (writer) => {
      for (const gap of openGaps(journal, main)) closeGap(journal, writer, gap);
      writer.publish();
      updateFollowing(journal, following.project, { place: String(branch.head), currentAt });
    });
    this.#lsn = branch.head;
  }

  /** What to log for one collection. It adds to `whole` those that only a comparison can put right. */
  async *#changes(
    from: Side,
    source: BranchSource,
    collection: Collection,
    whole: Set<string>,
  ): AsyncGenerator<Revision[]> {
    const { history, main } = this.#target;
    const sieve = this.#parts.sieve.collection(collection);
    if (!sieve) return;
    using state = stateAtTip(history, main);
    const isErased = erasedOn(history, main, collection);
    const deltas = difference(from, { state: source.state, collection: source.state.catalog.get(collection.name) });
    for await (const batch of rebatch(deltas, LOOKUP_BATCH, deltaBytes)) {
      // A difference does not tell the order of a capped collection.
      if (isCapped(collection)) return void whole.add(collection.name);
      const sifted = await sieve.documents(
        batch.flatMap(({ after }) => after ?? []),
        source.find,
      );
      const images = new Map(sifted.flatMap((image) => (image ? [[documentKey(image), image]] : [])));
      const changes = batch.flatMap(({ before, after }) => {
        const either = after ?? before;
        const id = either && sieve.id(idDocument(either));
        return id ? { id, key: documentKey(id), isNew: !before, isUpdate: !!before && !!after } : [];
      });
      const logged = await versionsAt(
        state,
        collection,
        changes.map(({ key }) => key),
      );
      yield changes.flatMap(({ id, key, isNew, isUpdate }, at) => {
        const [old, image] = [logged[at]?.image, images.get(key)];
        if (sameBytes(old, image) || (!old && !isNew && isErased?.(key))) return [];
        if (isUpdate && !(old && image)) for (const name of sieve.dependants) whole.add(name);
        return { key, image: image ?? id, deleted: !image, order: 0 };
      });
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve();
  }
}
