// A merge plan under review: its conflicts above, and what it would change below.

import { useState } from 'react';
import { describePart } from '../../src/features/merge/plans/part-names.ts';
import { operationAddress } from '../address.ts';
import { useMay } from '../api/access.ts';
import { HEAD_POLL_MS, usePages, useRead } from '../api/queries.ts';
import type { CollectionChange, Conflict, Plan } from '../api/types.ts';
import { ChangeFilter, Changes, Counts, type Wanted } from '../ui/changes.tsx';
import { count } from '../ui/format.ts';
import { Cards } from '../ui/list.tsx';
import { Page, RefLink } from '../ui/page.tsx';
import { Loaded, Notice } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';
import { idText } from '../values/text.ts';
import { ConflictCard } from './conflict.tsx';
import { PlanActions } from './plan-actions.tsx';
import { PlanNotices } from './plan-notices.tsx';
import { PlanState } from './plans.tsx';

const HEADINGS: Partial<Record<Plan['state'], string>> = {
  open: 'What it would change in',
  applied: 'What it changed in',
  undone: 'What has been taken back from',
  stale: 'What it would have changed in',
};

function Outcome({ plan, collections }: { plan: Plan; collections: CollectionChange[] }) {
  const [wanted, setWanted] = useState<Wanted>({});
  const { query, items, more } = usePages('merge.changes', { plan: plan.plan, ...wanted });
  return (
    <section className="outcome">
      <div className="section">
        <h2>
          {plan.online ? 'What all of it changes in' : HEADINGS[plan.state]} {plan.target}
        </h2>
        {plan.unresolved > 0 && <span className="dim">Open conflicts count as ours</span>}
        <ChangeFilter {...{ collections, wanted }} onSubmit={setWanted} />
      </div>
      <Loaded query={query}>
        <Changes
          {...{ collections, more, wanted }}
          documents={items}
          sides={['Before the merge', 'After the merge']}
          reference={plan.state === 'applied' || plan.sourceSince === 'deleted' ? plan.target : plan.source}
          empty={`As it is settled, the plan leaves ${plan.target} as it is.`}
        />
      </Loaded>
    </section>
  );
}

const keyOf = ({ conflict }: Conflict) => conflict;

function Conflicts({ plan }: { plan: Plan }) {
  const { conflicts, unresolved, state, appliedBy } = plan;
  const { query, items, more } = usePages('merge.show', { plan: plan.plan });
  const applying = useRead('op.show', appliedBy === null ? undefined : { id: appliedBy });
  const canSettle = useMay('merge.resolve', plan.target) && state === 'open';
  const strategy = applying.data?.input.strategy as 'ours' | 'theirs' | undefined;
  return (
    <section className="conflicts">
      <Loaded query={query} also={[applying]}>
        <div className="section">
          <h2>Conflicts</h2>
          <output className="dim">
            {unresolved > 0 ? `${count(unresolved)} of ${count(conflicts)} open` : `All ${count(conflicts)} settled`}
          </output>
          {canSettle && (
            <span className="dim end optional">
              <kbd>o</kbd> ours <kbd>t</kbd> theirs <kbd>b</kbd> both <kbd>v</kbd> value <kbd>r</kbd> remove
            </span>
          )}
        </div>
        <Cards
          label="Conflicts"
          {...{ items, keyOf, more }}
          empty={<Notice>They have aged out.</Notice>}
          card={(conflict) => <ConflictCard {...{ conflict, plan, strategy, canSettle }} />}
        />
      </Loaded>
    </section>
  );
}

export function Review({ plan: id }: { plan: number }) {
  // Drivers' writes to either branch give no event.
  const query = useRead('merge.show', { plan: id, limit: 1 }, HEAD_POLL_MS);
  const plan = query.data;
  if (!plan) {
    return (
      <Page title={`Plan ${id}`}>
        <Loaded query={query} />
      </Page>
    );
  }
  const { source, sourceLsn, target, state, conflicts, appliedBy, numbers, arrays, part, warnings } = plan;
  const isKept = state in HEADINGS;
  return (
    <Page
      title={`Merge ${source} into ${target}`}
      about={<PlanState plan={plan} />}
      actions={<PlanActions plan={plan} />}
    >
      <Loaded query={query}>
        <div className="summary">
          <span className="dim">Plan {id}</span>
          <span className="dim">
            ours <RefLink to={target} />
          </span>
          <span className="dim">
            theirs <RefLink to={`${source}:${sourceLsn}`} />
          </span>
          {part && (
            <span className="dim">
              <Name of={describePart(part)} />
            </span>
          )}
          {numbers && <span className="dim">numbers add</span>}
          {arrays && <span className="dim">arrays combine</span>}
          {appliedBy && <a href={operationAddress(appliedBy)}>Applied by operation {appliedBy}</a>}
          <span className="end">
            <Counts of={plan.summary} />
          </span>
        </div>
        <PlanNotices plan={plan} />
        {warnings.map(({ collection, message, examples }) => (
          <Notice key={collection} tone="warn">
            <p>
              <Name of={message} /> For example: <Name of={examples.map(idText).join(', ')} />
            </p>
          </Notice>
        ))}
        {isKept && conflicts > 0 && <Conflicts plan={plan} />}
        {isKept && <Outcome plan={plan} collections={plan.collections} />}
      </Loaded>
    </Page>
  );
}
