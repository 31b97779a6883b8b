// The documents that a query returns.
import { useMemo } from 'react';
import { usePages } from '../../api/queries.ts';
import { Value } from '../../ui/fields.tsx';
import type { FormValues } from '../../ui/form.tsx';
import { counted } from '../../ui/format.ts';
import { Cards } from '../../ui/list.tsx';
import { Empty, Loaded, Moved } from '../../ui/states.tsx';
import { IdLink } from '../../ui/text.tsx';
import { fieldsOf } from '../../values/model.ts';

interface ResultsProps {
  reference: string;
  version: string;
  collection: string;
  /** As they were typed, since only the server reads that text exactly. */
  asked: FormValues;
}

const keyOf = ({ index }: { index: number }) => index;

export function Results({
  reference,
  version,
  collection,
  asked: { pipeline, filter, sort, projection },
}: ResultsProps) {
  const input = { ref: reference, collection, ...(pipeline ? { pipeline } : { filter, sort, projection }) };
  const { query, items, last, more, catchUp } = usePages(pipeline ? 'aggregate' : 'find', input, version);
  const numbered = useMemo(() => items.map((document, index) => ({ document, index })), [items]);
  // A pipeline or a projection can make up an `_id` that names no stored document.
  const idOf = (document: unknown) =>
    pipeline || projection ? undefined : fieldsOf(document).find(([name]) => name === '_id');
  return (
    <Loaded query={query}>
      <Moved catchUp={catchUp} />
      {items.length > 0 && (
        <output className="summary dim">
          {counted(items.length, 'document')}
          {last?.next && ' so far'}
        </output>
      )}
      <Cards
        label="Results"
        items={numbered}
        {...{ keyOf, more }}
        empty={<Empty title="No documents">The query ran, and found none.</Empty>}
        card={({ document }) => {
          const id = idOf(document);
          return (
            <>
              {id && (
                <p className="dim">
                  History of <IdLink {...{ reference, collection }} id={id[1]} />
                </p>
              )}
              <Value value={document} />
            </>
          );
        }}
      />
    </Loaded>
  );
}
