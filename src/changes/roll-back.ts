// Takes back the part of a gated change that was done. Capture has logged that part, so history says where it stopped.
import { documentKey } from '../bson/key.ts';
import { canClash } from '../catalog/alteration.ts';
import { byIdentity, type Collection, sameBytes } from '../catalog/collection.ts';
import { stateAtTip } from '../copies/compare.ts';
import { unwatched } from '../copies/pool.ts';
import { lookUp } from '../history/lookup.ts';
import { State } from '../history/state.ts';
import type { Tilde } from '../tilde.ts';
import { dropCollection } from '../upstream/ddl.ts';
import { countExactly } from '../upstream/documents.ts';
import { isView } from '../catalog/collection.ts';
import { type ChangeSet, type CollectionChange, type DocumentChange, eitherSide } from './change-set.ts';
import type { Target } from './compare-and-write.ts';
import { perform } from './perform.ts';
import type { ChangeRecord } from './record.ts';

/** Where a collection is now, and what it must become. */
interface Way extends CollectionChange {
  before: Collection | undefined;
}

const NOTHING: Way = { before: undefined, after: undefined };

/** A document that is neither as the change found it nor as it left it has been written by someone else, and stays. */
async function* compensations(now: State, set: ChangeSet, ways: Way[]): AsyncGenerator<DocumentChange[]> {
  for await (const batch of set.documents()) {
    for (const [index, changes] of Map.groupBy(batch, ({ collection }) => collection)) {
      const { before: current, after: wanted } = ways[index] ?? NOTHING;
      if (!wanted) continue;
      const found = current
        ? await lookUp(
            now,
            current,
            changes.map((change) => documentKey(eitherSide(change))),
          )
        : [];
      // It may have been taken out to make way for a swapped value, or have gone with its collection.
      const mayBeOut = !current || canClash(current) || !set.collections[index]?.after;
      yield changes.flatMap(({ before, after }, at) => {
        const ours = sameBytes(found[at], after) || (!found[at] && mayBeOut);
        return ours && !sameBytes(found[at], before) ? { collection: index, before: found[at], after: before } : [];
      });
    }
  }
}

/** It can be repeated, from any point at which it or the change stopped. */
export async function rollBack(
  tilde: Tilde,
  change: ChangeRecord,
  target: Omit<Target, 'collections'>,
  set: ChangeSet,
) {
  const { history, capture } = tilde;
  const undo = async (waysAt: (now: State) => Way[]) => {
    await capture.at(() => {});
    await capture.barrier([change.branch]);
    using now = stateAtTip(history, change.branch);
    const ways = waysAt(now);
    const documents = () => compensations(now, set, ways);
    await perform(tilde, change.operation, target, { collections: ways, documents }, unwatched(tilde));
    return ways;
  };
  const newUnder = (now: State, name: string) => {
    const found = now.catalog.get(name);
    return found && found.id > change.startLsn ? found : undefined;
  };

  // First the collections that it created, since others may need their names back.
  const created = await undo((now) =>
    set.collections.map(({ before, after }) => {
      const current = !before && after ? newUnder(now, after.name) : undefined;
      return { before: current, after: current };
    }),
  );
  for (const { before: current } of created) {
    const place = current && { ...target, name: current.name };
    if (place && (isView(current) || (await countExactly(place)) === 0)) await dropCollection(place);
  }
  await tilde.hook?.('rolling back');

  using start = new State(history, { branch: change.branch, lsn: change.startLsn });
  await undo((now) => {
    const collections = byIdentity(now.catalog);
    return set.collections.map(({ before }) => {
      const original = before && start.catalog.get(before.name);
      return original
        ? { before: collections.get(original.id) ?? newUnder(now, original.name), after: original }
        : NOTHING;
    });
  });
}
