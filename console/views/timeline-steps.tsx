// The rows of a timeline.
import type { ReactNode } from 'react';
import { addressOf, aliasOf, planAddress } from '../address.ts';
import type { BranchStatus, Entry, Pin } from '../api/types.ts';
import { Badge, RefLink } from '../ui/page.tsx';
import { IdLink, Name } from '../ui/text.tsx';

/** An entry, or something that lies between entries: a pin, a gap, a fork, or the end of what is kept. */
export interface Step extends Partial<Pick<Entry, 'collection' | 'actor' | 'time'>> {
  key: string;
  lsn: number;
  op: string;
  detail: () => ReactNode;
  entry?: Entry;
  /** Whether it names a position. One inside a transaction leads to that transaction's end. */
  readable: boolean;
}

function detailOf(entry: Entry, reference: string, status: BranchStatus): ReactNode {
  const { op, lsn, id, collection, branch } = entry;
  const detail = entry.detail ?? '';
  const opens = (address: string, text: string) => (
    <a data-key="Enter" href={address}>
      <Name of={text} />
    </a>
  );
  if (id !== undefined && collection !== null) return <IdLink {...{ reference, collection, id }} />;
  const [, plan] = (op === 'merge' && /by plan (\d+)/.exec(detail)) || [];
  if (plan) return opens(planAddress(branch, Number(plan)), detail);
  const range = op === 'reset' && status.discarded.find(({ to }) => to === lsn - 1);
  if (range) {
    return (
      <>
        <Name of={detail} />, discarding{' '}
        {opens(addressOf('timeline', `${branch}:${range.to}`), `${range.from} to ${range.to}`)}
      </>
    );
  }
  return <Name of={detail} />;
}

/** The branch's own pins and gaps, and its ancestors' pins that are on the way here. Newest first. */
export function landmarksOf(entries: Entry[], pins: Pin[], reference: string, status: BranchStatus): Step[] {
  const top = reference.includes(':') ? (entries[0]?.lsn ?? 0) : Infinity;
  const positions = new Set(entries.map(({ branch, lsn }) => `${branch}:${lsn}`));
  const pinned = pins
    .filter(({ ref, lsn }) => aliasOf(ref) === status.alias || positions.has(`${aliasOf(ref)}:${lsn}`))
    .map(({ ref, lsn, createdAt: time }) => ({
      key: ref,
      lsn,
      op: 'pin',
      time,
      readable: true,
      detail: () => <RefLink to={ref} />,
    }));
  // Not every gap has an entry of its own.
  const gaps = status.gaps.map(({ collection, from, to, reason }, index) => {
    const text = `Unreadable until ${to === null ? 'the rescan ends' : `LSN ${to}`}: ${reason}`;
    const detail = () => <Name of={text} />;
    return { key: `gap ${index}`, lsn: from, op: 'gap', collection, readable: false, detail };
  });
  return [...pinned, ...gaps].filter(({ lsn }) => lsn <= top).sort((a, b) => b.lsn - a.lsn);
}

export function stepsOf(
  entries: Entry[],
  landmarks: Step[],
  reference: string,
  status: BranchStatus,
  whole: boolean,
): Step[] {
  const steps: Step[] = [];
  const undone = new Set(
    entries.flatMap(({ op, detail }) => (op === 'unmerge' ? Number(/\d+$/.exec(detail ?? '')) : [])),
  );
  let placed = 0;
  function addLandmarksFrom(least: number) {
    while ((landmarks[placed]?.lsn ?? -1) >= least) steps.push(landmarks[placed++] as Step);
  }
  for (const [index, entry] of entries.entries()) {
    const { lsn, branch } = entry;
    const newer = entries[index - 1];
    addLandmarksFrom(lsn);
    const child = newer?.branch ?? status.alias;
    if (branch !== child) {
      const detail = () => (
        <>
          Earlier entries are from <RefLink to={branch} />
        </>
      );
      steps.push({ key: `fork ${lsn}`, lsn, op: 'fork', readable: false, detail });
    }
    if (entry.op === 'gap' && steps.at(-1)?.op === 'gap' && steps.at(-1)?.lsn === lsn) continue;
    const detail = () => (
      <>
        {detailOf(entry, reference, status)} {undone.has(lsn) && <Badge word="undone" />}
      </>
    );
    steps.push({ ...entry, entry, key: String(lsn), readable: entry.op !== 'gap', detail });
  }
  if (whole) addLandmarksFrom(0);
  return steps;
}
