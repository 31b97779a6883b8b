// Which collection had a name, and when. Drops, renames and empty forks hand a name from one collection to another.
import { type Catalog, shownName } from '../../base/catalog/collection.ts';
import { State } from '../documents/state.ts';
import type { History } from '../history.ts';
import { type Leg, lineage, type Position } from '../lineage.ts';
import { namingEntries } from '../meta-entries.ts';

export interface Tenure {
  /** Undefined while no collection had the name. */
  collection: number | undefined;
  /** The entry that began it. The oldest has none. */
  since: Position | undefined;
}

/** The legs whose entries are stored, oldest first, and the catalog that they start from. */
function storedWay(history: History, position: Position): { legs: Leg[]; start: Catalog } {
  const legs: Leg[] = [];
  for (const leg of lineage(history.journal, position)) {
    if (leg.floor === 0 || leg.floor < leg.after) {
      legs.unshift(leg);
      continue;
    }
    const after = Math.min(leg.floor, leg.upTo);
    using oldest = new State(history, { branch: leg.branch, lsn: after });
    return { legs: [{ ...leg, after }, ...legs], start: oldest.catalog };
  }
  return { legs, start: new Map() };
}

/** Newest first. A name that first came by a rename goes on, before that, as the name that its collection had. */
export function tenuresOf(history: History, position: Position, name: string): Tenure[] {
  const { legs, start } = storedWay(history, position);
  const names = new Map([...start.values()].map((each) => [each.id, shownName(each.name)]));
  const tenures = new Map([...names].map(([collection, own]) => [own, [{ collection, since: undefined } as Tenure]]));
  const holderOf = (own: string) => tenures.get(own)?.at(-1)?.collection;
  for (const since of legs.flatMap((leg) => namingEntries(history.journal, leg))) {
    const collection = since.collection as number;
    const [from, to] = [names.get(collection), shownName(since.name as string)];
    const held = from !== undefined && holderOf(from) === collection ? tenures.get(from) : undefined;
    if (since.op !== 'drop') {
      names.set(collection, to);
      if (!tenures.has(to)) tenures.set(to, held ? [...held] : [{ collection: undefined, since: undefined }]);
      if (holderOf(to) !== collection) tenures.get(to)?.push({ collection, since });
    }
    if (since.op === 'drop' || from !== to) held?.push({ collection: undefined, since });
  }
  return tenures.get(name)?.toReversed() ?? [];
}
