// What history takes in the journal and the store, and what a cut would give back.

import { branchById } from '../branches.ts';
import type { Journal } from '../journal/journal.ts';

/** The new floor of each branch that gets one. */
export type Floors = Map<number, { lsn: number; time: number }>;

export interface Cut {
  entries: number;
  snapshots: number;
  /** Stored bytes of the blocks that go, and of the chunks that only the retired snapshots hold. */
  bytes: number;
}

export function measureCut(journal: Journal, floors: Floors, retired: number[]): Cut {
  const [chunkBytes = 0] = journal.column<number>(
    `WITH retired AS (SELECT value FROM json_each(?))
     SELECT total(stored) FROM chunks WHERE id IN (
       SELECT chunk FROM snapshot_collections c CROSS JOIN manifest_chunks m ON m.manifest IN (c.manifest, c.authors)
       WHERE snapshot IN retired
     ) AND NOT EXISTS (
       SELECT 1 FROM manifest_chunks m CROSS JOIN snapshot_collections c ON c.manifest = m.manifest OR c.authors = m.manifest
       WHERE chunk = chunks.id AND snapshot NOT IN retired
     )`,
    JSON.stringify(retired),
  );
  const cut = { entries: 0, snapshots: retired.length, bytes: chunkBytes };
  for (const [branch, { lsn }] of floors) {
    const { entries, stored } = journal.one<{ entries: number; stored: number }>(
      `SELECT total(stored) + (SELECT total(length(data)) FROM folds WHERE branch = @branch AND lsn <= @lsn)
         + (SELECT total(length(data)) FROM command_pages WHERE branch = @branch AND lastLsn <= @lsn)
         + (SELECT total(length(data)) FROM signatures WHERE branch = @branch AND lastLsn <= @lsn) AS stored,
         total(entries) + (SELECT count(*) FROM marks WHERE branch = @branch AND lsn > @floor AND lsn <= @lsn) AS entries
       FROM blocks WHERE branch = @branch AND lastLsn <= @lsn`,
      { branch, lsn, floor: branchById(journal, branch).floor },
    );
    cut.entries += entries;
    cut.bytes += stored;
  }
  return cut;
}

/** The stored bytes of a project's blocks, commands, folds and chunks. */
export function storedBytes(journal: Journal, project: number): number {
  const [bytes = 0] = journal.column<number>(
    `WITH own AS (SELECT id FROM branches WHERE project = ?)
     SELECT (SELECT total(stored) FROM blocks WHERE branch IN own)
       + (SELECT total(length(data)) FROM command_pages WHERE branch IN own)
       + (SELECT total(length(data)) FROM signatures WHERE branch IN own)
       + (SELECT total(length(data)) FROM folds WHERE branch IN own) + (SELECT total(stored) FROM chunks WHERE id IN (
       SELECT chunk FROM manifest_chunks WHERE manifest IN (
         SELECT m.id FROM snapshots s JOIN snapshot_collections c ON c.snapshot = s.id
         CROSS JOIN manifests m ON m.id IN (c.manifest, c.authors) WHERE s.branch IN own)))`,
    project,
  );
  return bytes;
}
