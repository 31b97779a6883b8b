// Which entries an undo takes back, and how.
import type { MergeRules } from '../../base/merge/rules.ts';
import type { AuthorSelection } from '../../history/authors/authors.ts';
import type { Runs } from '../../history/authors/lsn-runs.ts';
import type { Stamp } from '../../history/block.ts';
import type { Span } from '../../history/lineage.ts';
import type { Range } from './range.ts';

export interface ByField extends MergeRules {
  /** Where earlier undos of perhaps the same writes wrote. A number that one of those changed is not taken back again. */
  undos: Span[];
}

export interface Selection {
  range: Range;
  actor?: string | undefined;
  collection?: string | undefined;
  authors?: AuthorSelection | undefined;
  /** Entries that only took selected writes back and brought them again. They are nobody's later write. */
  cancelled?: Runs | undefined;
  /** Without it, a document is taken back whole or not at all. */
  byField?: ByField | undefined;
}

/** For an entry at or above the start of the range. */
export const isSelected = (
  { range, actor, authors }: Selection,
  branch: number,
  entry: Pick<Stamp, 'actor'> & { lsn: number },
): boolean =>
  entry.lsn <= range.end.lsn &&
  (actor === undefined || entry.actor === actor) &&
  (authors === undefined || authors.has(branch, entry.lsn));
