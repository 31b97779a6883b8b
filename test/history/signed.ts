// Entries with authors, written straight into a rig's history.
import { deserialize } from 'bson';
import { documentKey } from '../../src/base/bson/key.ts';
import { blamedFields, traceDocument } from '../../src/history/authors/blame.ts';
import { recordCommands } from '../../src/history/authors/command-pages.ts';
import { branchById } from '../../src/history/branches.ts';
import { forkBranch } from '../../src/history/branching/fork.ts';
import { State } from '../../src/history/documents/state.ts';
import { collectGarbage } from '../../src/history/gc/gc.ts';
import { headOf } from '../../src/history/positions.ts';
import { appendTo } from '../../src/history/writer.ts';
import { bson } from './samples.ts';

export const head = (rig, branch = rig.main) => headOf(branchById(rig.journal, branch.id));

export const fork = (rig, name, parent = rig.main) =>
  forkBranch(rig.history, { name, parent: branchById(rig.journal, parent.id), lsn: head(rig, parent).lsn });

export const collect = (rig, retentionMs = 0) =>
  collectGarbage(rig.history, rig.project, { retentionMs, maxBytes: null });

/** One command of a user's, or with `null` a write past the proxy. Returns its last LSN. */
export function send(rig, branch, user, collection, write) {
  const [first, last] = appendTo(rig.history, branch.id, (writer) => {
    const start = writer.nextLsn;
    writer.stamp = { time: ++rig.nowMs, txn: 0, actor: branch.name };
    write({
      put: (document) => writer.put(collection, bson(document)),
      patch: (_id, d) => writer.patch(collection, bson({ _id, d })),
      delete: (_id) => writer.delete(collection, bson({ _id })),
    });
    return [start, writer.nextLsn - 1];
  });
  const origin = { name: 'update', user, app: `${user}-app`, collections: [collection.name], shape: '{}' };
  if (user) recordCommands(rig.history, branch.id, [{ origin, time: rig.nowMs, runs: [first, last] }]);
  return last;
}

/** The document, and for each dotted path what `tell` makes of its last write. */
export async function blame(rig, position, name, _id, tell = (write) => write?.signer.user ?? null) {
  using state = new State(rig.history, position);
  const trace = await traceDocument(state, state.catalog.get(name), documentKey(bson({ _id })));
  const image = trace.image();
  if (!image) return undefined;
  const fields = blamedFields(image, trace.credit).map(({ path, write }) => [path.join('.'), tell(write)]);
  return { document: deserialize(image), by: Object.fromEntries(fields) };
}
