import { useMemo, useState } from 'react';
import { addressOf, go, planAddress } from '../address.ts';
import { SLOW_POLL_MS, useAll, usePages } from '../api/queries.ts';
import type { Branch, Plan } from '../api/types.ts';
import { Action } from '../ui/action.tsx';
import { CopyUri } from '../ui/copy.tsx';
import { useDialog } from '../ui/dialog.tsx';
import { Filter } from '../ui/filter.tsx';
import { Field } from '../ui/form.tsx';
import { counted } from '../ui/format.ts';
import { type Column, Table } from '../ui/list.tsx';
import { Badge, Page, Time } from '../ui/page.tsx';
import { Advice, Empty, Loaded, Notice } from '../ui/states.tsx';
import { type Lane, LaneDrawing, layOut } from './graph.tsx';
import { EraseButton } from './repair/erase.tsx';

/** The branches whose name holds the text, with the ancestors that join them to main. */
function matching(branches: Branch[], text: string): Branch[] {
  const byAlias = new Map(branches.map((branch) => [branch.alias, branch]));
  const kept = new Set<Branch>();
  for (const match of branches.filter(({ alias }) => alias.toLowerCase().includes(text.toLowerCase()))) {
    for (let at: Branch | undefined = match; at && !kept.has(at); at = byAlias.get(at.parent ?? '')) kept.add(at);
  }
  return branches.filter((branch) => kept.has(branch));
}

export const BranchBadges = ({ branch }: { branch: Branch }) => (
  <>
    {branch.database && <Badge word="live" />}
    {branch.protected && <Badge word="protected" />}
    {branch.mergeOnly && <Badge word="merge-only" />}
    {branch.sandbox && <Badge word="sandbox" />}
  </>
);

function LatestPlan({ branch, plans }: { branch: Branch; plans: Plan[] }) {
  // An older plan is of a deleted branch that had the same name.
  const plan = plans.find(({ source, createdAt }) => source === branch.alias && createdAt >= branch.createdAt);
  if (plan?.state !== 'open' && plan?.state !== 'applied') return null;
  const merged = plan.part ? 'merged in part' : branch.head > plan.sourceLsn ? 'written since its merge' : 'merged';
  return (
    <a href={planAddress(branch.alias, plan.plan)} title={`Plan ${plan.plan}, into ${plan.target}`}>
      <Badge word={plan.state}>{plan.state === 'open' ? 'in review' : merged}</Badge>
    </a>
  );
}

const shortName = (alias: string) => alias.replace(/.*~/, '');

const columnsFor = (plans: Plan[]): Column<Lane>[] => [
  {
    title: 'Branch',
    style: 'grow tree',
    cell: (lane) => (
      <>
        <LaneDrawing lane={lane} />
        <div className="inline">
          <a className="strong" data-key="Enter" href={addressOf('timeline', lane.branch.alias)}>
            {shortName(lane.branch.alias)}
          </a>
          <BranchBadges branch={lane.branch} />
          <LatestPlan branch={lane.branch} plans={plans} />
          {lane.pins.length > 0 && (
            <span title={lane.pins.join(', ')}>
              <Badge word="pin">{counted(lane.pins.length, 'pin')}</Badge>
            </span>
          )}
        </div>
      </>
    ),
  },
  {
    title: 'Forked from',
    style: 'wide dim',
    cell: ({ branch }) => branch.parent && `${shortName(branch.parent)}:${branch.base}`,
  },
  { title: 'Head', style: 'narrow number', cell: ({ branch }) => branch.head },
  {
    title: 'Expires',
    style: 'time optional',
    cell: ({ branch }) => branch.expiresAt && <Time at={branch.expiresAt} />,
  },
  { title: '', style: 'small controls', cell: ({ branch }) => <CopyUri uri={branch.uri} /> },
];

const keyOf = ({ branch }: Lane) => branch.alias;

export function Branches({ project, filter = '' }: { project: string; filter: string | undefined }) {
  const branches = useAll('branch.list', { project }, SLOW_POLL_MS);
  const pinned = useAll('pin.list', { project });
  const pins = pinned.data;
  const plans = usePages('merge.list', { project });
  const [created, setCreated] = useState<Branch & { warnings: string[] }>();
  const [dialog, open] = useDialog();
  const lanes = useMemo(() => layOut(matching(branches.data ?? [], filter), pins ?? []), [branches.data, filter, pins]);

  const actions = (
    <>
      <Filter
        fields={{ filter: ['Branch name', filter] }}
        onSubmit={(fields) => go(addressOf('branches', project, fields))}
      />
      <EraseButton {...{ project, open }} />
      <Action
        operation="sandbox.create"
        label="Create sandbox"
        question={`Create a sandbox in ${project}`}
        input={(fields) => ({ ...fields, project })}
        onDone={setCreated}
      >
        <Field label="Name" name="name" placeholder="A random one" />
        <Field label="From" name="from" defaultValue={`${project}~main`} />
        <Field label="Delete after" name="ttl" defaultValue="1h" />
      </Action>
    </>
  );
  const about = branches.data && <span className="dim">{counted(branches.data.length, 'branch', 'branches')}</span>;
  return (
    <Page title={project} about={about} actions={actions}>
      {dialog}
      {created && (
        // With authentication upstream, only this URI holds the sandbox's own user.
        <Notice tone="good">
          <div>
            <strong>{created.alias}</strong> is ready. <Advice text={created.warnings.join(' ')} />
          </div>
          <CopyUri uri={created.uri} />
        </Notice>
      )}
      <Loaded query={branches} also={[pinned, plans.query]}>
        <Table
          label="Branches"
          items={lanes}
          keyOf={keyOf}
          columns={columnsFor(plans.items)}
          empty={<Empty title="No branch has such a name">Try a shorter part of it.</Empty>}
        />
      </Loaded>
    </Page>
  );
}
