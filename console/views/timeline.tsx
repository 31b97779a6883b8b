import { useMemo } from 'react';
import { projectIn } from '../../src/base/refs/project.ts';
import { addressOf, go, operationAddress } from '../address.ts';
import { useAll, usePages } from '../api/queries.ts';
import type { BranchStatus, Entry } from '../api/types.ts';
import { Author, CommandLink } from '../ui/author.tsx';
import { CopyUri } from '../ui/copy.tsx';
import { Filter } from '../ui/filter.tsx';
import { type Column, Table } from '../ui/list.tsx';
import { Badge, Time } from '../ui/page.tsx';
import { Empty, Loaded, Moved } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';
import { zoned } from '../ui/typed.ts';
import type { RefProps } from './ref-page.tsx';
import { landmarksOf, type Step, stepsOf } from './timeline-steps.tsx';

/** What Tilde wrote itself has an operation in place of a command. */
function Cause({ entry: { command, operation: id }, reference }: { entry: Entry; reference: string }) {
  if (command) return <CommandLink id={command} reference={reference} />;
  return id && <a href={operationAddress(id)}>op {id}</a>;
}

const columnsFor = (status: BranchStatus, reference: string): Column<Step>[] => [
  {
    title: 'LSN',
    style: 'narrow number',
    cell: ({ lsn, op, readable }) =>
      readable ? <a href={addressOf('timeline', `${status.alias}:${lsn}`)}>{lsn}</a> : op !== 'fork' && lsn,
  },
  { title: 'Entry', style: 'narrow', cell: ({ op }) => <Badge word={op} /> },
  {
    title: 'Collection',
    style: 'medium',
    cell: ({ collection }) => <Name of={collection} />,
  },
  { title: 'Document or detail', style: 'grow', cell: (step) => step.detail() },
  { title: 'Author', style: 'medium', cell: ({ entry }) => entry && <Author of={entry} reference={reference} /> },
  {
    title: 'Command',
    style: 'small optional',
    cell: ({ entry }) => entry && <Cause {...{ entry, reference }} />,
  },
  { title: 'Actor', style: 'medium dim optional', cell: ({ actor }) => <Name of={actor} /> },
  { title: 'Time', style: 'time', cell: ({ time }) => time && <Time at={time} /> },
  {
    title: '',
    style: 'small controls',
    cell: ({ lsn, readable }) => readable && <CopyUri position={`${status.alias}:${lsn}`} />,
  },
];

const keyOf = ({ key }: Step) => key;

export function Timeline({ reference, status, version, parameters, tabs }: RefProps) {
  const { collection, user, app, actor, command, until } = parameters;
  const wanted = { collection, user, app, actor, command: command ? Number(command) : undefined, until: zoned(until) };
  const isFiltered = Object.values(wanted).some((each) => each !== undefined);
  const { query, items, last, more, catchUp } = usePages('log', { ref: reference, ...wanted }, version);
  const pinned = useAll('pin.list', { project: projectIn(reference) });
  const pins = pinned.data;
  const steps = useMemo(() => {
    const landmarks = isFiltered ? [] : landmarksOf(items, pins ?? [], reference, status);
    const found = stepsOf(items, landmarks, reference, status, !last?.next);
    const detail = () => 'Entries up to here have been reclaimed.';
    if (last?.reclaimed) found.push({ key: 'floor', lsn: last.reclaimed, op: 'gc', readable: false, detail });
    return found;
  }, [items, pins, isFiltered, reference, status, last]);
  return (
    <>
      <div className="toolbar">
        {tabs}
        <Filter
          fields={{
            collection: ['Collection', collection],
            user: ['User', user],
            app: ['App', app],
            actor: ['Actor', actor],
            command: ['Command', command],
            until: ['Until: 15m ago', until],
          }}
          onSubmit={(fields) => go(addressOf('timeline', reference, fields))}
        />
      </div>
      <Moved catchUp={catchUp} />
      <Loaded query={query} also={[pinned]}>
        <Table
          label="Timeline"
          items={steps}
          {...{ keyOf, more }}
          columns={columnsFor(status, reference)}
          empty={
            <Empty title="No entries">
              {isFiltered ? 'None fits the filter.' : 'Writes to this branch appear here as they happen.'}
            </Empty>
          }
        />
      </Loaded>
    </>
  );
}
