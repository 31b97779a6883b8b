import { useState } from 'react';
import { addressOf, operationAddress } from '../address.ts';
import { usePages, useRead } from '../api/queries.ts';
import type { Operation } from '../api/types.ts';
import { useReading } from '../reading.ts';
import { Value } from '../ui/fields.tsx';
import { bytes, counted, duration } from '../ui/format.ts';
import { type Column, Table } from '../ui/list.tsx';
import { Badge, Page, Time } from '../ui/page.tsx';
import { Empty, Loaded, Moved } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';
import { plainValue } from '../values/model.ts';
import { textOf } from '../values/text.ts';
import { OperationActions } from './operation-actions.tsx';

export const Outcome = ({ of }: { of: Operation }) => <Badge word={of.undoneBy ? 'undone' : of.outcome} />;

/** Lists that were left empty are defaults, and say nothing. */
const argumentsOf = ({ input }: Operation) =>
  Object.entries(input)
    .filter(([, value]) => !Array.isArray(value) || value.length > 0)
    .map(([key, value]) => `${key}: ${textOf(plainValue(value))}`)
    .join(', ');

const columnsFor = (selected: number): Column<Operation>[] => [
  { title: 'Id', style: 'narrow number', cell: ({ id }) => id },
  {
    title: 'Operation',
    style: 'medium strong',
    cell: ({ id, name }) => (
      <a data-key="Enter" href={operationAddress(id)} aria-current={id === selected}>
        {name}
      </a>
    ),
  },
  { title: 'Arguments', style: 'grow mono dim beside', cell: (operation) => <Name of={argumentsOf(operation)} /> },
  { title: 'Outcome', style: 'small', cell: (operation) => <Outcome of={operation} /> },
  { title: 'Through', style: 'small dim optional', cell: ({ caller }) => <Name of={caller} /> },
  {
    title: 'Took',
    style: 'small number optional',
    cell: ({ durationMs }) => durationMs !== null && duration(durationMs),
  },
  { title: 'Started', style: 'time', cell: ({ startedAt }) => <Time at={startedAt} /> },
];

function Details({ id }: { id: number }) {
  const query = useRead('op.show', { id });
  const { data } = query;
  return (
    <aside aria-label={`Operation ${id}`}>
      <h2 className="section">
        Operation {id}
        {data && <Outcome of={data} />}
        <a className="end" href={addressOf('operations')}>
          Close
        </a>
      </h2>
      <Loaded query={query}>
        {data && (
          <div className="details">
            <p>
              <strong>{data.name}</strong> through <Name of={data.caller} />
              {data.durationMs !== null && `, in ${duration(data.durationMs)}`}.{' '}
              {data.undoneBy && <a href={operationAddress(data.undoneBy)}>Undone by operation {data.undoneBy}</a>}
              {!data.inverse && 'It has no inverse.'}
            </p>
            {data.outputs.some(({ name, agedOut }) => name === 'changes' && !agedOut) && (
              <a href={addressOf('changes', '', { id })}>Read its changes</a>
            )}
            <OperationActions of={data} />
            <h3>Arguments</h3>
            <Value value={data.input} plain />
            <h3>{data.outcome === 'failed' ? 'Error' : 'Result'}</h3>
            <Value value={data.result} plain />
            {data.outputs.length > 0 && <h3>Outputs</h3>}
            {data.outputs.map((output) => (
              <p key={output.name} className="inline">
                <code>{output.name}</code>
                <span className="dim">
                  {counted(output.records, 'record')}, {bytes(output.bytes)}
                </span>
                {output.truncated && <Badge word="truncated" />}
                {output.agedOut && <Badge word="aged out" />}
              </p>
            ))}
          </div>
        )}
      </Loaded>
    </aside>
  );
}

const keyOf = ({ id }: Operation) => id;

export function Operations({ selected }: { selected: number }) {
  const { query, items: all, more } = usePages('op.list', {});
  const latest = all[0]?.id ?? 0;
  const [top, setTop] = useState(0);
  const isHeld = useReading() && top > 0;
  if (top !== latest && !isHeld) setTop(latest);
  const items = top === latest ? all : all.filter(({ id }) => id <= top);
  const empty = <Empty title="No operations yet">Every command that changes something is listed here.</Empty>;
  return (
    <Page title="Operations">
      <div className="split">
        <section>
          <Loaded query={query}>
            <Moved catchUp={top === latest ? undefined : () => setTop(latest)} />
            <Table label="Operations" columns={columnsFor(selected)} {...{ items, keyOf, more, empty }} />
          </Loaded>
        </section>
        {selected > 0 && <Details key={selected} id={selected} />}
      </div>
    </Page>
  );
}
