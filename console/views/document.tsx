import { useMemo } from 'react';
import { addressOf, go } from '../address.ts';
import { usePages, useRead } from '../api/queries.ts';
import type { Entry } from '../api/types.ts';
import { FieldChanges, fieldsBetween, SideNames } from '../ui/fields.tsx';
import { name } from '../ui/format.ts';
import { Cards } from '../ui/list.tsx';
import { Badge, Filter, RefLink, Time } from '../ui/page.tsx';
import { Empty, Loaded, Moved } from '../ui/states.tsx';
import type { RefProps } from './ref-page.tsx';

/** Without an entry, it is the document as it was imported, or as it stood where history was reclaimed. */
interface Version {
  entry?: Entry;
  before?: unknown;
  after?: unknown;
}

function VersionCard({ entry, before, after }: Version) {
  const fields = fieldsBetween(before, after);
  return (
    <>
      {entry ? (
        <header>
          <Badge word={entry.op} />
          <RefLink to={`${entry.branch}:${entry.lsn}`} />
          <span className="dim">
            by {name(entry.actor)}
            {before !== undefined && fields.length === 0 && '; no value changed'}
          </span>
          <Time at={entry.time} />
        </header>
      ) : (
        <header>
          <Badge word="earlier" />
          <span className="dim">As it stood before the entries that history holds</span>
        </header>
      )}
      <FieldChanges fields={fields} />
    </>
  );
}

const keyOf = ({ entry }: Version) => entry?.lsn ?? 0;

function Versions({ reference, version, ...which }: Record<'reference' | 'version' | 'collection' | 'id', string>) {
  const { query, items, last, more, catchUp } = usePages('log', { ref: reference, ...which }, version);
  const whole = last?.next === null;
  const oldest = items.at(-1);
  const start = oldest ? `${oldest.branch}:${(oldest.transaction ?? oldest.lsn) - 1}` : reference;
  // Refused where the collection did not exist yet, and then there is nothing earlier to show.
  const earlier = useRead('show', whole ? { ref: start, ...which } : undefined).data?.documents[0];
  const versions = useMemo(() => {
    const all: Version[] = items.map((entry, index) => {
      const older = items[index + 1];
      return { entry, after: entry.document, before: older ? older.document : earlier };
    });
    // What the last entry of a page changed is known only with the next page.
    if (!whole && all.length > 1) all.pop();
    return earlier ? [...all, { after: earlier }] : all;
  }, [items, whole, earlier]);
  return (
    <Loaded query={query}>
      <Moved catchUp={catchUp} />
      {versions.length > 0 && <SideNames names={['Field', 'Before', 'After']} />}
      <Cards
        label="Versions"
        items={versions}
        {...{ keyOf, more }}
        card={(each) => <VersionCard {...each} />}
        empty={<Empty title="No such document">Check the type of the _id: 42 and "42" are two documents.</Empty>}
      />
    </Loaded>
  );
}

export function DocumentHistory({ reference, version, parameters: { collection, id }, tabs }: RefProps) {
  return (
    <>
      <div className="toolbar">
        {tabs}
        <Filter
          fields={{ collection: ['Collection', collection], id: ['_id', id] }}
          onSubmit={(fields) => go(addressOf('document', reference, fields))}
        />
      </div>
      {collection && id ? (
        <Versions {...{ reference, version, collection, id }} />
      ) : (
        <Empty title="One document's history">
          Name a collection and an _id, such as <code>42</code> or <code>ObjectId("…")</code>.
        </Empty>
      )}
    </>
  );
}
