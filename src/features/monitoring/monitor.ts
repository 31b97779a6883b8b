// The metrics that read a running server. A scrape reads what is at hand, and never waits for capture.

import { statSync } from 'node:fs';
import { projectIn } from '../../base/refs/project.ts';
import { isDegraded } from '../../copies/capture.ts';
import { allCopies, capturedCopies } from '../../copies/copy.ts';
import { branchById, countBranches } from '../../history/branches.ts';
import { chunkBytes } from '../../history/documents/chunks.ts';
import { countGaps } from '../../history/gaps.ts';
import { BACKED_UP } from '../backup/format.ts';
import type { Tilde } from '../tilde.ts';
import { oplogHeadroomSeconds } from './resources.ts';
import { sourcesOf } from './status.ts';

const SAMPLE_MS = 30_000;
const KEPT_SAMPLES = 86_400_000 / SAMPLE_MS;

export function addGauges(
  tilde: Pick<Tilde, 'journal' | 'capture' | 'followers' | 'settings' | 'metrics' | 'upstream'>,
): void {
  const { journal, capture, settings, metrics } = tilde;
  const heads = () =>
    capturedCopies(journal).map(({ branch }): [Record<string, string>, number] => {
      const { alias, name, head } = branchById(journal, branch);
      return [{ project: projectIn(alias), branch: name }, head];
    });
  const copies = () =>
    (['live', 'past', 'spare'] as const).map((role): [Record<string, string>, number] => [
      { role },
      allCopies(journal, role).length,
    ]);
  metrics.gauge('branch_head_lsn', 'The last LSN of a live branch that is in the journal.', heads, [
    'project',
    'branch',
  ]);
  metrics.counter('capture_entries_total', 'Events that capture has stored.', () => capture.entries());
  metrics.counter('capture_authored_total', 'Stored events whose command is known.', () => capture.authored());
  metrics.counter(
    'capture_compared_total',
    'Updated documents that were compared with MongoDB.',
    () => capture.audited().compared,
  );
  metrics.counter(
    'capture_mismatches_total',
    'Times that a document in history was not the one in MongoDB.',
    () => capture.audited().mismatches,
  );
  metrics.gauge('capture_lag_seconds', 'How far capture is behind the upstream.', () => capture.lagSeconds());
  metrics.gauge('capture_running', '1 while the change stream is being stored.', () =>
    Number(capture.problem() === null),
  );
  metrics.gauge('capture_degraded', 'Live branches with an open gap, or that capture is failing for.', () =>
    degraded(tilde),
  );
  const bySource = (value: (source: ReturnType<typeof sourcesOf>[number]) => number) => () =>
    sourcesOf(tilde).map((source): [Record<string, string>, number] => [{ project: source.project }, value(source)]);
  metrics.gauge(
    'source_lag_seconds',
    'Since a followed main was last known to hold all that its source did.',
    bySource(({ lagSeconds }) => lagSeconds),
    ['project'],
  );
  metrics.gauge(
    'source_up',
    "1 while all of a project's source is being followed.",
    bySource(({ problem }) => Number(problem === null)),
    ['project'],
  );
  metrics.gauge('capture_gaps', 'Gaps that history lists, open or closed.', () => countGaps(journal));
  metrics.gauge(
    'oplog_headroom_seconds',
    "From the oplog's oldest entry to capture's place in it.",
    () => metrics.sampled.headroomSeconds ?? [],
  );
  metrics.gauge('backup_timestamp_seconds', 'When the last backup that succeeded was taken.', () => {
    const timeMs = journal.meta<number>(BACKED_UP);
    return timeMs === undefined ? [] : timeMs / 1000;
  });
  metrics.gauge('copies', 'Working copies.', copies, ['role']);
  metrics.gauge('copies_limit', 'The most working copies that there may be.', () => settings.maxCopies);
  metrics.gauge('branches', 'Branches of all projects.', () => countBranches(journal));
  const sizes = (): [Record<string, string>, number][] => [
    [{ kind: 'journal' }, journalBytes(tilde)],
    [{ kind: 'chunks' }, metrics.samples.at(-1)?.chunkBytes ?? 0],
  ];
  metrics.gauge('storage_bytes', 'Bytes on disk or in the chunk store.', sizes, ['kind']);
}

/** A change in the number of degraded branches is sampled at once, so that a short outage shows too. */
export function isSampleDue(tilde: Pick<Tilde, 'journal' | 'capture' | 'upstream' | 'metrics'>): boolean {
  const last = tilde.metrics.samples.at(-1);
  return !last || Date.now() - Date.parse(last.time) >= SAMPLE_MS || last.degraded !== degraded(tilde);
}

export async function takeSample(tilde: Pick<Tilde, 'journal' | 'capture' | 'upstream' | 'metrics'>): Promise<void> {
  const { journal, capture, metrics } = tilde;
  const entries = capture.entries();
  const last = metrics.samples.at(-1);
  const elapsedMs = last ? Math.max(Date.now() - Date.parse(last.time), 1) : SAMPLE_MS;
  metrics.samples.push({
    time: new Date().toISOString(),
    lagSeconds: capture.lagSeconds(),
    entriesPerSecond: ((entries - metrics.sampled.entries) * 1000) / elapsedMs,
    degraded: degraded(tilde),
    journalBytes: journalBytes(tilde),
    chunkBytes: chunkBytes(journal),
  });
  metrics.sampled.entries = entries;
  if (metrics.samples.length > KEPT_SAMPLES) metrics.samples.shift();
  metrics.sampled.headroomSeconds = tilde.upstream.isReachable
    ? await oplogHeadroomSeconds(tilde).catch(() => undefined)
    : undefined;
}

const degraded = (tilde: Pick<Tilde, 'journal' | 'capture' | 'upstream'>): number =>
  capturedCopies(tilde.journal).filter(({ branch }) => !tilde.upstream.isReachable || isDegraded(tilde, branch)).length;

const journalBytes = ({ journal }: Pick<Tilde, 'journal'>): number =>
  ['', '-wal'].reduce(
    (sum, suffix) => sum + (statSync(journal.db.name + suffix, { throwIfNoEntry: false })?.size ?? 0),
    0,
  );
