// Takes documents out of working copies.
import { documentKey } from '../../base/bson/key.ts';
import { type Collection, isView } from '../../base/catalog/collection.ts';
import {
  type Copy,
  capturedCopies,
  copiesOf,
  copyById,
  isCaptured,
  type LiveCopy,
  transition,
} from '../../copies/copy.ts';
import { discard, keepAsSpare } from '../../copies/lifecycle.ts';
import { pastLock } from '../../copies/locks.ts';
import type { Parts } from '../../copies/parts.ts';
import { pendingNames } from '../../copies/pending.ts';
import { takePast } from '../../copies/release.ts';
import { branchById, hasBranchRow } from '../../history/branches.ts';
import type { Contents } from '../../history/documents/lookup.ts';
import { keysOf, type Target } from '../../history/erasures.ts';
import { layoutOf } from '../../history/layout.ts';
import { findRecipe } from '../../history/recipe.ts';
import { findByIds, remove } from '../../upstream/documents.ts';

interface Held extends Omit<Contents, 'history'> {
  collections: Collection[];
}

export const liveIn = ({ journal }: Parts, id: number): LiveCopy[] =>
  capturedCopies(journal).filter(({ project }) => project === id);

/** What a copy holds of the target's collections, by history. Undefined if history no longer has its position. */
export function contentsOf({ journal, history }: Parts, copy: Copy, target: Target): Held | undefined {
  const branch = copy.branch ?? 0;
  if (!hasBranchRow(journal, branch)) return undefined;
  const recipe = findRecipe(journal, { branch, lsn: copy.lsn ?? branchById(journal, branch).tip });
  if ('missing' in recipe) return undefined;
  const { catalog, manifests } = layoutOf(history, recipe);
  const lacking = pendingNames(copy);
  const isHeld = (each: Collection) => target.collections.includes(each.id) && !isView(each) && !lacking.has(each.name);
  return { tail: recipe.tail, manifests, collections: [...catalog.values()].filter(isHeld) };
}

/** By collection. A collation may find other `_id`s too, which are other documents to history. */
export async function foundIn(parts: Parts, copy: Copy, target: Target) {
  const keys = keysOf(target);
  const found = [];
  for (const { name } of contentsOf(parts, copy, target)?.collections ?? []) {
    const place = { upstream: parts.upstream, database: copy.database, name };
    const documents = [...(await findByIds(place, target.ids)).values()].filter((each) => keys.has(documentKey(each)));
    if (documents.length > 0) found.push({ place, documents });
  }
  return found;
}

export async function deleteFrom(parts: Parts, copy: Copy, target: Target): Promise<boolean> {
  const found = await foundIn(parts, copy, target);
  for (const { place, documents } of found) await remove(place, documents);
  return found.length > 0;
}

/**
 * The past copies and spares of a project. Nothing may move one between the moment at which history loses the documents
 * and the one at which the copy does, or no later difference would name them.
 */
export class HeldCopies implements Disposable {
  readonly #parts: Parts;
  readonly #locks: DisposableStack;
  readonly #copies: Copy[];

  private constructor(parts: Parts, locks: DisposableStack, copies: Copy[]) {
    this.#parts = parts;
    this.#locks = locks;
    this.#copies = copies;
  }

  /** Undefined if one of them is busy, or any copy is on its way between roles. */
  static tryTaking(parts: Parts, project: number): HeldCopies | undefined {
    const { journal, locks } = parts;
    const copies = copiesOf(journal, project).filter((copy) => !isCaptured(copy) && copy.role !== 'dropping');
    if (copies.some(({ role }) => role === 'moving')) return undefined;
    using stack = new DisposableStack();
    const past = new Set(copies.filter(({ role }) => role === 'past').map(pastLock));
    const isTaken =
      stack.use(locks.spares.tryAcquire(project)) &&
      past.values().every((key) => stack.use(locks.past.tryAcquire(key)));
    return isTaken ? new HeldCopies(parts, stack.move(), copies) : undefined;
  }

  /** In the transaction in which the erasure takes effect. A spare has no lock: whoever finds it takes it. */
  withdrawSpares(): void {
    for (const copy of this.#copies) if (copy.role === 'spare') transition(this.#parts.journal, copy, 'moving');
  }

  /** One that cannot be cleared is dropped. */
  async clear(target: Target): Promise<void> {
    const parts = this.#parts;
    // No later try comes back here, so not even an outage may leave a copy serving.
    const withdraw = (copy: Copy) =>
      copyById(parts.journal, copy.id)?.role === 'past' ? transition(parts.journal, copy, 'moving') : copy;
    for (const copy of this.#copies) {
      const isKnown = contentsOf(parts, copy, target) !== undefined;
      const deleted = isKnown ? await deleteFrom(parts, copy, target).catch(() => undefined) : undefined;
      if (deleted === undefined) {
        const taken = copy.role === 'past' ? await takePast(parts, copy).catch(() => withdraw(copy)) : copy;
        if (taken) discard(parts, taken);
        parts.routes.refresh(copy.project);
      } else if (copy.role === 'spare') keepAsSpare(parts, copy, deleted || copy.overwritten === 1);
    }
  }

  [Symbol.dispose](): void {
    this.#locks.dispose();
  }
}
