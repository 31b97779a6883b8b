// A range of LSNs, as the entries that it holds on the way to a head.
import { branchById } from '../../history/branches.ts';
import type { History } from '../../history/history.ts';
import type { Journal } from '../../history/journal/journal.ts';
import { isWhole, lineage, type Position, type Span } from '../../history/lineage.ts';
import { reclaimed } from '../../history/positions.ts';

export interface Range {
  /** The last position below it, and the last inside it. */
  before: Position;
  end: Position;
  /** Its entries, and those that came after. Newest first. */
  inside: Span[];
  later: Span[];
}

/** The last position at or below an LSN, on the way to a head. */
function positionAt(journal: Journal, head: Position, lsn: number): Position {
  const leg = lineage(journal, head).find(({ after }) => after <= lsn);
  return leg ? { branch: leg.branch, lsn: Math.min(leg.upTo, lsn) } : { branch: head.branch, lsn: 0 };
}

/** Refuses a range that reaches into reclaimed history. */
export function rangeOf({ journal }: History, head: Position, from: number, to: number): Range {
  const legs = [...lineage(journal, head)];
  const within = (after: number, upTo: number) =>
    legs
      .map((leg) => ({ ...leg, after: Math.max(leg.after, after), upTo: Math.min(leg.upTo, upTo) }))
      .filter((leg) => leg.upTo > leg.after);
  const missing = within(from - 1, head.lsn).findLast((leg) => !isWhole(leg));
  if (missing) throw reclaimed(branchById(journal, missing.branch), `The history from LSN ${from}`);
  return {
    before: positionAt(journal, head, from - 1),
    end: positionAt(journal, head, to),
    inside: within(from - 1, to),
    later: within(to, head.lsn),
  };
}
