import { formatBytes } from '../../../base/refs/units.ts';
import { align, count, inSeconds, moment, say, table, verdict } from './layout.ts';
import type { Views } from './view.ts';

export const serverViews: Views = {
  backup: ({ destination, chunks, writtenBytes }) => [
    say`Backed up to ${destination}: the journal and ${count(chunks, 'chunk')}. Wrote ${formatBytes(writtenBytes)}.`,
  ],
  doctor: ({ checks }) =>
    align(
      checks.flatMap(({ name, outcome, detail, fix }) => [
        [verdict(outcome), name, detail],
        ...(fix ? [['', '', `Fix: ${fix}`]] : []),
      ]),
    ),
  stats: ({ samples }) =>
    table(
      samples.map((sample) => ({
        time: moment(sample.time),
        lag: inSeconds(sample.lagSeconds),
        entries: `${Math.round(sample.entriesPerSecond)}/s`,
        degraded: sample.degraded,
        journal: formatBytes(sample.journalBytes),
        chunks: formatBytes(sample.chunkBytes),
      })),
    ),
};
