import type { ClosingMark } from '../changes/record.ts';
import { activeMerges, type MergeMark } from '../history/ancestry.ts';
import type { Position } from '../history/lineage.ts';
import type { Journal } from '../journal/journal.ts';

/** The entries that cancel the merges made between two positions, and bring back those cancelled between them. */
export function reverseMerges(
  journal: Journal,
  head: Position,
  before: Position,
  end: Position,
  actor?: string,
): ClosingMark[] {
  const now = activeMerges(journal, head);
  const earlier = activeMerges(journal, before);
  // A merge that is brought back gets a new entry, so merges are told apart by what they merged.
  const merged = (marks: MergeMark[]) => new Set(marks.map(({ target }) => target));
  const [atStart, atEnd, atHead] = [merged(earlier), merged(activeMerges(journal, end)), merged(now)];
  const chosen = (mark: MergeMark) => actor === undefined || mark.actor === actor;
  const cancelled = now.filter((mark) => chosen(mark) && atEnd.has(mark.target) && !atStart.has(mark.target));
  const restored = earlier.filter((mark) => chosen(mark) && !atEnd.has(mark.target) && !atHead.has(mark.target));
  return [
    ...cancelled.map(({ lsn }): ClosingMark => ({ op: 'unmerge', target: lsn, detail: `the merge at LSN ${lsn}` })),
    ...restored.map(({ source, target, detail }): ClosingMark => ({ op: 'merge', source, target, detail })),
  ];
}
