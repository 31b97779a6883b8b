// The commands that wrote to a branch, and who sent them.
import type { ItemOf } from '../../src/surfaces/client/client.ts';
import { addressOf, go, planAddress } from '../address.ts';
import { usePages } from '../api/queries.ts';
import { Author, CommandLink } from '../ui/author.tsx';
import { Filter } from '../ui/filter.tsx';
import { count } from '../ui/format.ts';
import { type Column, Table } from '../ui/list.tsx';
import { Time } from '../ui/page.tsx';
import { Empty, Loaded, Moved } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';
import { zoned } from '../ui/typed.ts';
import type { RefProps } from './ref-page.tsx';
import { RepairButton, type Repairs } from './repair/repairs.tsx';

type Command = ItemOf<'commands'>;

const columnsFor = (reference: string, { undo }: Repairs): Column<Command>[] => [
  { title: 'Command', style: 'medium strong', cell: ({ id, name }) => <CommandLink {...{ id, name, reference }} /> },
  {
    title: 'Collection and shape',
    style: 'grow',
    cell: ({ collections, shape, merge, branch }) => (
      <>
        <Name of={collections.join(', ')} />{' '}
        <code className="dim">
          <Name of={shape} />
        </code>{' '}
        {merge && <a href={planAddress(branch, merge)}>merged by plan {merge}</a>}
      </>
    ),
  },
  {
    title: 'Author',
    style: 'medium',
    cell: (command) => <Author of={{ ...command, command: command.id }} reference={reference} />,
  },
  {
    title: 'Entries',
    style: 'narrow number',
    cell: ({ entries, unsure }) => count(entries) + (unsure > 0 ? `, and perhaps ${count(unsure)}` : ''),
  },
  {
    title: 'LSNs',
    style: 'small number dim optional',
    cell: ({ from, to }) => (from === to ? from : `${from} to ${to}`),
  },
  { title: 'Sent', style: 'time', cell: ({ time }) => <Time at={time} /> },
  {
    title: '',
    style: 'narrow controls',
    cell: ({ id }) => (
      <RepairButton repair={undo} preset={{ command: String(id) }} rowKey="u">
        Undo…
      </RepairButton>
    ),
  },
];

const keyOf = ({ id, from }: Command) => `${id} ${from}`;

export function Commands({ reference, version, parameters, tabs, repairs }: RefProps) {
  const { collection, user, app, since, least } = parameters;
  const wanted = { collection, user, app, since: zoned(since, 'start'), minEntries: least ? Number(least) : undefined };
  const { query, items, more, catchUp } = usePages('commands', { ref: reference, ...wanted }, version);
  const empty = (
    <Empty title="No commands">
      {Object.values(wanted).some(Boolean)
        ? 'None fits the filter.'
        : 'A command is listed here once it has written through the proxy.'}
    </Empty>
  );
  return (
    <>
      <div className="toolbar">
        {tabs}
        <Filter
          fields={{
            collection: ['Collection', collection],
            user: ['User', user],
            app: ['App', app],
            least: ['Min. entries', least],
            since: ['Since: 1h ago', since],
          }}
          onSubmit={(fields) => go(addressOf('commands', reference, fields))}
        />
      </div>
      <Moved catchUp={catchUp} />
      <Loaded query={query}>
        <Table label="Commands" columns={columnsFor(reference, repairs)} {...{ items, keyOf, more, empty }} />
      </Loaded>
    </>
  );
}
