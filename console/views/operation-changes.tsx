// What one operation changed, or set out to.
import { addressOf, go, operationAddress } from '../address.ts';
import { usePages, useRead } from '../api/queries.ts';
import type { Operation } from '../api/types.ts';
import { ChangeFilter, Changes, Counts, type Wanted } from '../ui/changes.tsx';
import { Page, RefLink } from '../ui/page.tsx';
import { Loaded, Notice } from '../ui/states.tsx';
import { Outcome } from './operations.tsx';

function caveatOn({ outcome, undoneBy, input, inverse }: Operation): string | undefined {
  if (input.dryRun) return 'This was a dry run. None of this was written.';
  if (undoneBy) return `Operation ${undoneBy} has taken this back.`;
  if (outcome === 'succeeded') return undefined;
  return `This is what it set out to change. ${inverse || outcome !== 'failed' ? 'A part of it may stand.' : 'It failed.'}`;
}

export function OperationChanges({ id, wanted }: { id: number; wanted: Wanted }) {
  const operation = useRead('op.show', { id });
  const { query, items, first, more } = usePages('op.changes', { id, ...wanted });
  const caveat = operation.data && caveatOn(operation.data);
  const about = operation.data && (
    <>
      <Outcome of={operation.data} />
      <a href={operationAddress(id)}>{operation.data.name}</a>
    </>
  );
  return (
    <Page title={`Changes of operation ${id}`} about={about}>
      <Loaded query={operation}>
        <div className="toolbar">
          {first?.alias && <RefLink to={first.alias} />}
          {first?.summary && <Counts of={first.summary} />}
          <ChangeFilter
            collections={first?.collections ?? []}
            wanted={wanted}
            onSubmit={(fields) => go(addressOf('changes', '', { id, ...fields }))}
          />
        </div>
        {caveat && <Notice tone="warn">{caveat}</Notice>}
        <Loaded query={query}>
          <Changes
            {...{ more, wanted }}
            collections={first?.collections ?? []}
            documents={items}
            sides={['Before', 'After']}
            reference={first?.alias ?? ''}
            empty="It changed nothing."
          />
        </Loaded>
      </Loaded>
    </Page>
  );
}
