import { projectIn } from '../../src/base/refs/project.ts';
import { addressOf, go } from '../address.ts';
import { HEAD_POLL_MS, useAll, usePages } from '../api/queries.ts';
import { Changes, Counts } from '../ui/changes.tsx';
import { Filter } from '../ui/filter.tsx';
import { count } from '../ui/format.ts';
import { Empty, Loaded, Moved } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';
import { fullReference } from '../ui/typed.ts';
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
                <Name of={each.name} /> <span className="dim">{count(each.added + each.modified + each.removed)}</span>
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
          empty={`${first.to} is the same as ${first.from}${collection ? ` in ${collection}` : ''}.`}
        />
      )}
    </Loaded>
  );
}

export function Diff({ reference, status, version, parameters, tabs }: RefProps) {
  const { collection } = parameters;
  const project = projectIn(reference);
  const [branches, pins] = [useAll('branch.list', { project }), useAll('pin.list', { project })];
  const isKnown = [branches, pins].every(({ data, error }) => data ?? error);
  const from = parameters.from && fullReference(parameters.from, status.alias, branches.data ?? [], pins.data ?? []);
  const suggestions = [...(pins.data ?? []).map(({ ref }) => ref), ...(branches.data ?? []).map(({ alias }) => alias)]
    .filter((each) => each !== reference)
    .map((each) => each.slice(project.length + 1));
  // A parent moves the merge base only by an operation, which the feed reports, so it needs no polling.
  const other = useBranch(isKnown ? (from ?? status.parent) : null, from ? HEAD_POLL_MS : undefined);
  return (
    <>
      <div className="toolbar">
        {tabs}
        <Filter
          fields={{ from: ['Compare from', parameters.from, suggestions], collection: ['Collection', collection] }}
          onSubmit={(fields) => go(addressOf('diff', reference, fields))}
        />
      </div>
      {from || status.parent ? (
        <Loaded query={other.query} also={[branches, pins]}>
          <Comparison reference={reference} parameters={{ from, collection }} version={`${version} ${other.version}`} />
        </Loaded>
      ) : (
        <Empty title="Choose what to compare from">
          This branch has no parent. Name another branch, a pin, an LSN or a time such as <code>1h ago</code>.
        </Empty>
      )}
    </>
  );
}
