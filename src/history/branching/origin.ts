import type { Definition } from '../../base/catalog/collection.ts';
import { type Branch, updateBranch } from '../branches.ts';
import type { History } from '../history.ts';
import { setOrigin } from '../projects.ts';
import { appendTo } from '../writer.ts';

/** Logs the collections of existing data as one transaction. Their documents are in a snapshot at `start`. */
export function logOrigin(
  history: History,
  main: Branch,
  definitions: Iterable<Definition>,
  op: 'adopt' | 'import',
  detail: string,
) {
  return appendTo(history, main.id, (writer) => {
    writer.atomically();
    // Main's history starts now, since what the database held earlier is unknown.
    updateBranch(history.journal, main.id, { createdAt: writer.stamp.time });
    const collections = [...definitions].map((definition) => writer.create(definition));
    const start = writer.meta(op, { detail });
    setOrigin(history.journal, main.project, start);
    return { collections, start };
  });
}
