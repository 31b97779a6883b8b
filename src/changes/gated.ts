import type { Task } from '../base/async/task.ts';
import type { LiveCopy } from '../copies/copy.ts';
import { shutGate } from '../copies/gate.ts';
import type { Parts } from '../copies/parts.ts';
import { weigh } from '../history/blocks.ts';
import { branchById } from '../history/branches.ts';
import { updateChange } from '../history/changes.ts';
import { State } from '../history/documents/state.ts';
import { hasCatalogEntry } from '../history/meta-entries.ts';
import { headOf } from '../history/positions.ts';
import { markChanging } from '../upstream/claims.ts';
import { type Application, recordChange } from './application.ts';
import { type CollectionChange, definitionsIn, type StoredChangeSet } from './change-set.ts';
import { perform } from './perform.ts';
import { prepareIndexes } from './prepare-indexes.ts';
import { refreshed } from './refresh.ts';
import { startStaging, whenAppended } from './staging.ts';
import { checkDocuments, checkKnown, staleCollection, startingFrom } from './stale.ts';
import { withoutSuspended } from './suspended.ts';
import { endGated } from './withheld.ts';

/** From here on the change is finished, whatever happens. */
async function commit(parts: Parts, start: State, branch: number, collections: CollectionChange[]): Promise<void> {
  const { journal, capture } = parts;
  const dropped = collections.flatMap(
    ({ before, after }) => (before && !after && start.catalog.get(before.name)) || [],
  );
  const decide = () => {
    // The gate cannot hold a writer that bypasses the proxy, and its write must not go with a dropped collection.
    const since = [{ branch, after: start.position.lsn, upTo: branchById(journal, branch).tip }];
    const written = dropped.find(({ id }) => weigh(journal, since, id).entries > 0);
    if (written) throw staleCollection(written.name);
    updateChange(journal, branch, { stage: 'committing' });
  };
  await (dropped.length > 0 ? whenAppended(parts, branch, decide) : capture.at(decide));
}

/** Whether nothing has been written to these collections since an LSN. Each step still compares its documents. */
function isUntouched(
  { history: { journal }, position, catalog }: State,
  collections: CollectionChange[],
  since?: number,
): boolean {
  if (since === undefined || hasCatalogEntry(journal, { ...position, lsn: since })) return false;
  const later = [{ branch: position.branch, after: since, upTo: position.lsn }];
  return collections.every(
    ({ before }) => !before || weigh(journal, later, catalog.get(before.name)?.id).entries === 0,
  );
}

export async function behindGate(
  parts: Parts,
  copy: LiveCopy,
  stored: StoredChangeSet,
  how: Application,
  task: Task,
): Promise<void> {
  const { journal, history, upstream, capture } = parts;
  const names = definitionsIn(stored.collections).map(({ name }) => name);
  await using _indexes = await prepareIndexes(parts, copy, stored.collections, how, task);
  using _gate = how.gateShut ? undefined : await shutGate(parts, copy, { only: names });
  await capture.barrier([copy.branch]);
  const branch = branchById(journal, copy.branch);
  using head = new State(history, headOf(branch));
  checkKnown(head, stored.collections);
  let set = { ...stored, collections: startingFrom(stored.collections, head.catalog) };
  await checkDocuments(head, set, ({ after }) => !after);
  await using session = upstream.client.startSession();
  const target = { upstream, database: copy.database, session, validate: how.validate ?? false };
  if (!isUntouched(head, set.collections, how.plannedAt))
    set = await refreshed(history, copy.branch, target, set, how, task);
  const change = await capture.at(() => {
    const recorded = recordChange(parts, copy.branch, how, 'gated', session);
    startStaging(journal, copy.branch, set.collections);
    return recorded;
  });
  try {
    await markChanging(upstream, copy.database, change, session);
    await parts.hook?.('change recorded');
    const collections = withoutSuspended(history, branch, set.collections, how.restores);
    await perform(parts, how.operation, target, { ...set, collections }, task);
    await commit(parts, head, copy.branch, set.collections);
    await parts.hook?.('change committed');
  } finally {
    await endGated(parts, copy, set);
  }
}
