import assert from 'node:assert/strict';
import type { Journal } from './journal/journal.ts';
import { isWhole, lineage, type Position, type Span } from './lineage.ts';

/** How to read a position: a snapshot, if one lies on its lineage, and the spans above it, newest first. */
export interface Recipe {
  snapshot: number | undefined;
  tail: Span[];
}

/** Gives the position that is missing instead, if part of what it would replay has been reclaimed. */
export function findRecipe(journal: Journal, position: Position): Recipe | { missing: Position } {
  const tail: Span[] = [];
  for (const leg of lineage(journal, position)) {
    const snapshot = journal.get<{ id: number; lsn: number }>(
      'SELECT id, lsn FROM snapshots WHERE branch = ? AND lsn BETWEEN ? AND ? ORDER BY lsn DESC LIMIT 1',
      ...[leg.branch, leg.after, leg.upTo],
    );
    const needed = { ...leg, after: snapshot?.lsn ?? leg.after };
    if (!isWhole(needed)) return { missing: { branch: leg.branch, lsn: leg.upTo } };
    if (needed.upTo > needed.after) tail.push(needed);
    if (snapshot) return { snapshot: snapshot.id, tail };
  }
  return { snapshot: undefined, tail };
}

export const isReadable = (journal: Journal, position: Position): boolean => 'tail' in findRecipe(journal, position);

/** For the transaction that commits a reference to a position. Its caller has held that since it was resolved. */
export function assertReadable(journal: Journal, position: Position): void {
  assert.ok(isReadable(journal, position), `LSN ${position.lsn} was reclaimed while it was in use.`);
}
