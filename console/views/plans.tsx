import { describePart } from '../../src/features/merge/plans/part-names.ts';
import { go, planAddress } from '../address.ts';
import { usePages } from '../api/queries.ts';
import type { Plan } from '../api/types.ts';
import { Action } from '../ui/action.tsx';
import { Counts } from '../ui/changes.tsx';
import { Check, Field, linesIn, rulesIn, TextBox } from '../ui/form.tsx';
import { count } from '../ui/format.ts';
import { type Column, Table } from '../ui/list.tsx';
import { Badge, Page, Time } from '../ui/page.tsx';
import { Empty, Loaded } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';
import { zoned } from '../ui/typed.ts';

interface PreviewProps {
  source?: string;
  target?: string | null;
  /** The plan whose part and rules it takes over. */
  earlier?: Plan;
}

const PartFields = ({ part }: { part: Plan['part'] | undefined }) => (
  <details open={!!part}>
    <summary>Merge only a part</summary>
    <TextBox
      name="collections"
      label="Only these collections, one on each line"
      placeholder="All"
      defaultValue={part?.collections?.join('\n')}
    />
    <Check name="schemaOnly" checked={!!part?.schemaOnly}>
      Only the schema, and no documents
    </Check>
    <div className="fields">
      <Field
        name="from"
        label="From just after"
        placeholder="An LSN, a pin or a time"
        defaultValue={part?.from ?? ''}
      />
      <Field name="to" label="Up to" placeholder="Its head" defaultValue={part?.to ?? ''} />
    </div>
  </details>
);

export const PreviewMerge = ({ source, target, earlier }: PreviewProps) => (
  <Action
    operation="merge.preview"
    label={earlier ? 'Preview again' : 'Preview merge'}
    question="Preview a merge"
    primary={!earlier}
    input={({ alias = '', into, collections, schemaOnly, from, to, ...rules }) => ({
      alias,
      into,
      collection: linesIn(collections),
      schemaOnly: !!schemaOnly,
      from: zoned(from),
      to: zoned(to),
      ...rulesIn(rules),
    })}
    onDone={({ source, plan }) => go(planAddress(source, plan))}
  >
    <p>This makes a plan and finds its conflicts. No branch changes until the plan is applied.</p>
    <Field label="Merge (theirs)" name="alias" defaultValue={source} placeholder="project~branch" required />
    <Field label="Into (ours)" name="into" defaultValue={target ?? ''} placeholder="Its parent" />
    <Check name="numbers" checked={!!earlier?.numbers}>
      Where both changed a number, add both differences
    </Check>
    <Check name="arrays" checked={!!earlier?.arrays}>
      Where both changed an array, keep both changes
    </Check>
    <PartFields part={earlier?.part} />
  </Action>
);

export const PlanState = ({ plan: { state, online } }: { plan: Plan }) => (
  <Badge word={online ? (online.paused ? 'paused' : 'applying') : state} />
);

const columns: Column<Plan>[] = [
  { title: 'Plan', style: 'narrow number', cell: ({ plan }) => plan },
  { title: 'State', style: 'small', cell: (plan) => <PlanState plan={plan} /> },
  {
    title: 'Merge',
    style: 'grow',
    cell: ({ plan, source, target, part }) => (
      <a className="strong" data-key="Enter" href={planAddress(source, plan)}>
        {source} into {target}
        {part && <Name of={`: ${describePart(part)}`} />}
      </a>
    ),
  },
  { title: 'Changes', style: 'grow', cell: ({ summary }) => <Counts of={summary} /> },
  {
    title: 'Conflicts',
    style: 'medium',
    cell: ({ conflicts, unresolved }) =>
      unresolved > 0
        ? `${count(unresolved)} of ${count(conflicts)} open`
        : conflicts > 0 && `${count(conflicts)} settled`,
  },
  { title: 'Created', style: 'time optional', cell: ({ createdAt }) => <Time at={createdAt} /> },
];

const keyOf = ({ plan }: Plan) => plan;

export function Plans({ project }: { project: string }) {
  const { query, items, more } = usePages('merge.list', { project });
  const empty = <Empty title="No merge plans">Preview a merge to review a branch's work before it lands.</Empty>;
  return (
    <Page title={`Merges in ${project}`} actions={<PreviewMerge />}>
      <Loaded query={query}>
        <Table label="Merge plans" {...{ items, keyOf, more, columns, empty }} />
      </Loaded>
    </Page>
  );
}
