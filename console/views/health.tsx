import { addressOf } from '../address.ts';
import { SLOW_POLL_MS, useRead } from '../api/queries.ts';
import type { ServerStatus } from '../api/types.ts';
import { Chart } from '../ui/chart.tsx';
import { bytes, count, counted, duration } from '../ui/format.ts';
import { type Column, Table } from '../ui/list.tsx';
import { Badge, CopyUri, Page } from '../ui/page.tsx';
import { Empty, Loaded, Notice } from '../ui/states.tsx';

type Live = ServerStatus['live'][number];

const columns: Column<Live>[] = [
  {
    title: 'Live branch',
    style: 'grow strong',
    cell: ({ alias }) => (
      <a data-key="Enter" href={addressOf('timeline', alias)}>
        {alias}
      </a>
    ),
  },
  { title: 'Working copy', style: 'grow mono dim', cell: ({ database }) => database },
  { title: 'Head', style: 'small number', cell: ({ head }) => head },
  { title: 'Capture', style: 'small', cell: ({ capture }) => <Badge word={capture} /> },
];

const keyOf = ({ alias }: Live) => alias;
const seconds = (value: number) => duration(value * 1000);

function Charts() {
  const query = useRead('stats', {}, SLOW_POLL_MS);
  const samples = query.data?.samples ?? [];
  return (
    <Loaded query={query}>
      {samples.length === 0 ? (
        <Empty title="No samples yet">The first is taken when the server has started.</Empty>
      ) : (
        <div className="charts">
          <Chart title="Capture lag" samples={samples} field="lagSeconds" format={seconds} />
          <Chart title="Entries a second" samples={samples} field="entriesPerSecond" format={count} />
          <Chart title="Degraded branches" samples={samples} field="degraded" format={count} />
          <Chart title="Journal size" samples={samples} field="journalBytes" format={bytes} />
          <Chart title="Chunk store size" samples={samples} field="chunkBytes" format={bytes} />
        </div>
      )}
    </Loaded>
  );
}

export function Health() {
  const query = useRead('status', {}, SLOW_POLL_MS);
  const status = query.data as ServerStatus | undefined;
  return (
    <Page
      title="Health"
      about={status && <Badge word={status.capture}>capture {status.capture}</Badge>}
      actions={status && <CopyUri uri={status.uri} />}
    >
      <Loaded query={query}>
        {status && (
          <>
            {status.problem && <Notice tone="bad">{status.problem}</Notice>}
            <div className="summary dim">
              <span>Tilde {status.version}</span>
              <span>{counted(status.projects, 'project')}</span>
              <span>{counted(status.branches, 'branch', 'branches')}</span>
              <span>
                upstream <code>{status.upstream}</code>
              </span>
              <span>
                state in <code>{status.stateDir}</code>
              </span>
            </div>
            <Charts />
            <Table
              label="Live branches"
              items={status.live.toSorted((a, b) => a.capture.localeCompare(b.capture))}
              {...{ keyOf, columns }}
              empty={<Empty title="No branch is live">A branch gets a working copy with its first command.</Empty>}
            />
          </>
        )}
      </Loaded>
    </Page>
  );
}
