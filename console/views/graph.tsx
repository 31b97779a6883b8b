// The branch graph. Each branch has a row, and LSNs run from left to right, evenly spaced in their order.

import { aliasOf } from '../address.ts';
import type { Branch, Pin } from '../api/types.ts';

const COLUMNS = 24;
const COLUMN_PX = 9;
const ROW_PX = 32;

/** A branch's row, in columns. */
export interface Lane {
  branch: Branch;
  start: number;
  end: number;
  pins: number[];
  /** Where its children leave it. */
  forks: number[];
  /** The lines that pass it on their way to later rows. */
  passing: number[];
}

/** Parents come before their children, and the latest fork first, so that no line crosses a branch. */
export function layOut(branches: Branch[], pins: Pin[]): Lane[] {
  const all = [...branches.flatMap(({ base, head }) => [base, head]), ...pins.map(({ lsn }) => lsn)];
  const lsns = [...new Set(all)].sort((a, b) => a - b);
  const columns = new Map(lsns.map((lsn, rank) => [lsn, Math.round((rank * COLUMNS) / (lsns.length - 1 || 1))]));
  const columnOf = (lsn: number) => columns.get(lsn) ?? 0;
  const children = Map.groupBy(
    branches.toSorted((a, b) => a.base - b.base),
    ({ parent }) => parent,
  );
  const pinsOf = Map.groupBy(pins, ({ ref }) => aliasOf(ref));

  const lanes: Lane[] = [];
  const stack = (children.get(null) ?? []).map((branch) => ({ branch, start: 0 }));
  // For each column, how many branches further down are still to be joined to their parent.
  const waiting = Array.from({ length: COLUMNS + 2 }, () => 0);
  const wait = (column: number, more: number) => (waiting[column] = (waiting[column] ?? 0) + more);
  for (let top = stack.pop(); top; top = stack.pop()) {
    const { branch, start } = top;
    if (branch.parent) wait(start, -1);
    const passing = waiting.flatMap((lines, column) => (lines > 0 ? column : []));
    const end = Math.max(columnOf(branch.head), start + 1);
    const onLane = (lsn: number) => (lsn >= branch.head ? end : Math.max(columnOf(lsn), start + 1));
    const forks = new Set<number>();
    for (const child of children.get(branch.alias) ?? []) {
      const column = Math.min(onLane(child.base), COLUMNS + 1);
      stack.push({ branch: child, start: column });
      forks.add(column);
      wait(column, 1);
    }
    const pinned = new Set(pinsOf.get(branch.alias)?.map(({ lsn }) => onLane(lsn)));
    lanes.push({ branch, start, end, passing, forks: [...forks], pins: [...pinned] });
  }
  return lanes;
}

export function LaneDrawing({ lane: { branch, start, end, pins, forks, passing } }: { lane: Lane }) {
  const x = (column: number) => 6 + column * COLUMN_PX;
  const y = ROW_PX / 2;
  const joins = [...passing.map((at) => `M${x(at)},0V${ROW_PX}`), ...forks.map((at) => `M${x(at)},${y}V${ROW_PX}`)];
  const bend = `M${x(start)},0V${y - 7}q0,7 7,7`;
  const kind = branch.parent ? (branch.sandbox ? 'sandbox' : 'fork') : 'trunk';
  return (
    <svg className={`lane ${kind}`} width={x(COLUMNS + 3)} height={ROW_PX} role="img">
      <title>{branch.parent ? `Forked from ${branch.parent} at LSN ${branch.base}` : 'The first branch'}</title>
      <path className="join" d={joins.join('') + (branch.parent ? bend : '')} />
      <path d={`M${x(start) + (branch.parent ? 7 : 0)},${y}H${x(end)}`} />
      <circle cx={x(end)} cy={y} r={4} className={branch.database ? 'live' : undefined} />
      <path className="pin" d={pins.map((at) => `M${x(at)},${y - 6}l-3.5,-6h7z`).join('')} />
    </svg>
  );
}
