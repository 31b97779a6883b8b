// What a diff or a plan changes: collections first, and then documents by field.
import { useMemo } from 'react';
import type { CollectionChange, DocumentChange, Summary } from '../api/types.ts';
import { FieldChanges, SideNames } from './fields.tsx';
import { Filter } from './filter.tsx';
import { count, counted } from './format.ts';
import { Cards } from './list.tsx';
import { Badge } from './page.tsx';
import { Empty } from './states.tsx';
import { IdLink, Name } from './text.tsx';

type Card = CollectionChange | DocumentChange;

export const Counts = ({ of, none }: { of: Omit<Summary, 'collections'> & Partial<Summary>; none?: string }) => (
  <span className="counts">
    {of.added > 0 && <span className="good">{count(of.added)} added</span>}
    {of.modified > 0 && <span className="warn">{count(of.modified)} modified</span>}
    {of.removed > 0 && <span className="bad">{count(of.removed)} removed</span>}
    {!!of.collections && <span>{counted(of.collections, 'catalog change')}</span>}
    {of.added + of.modified + of.removed + (of.collections ?? 0) === 0 && none}
  </span>
);

export function CollectionCard({ change }: { change: CollectionChange }) {
  const { renamedFrom, options, indexes } = change;
  const fields = [
    ...(renamedFrom === null ? [] : [{ path: ['name'], before: renamedFrom, after: change.name }]),
    ...options.map(({ name, ...sides }) => ({ path: ['options', name], ...sides })),
    ...indexes.map(({ name, ...sides }) => ({ path: ['indexes', name], ...sides })),
  ];
  return (
    <>
      <header>
        <Badge word={change.change} />
        <strong>
          <Name of={change.name} />
        </strong>
        <span className="dim">{change.view ? 'view' : 'collection'}</span>
        <Counts of={change} />
      </header>
      <FieldChanges fields={fields} plain />
    </>
  );
}

export function DocumentCard({ change, reference }: { change: DocumentChange; reference: string }) {
  const { collection, id, fields } = change;
  return (
    <>
      <header>
        <Badge word={change.change} />
        <strong>
          <Name of={collection} />
        </strong>
        <IdLink {...{ reference, collection, id }} />
      </header>
      <FieldChanges fields={fields} />
    </>
  );
}

// Two documents can show the same `_id` in collections of the same name, where one collection replaced another.
const keyOf = (each: Card) =>
  JSON.stringify('fields' in each ? [each.change, each.collection, each.id] : [each.change, each.name]);

/** The arguments by which the server narrows a list of changes. */
export interface Wanted {
  collection?: string | undefined;
  document?: string | undefined;
}

interface FilterProps {
  collections: CollectionChange[];
  wanted: Wanted;
  onSubmit: (wanted: Wanted) => void;
}

export const ChangeFilter = ({ collections, wanted: { collection, document }, onSubmit }: FilterProps) => (
  <Filter
    fields={{
      collection: ['Collection', collection, collections.map(({ name }) => name)],
      document: ['_id', document],
    }}
    onSubmit={onSubmit}
  />
);

interface ChangesProps {
  wanted?: Wanted;
  collections: CollectionChange[];
  documents: DocumentChange[];
  more: (() => void) | undefined;
  sides: [before: string, after: string];
  /** Where a document's history is read. */
  reference: string;
  empty: string;
}

export function Changes({ collections, documents, more, sides, reference, empty, wanted }: ChangesProps) {
  const { collection, document } = wanted ?? {};
  const items = useMemo<Card[]>(
    () => [
      ...collections.filter(({ change, name }) => change !== 'unchanged' && !document && name === (collection ?? name)),
      ...documents,
    ],
    [collections, documents, collection, document],
  );
  return (
    <>
      {items.length > 0 && <SideNames names={['Field', ...sides]} />}
      <Cards
        label="Changes"
        {...{ items, keyOf, more }}
        empty={
          <Empty title="No changes">
            {collection || document ? 'None of them fits the filter.' : <Name of={empty} />}
          </Empty>
        }
        card={(each) =>
          'fields' in each ? <DocumentCard change={each} reference={reference} /> : <CollectionCard change={each} />
        }
      />
    </>
  );
}
