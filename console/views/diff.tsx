import { addressOf, go } from '../address.ts';
import { HEAD_POLL_MS, usePages } from '../api/queries.ts';
import { Changes, Counts } from '../ui/changes.tsx';
import { count, name } from '../ui/format.ts';
import { Filter } from '../ui/page.tsx';
import { Empty, Loaded, Moved } from '../ui/states.tsx';
import { type RefProps, useBranch } from './ref-page.tsx';

/** The rest are reached through the filter. */
const MAX_LINKED_COLLECTIONS = 12;

function Comparison({ reference, version, parameters }: Pick<RefProps, 'reference' | 'version' | 'parameters'>) {
  const { from, collection } = parameters;
  const sides = from ? { ref: from, to: reference } : { ref: reference };
  const { query, items, first, more, catchUp } = usePages('diff', { ...sides, collection }, version);
  return (
    <Loaded query={query}>
      <Moved catchUp={catchUp} />
      {first && first.collections.length > 0 && (
        <div className="summary">
          <Counts of={first.summary} />
          <nav aria-label="Collections">
            {collection && <a href={addressOf('diff', reference, { from })}>All collections</a>}
            {first.collections.slice(0, MAX_LINKED_COLLECTIONS).map((each, index) => (
              <a key={index} href={addressOf('diff', reference, { from, collection: each.name })}>
                {name(each.name)} <span className="dim">{count(each.added + each.modified + each.removed)}</span>
              </a>
            ))}
          </nav>
        </div>
      )}
      {first && (
        <Changes
          {...{ more, reference }}
          collections={first.collections}
          documents={items}
          sides={[first.from, first.to]}
          empty={`${first.to} is the same as ${first.from}${collection ? ` in ${name(collection)}` : ''}.`}
        />
      )}
    </Loaded>
  );
}

export function Diff({ reference, status, version, parameters, tabs }: RefProps) {
  const { from, collection } = parameters;
  // A parent moves the merge base only by an operation, which the feed reports, so it needs no polling.
  const other = useBranch(from ?? status.parent, from ? HEAD_POLL_MS : undefined);
  return (
    <>
      <div className="toolbar">
        {tabs}
        <Filter
          fields={{ from: ['Compare from', from], collection: ['Collection', collection] }}
          onSubmit={(fields) => go(addressOf('diff', reference, fields))}
        />
      </div>
      {from || status.parent ? (
        <Loaded query={other.query}>
          <Comparison {...{ reference, parameters }} version={`${version} ${other.version}`} />
        </Loaded>
      ) : (
        <Empty title="Choose what to compare from">
          This branch has no parent. Name another branch, or a position such as <code>{status.alias}:1h ago</code>.
        </Empty>
      )}
    </>
  );
}
