import { section, table } from './layout.ts';
import { safe } from './terminal.ts';
import type { Views } from './view.ts';

function heading(dryRun: boolean, isFound: boolean): string {
  if (!isFound) return 'No branch or pin has a version of these documents. Check the ids and their types.';
  return dryRun
    ? 'Nothing has been changed. This would be erased, from every branch and pin:'
    : 'Erased from every branch and pin:';
}

export const eraseViews: Views = {
  erase: ({ dryRun, projects, outOfReach }) => [
    heading(
      dryRun,
      projects.some(({ documents }) => documents > 0),
    ),
    ...table(
      projects.map(({ project, collections, documents, versions, live, plans, operations }) => ({
        project,
        collections: collections.join(', '),
        documents,
        versions,
        live: live.map(({ alias, adopted }) => (adopted ? `${alias} (adopted: ${adopted})` : alias)).join(', ') || null,
        plans: plans.join(', ') || null,
        operations: operations.join(', ') || null,
      })),
    ),
    ...section('Out of reach', outOfReach.map(safe)),
  ],
};
