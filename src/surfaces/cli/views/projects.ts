import { formatBytes } from '../../../base/refs/units.ts';
import type { OutputOf } from '../../../operations/table/index.ts';
import { count, fields, inSeconds, moment, say, section, span, table, warning } from './layout.ts';
import { paint } from './terminal.ts';
import type { Views } from './view.ts';

export const lagOf = ({ lagSeconds, problem }: { lagSeconds: number; problem: string | null }): string =>
  `${inSeconds(lagSeconds)}${problem === null ? '' : ', degraded'}`;

const row = (project: OutputOf<'project.set'>) => ({
  name: project.name,
  adopted: project.adopted,
  follows: project.following?.source ?? null,
  lag: project.following && lagOf(project.following),
  spares: project.spares,
  retention: span(project.retentionSeconds),
  budget: project.maxBytes === null ? null : formatBytes(project.maxBytes),
  created: moment(project.createdAt),
  uri: project.uri,
});

export const projectViews: Views = {
  'project.create': ({ name, uri, warnings }) => [
    say`Created the project ${name}. Connect to ${uri}`,
    ...warnings.map(warning),
  ],
  'project.list': ({ projects }) => table(projects.map(row)),
  'project.set': (project) => fields(row(project)),
  'project.detach': ({ name, source, head, warnings }) => [
    say`${name} no longer follows ${source}. Its main is at ${head}, and writable.`,
    ...warnings.map(warning),
  ],
  'project.delete': ({ name, branches }) => [
    say`Deleted the project ${name} and ${count(branches, 'branch', 'branches')}.`,
  ],
  gc: ({ dryRun, entries, snapshots, bytesBefore, bytesAfter, overBudget, floors, older }) => [
    `${dryRun ? 'Would reclaim' : 'Reclaimed'} ${count(entries, 'entry', 'entries')} and ${count(snapshots, 'snapshot')}.`,
    `History on disk: ${formatBytes(bytesBefore)} → ${formatBytes(bytesAfter)}.`,
    ...(overBudget ? [paint('yellow', 'That is over the budget: heads, forks and pins hold the rest.')] : []),
    ...section(
      'History is whole from',
      floors.map(({ alias, lsn }) => say`${alias}:${lsn}`),
    ),
    ...section(
      'Older positions that stay readable',
      older.map(({ ref, reason }) => say`${ref}  ${reason}`),
    ),
  ],
};
