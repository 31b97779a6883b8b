// What a repair would change, or has changed.
import type { ReactNode } from 'react';
import type { OutputOf } from '../../../src/operations/table/index.ts';
import { addressOf, operationAddress } from '../../address.ts';
import { CollectionCard, DocumentCard } from '../../ui/changes.tsx';
import { SideNames } from '../../ui/fields.tsx';

type Outlined = Pick<OutputOf<'revert'>, 'alias' | 'dryRun' | 'collections' | 'examples' | 'operation'>;

interface OutlineProps {
  of: Outlined;
  /** One sentence that sums it up. */
  heading: ReactNode;
  children?: ReactNode;
}

export function Outline({
  of: { alias, dryRun, collections, examples, operation: id },
  heading,
  children,
}: OutlineProps) {
  const catalog = collections.filter(({ change }) => change !== 'unchanged');
  const total = collections.reduce((sum, { added, modified, removed }) => sum + added + modified + removed, 0);
  return (
    <>
      <div className={`notice ${dryRun ? 'info' : 'good'}`} role="status">
        <p>
          <strong>{heading}</strong>{' '}
          {dryRun ? 'Nothing has been written.' : <a href={operationAddress(id)}>See operation {id}.</a>}
        </p>
      </div>
      {children}
      {catalog.length + examples.length > 0 && <SideNames names={['Field', 'Before', 'After']} />}
      {catalog.map((change, index) => (
        <div className="card" key={index}>
          <CollectionCard change={change} />
        </div>
      ))}
      {examples.map((change, index) => (
        <div className="card" key={index}>
          <DocumentCard change={change} reference={alias} />
        </div>
      ))}
      {total > examples.length && (
        <p className="card">
          These are examples. <a href={addressOf('changes', '', { id })}>Read all its changes</a>
        </p>
      )}
    </>
  );
}
