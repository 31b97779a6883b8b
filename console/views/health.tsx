import { useEffect, useRef } from 'react';
import { addressOf } from '../address.ts';
import { useMay } from '../api/access.ts';
import { HEAD_POLL_MS, SLOW_POLL_MS, useRead } from '../api/queries.ts';
import type { ServerStatus } from '../api/types.ts';
import { Chart } from '../ui/chart.tsx';
import { CopyUri } from '../ui/copy.tsx';
import { bytes, count, counted, duration } from '../ui/format.ts';
import { type Column, Table } from '../ui/list.tsx';
import { Badge, Page } from '../ui/page.tsx';
import { Empty, Loaded, Problem } from '../ui/states.tsx';
import { Checks } from './checks.tsx';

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

function Charts({ degraded }: { degraded: number }) {
  const query = useRead('stats', {}, degraded > 0 ? HEAD_POLL_MS : SLOW_POLL_MS);
  const samples = query.data?.samples ?? [];
  return (
    <Loaded query={query}>
      {samples.length === 0 ? (
        <Empty title="No samples yet">The first is taken when the server has started.</Empty>
      ) : (
        <div className="charts">
          <Chart title="Capture lag" samples={samples} field="lagSeconds" format={seconds} />
          <Chart title="Entries a second" samples={samples} field="entriesPerSecond" format={count} />
          <Chart title="Degraded branches" samples={samples} field="degraded" format={count} now={degraded} />
          <Chart title="Journal size" samples={samples} field="journalBytes" format={bytes} />
          <Chart title="Chunk store size" samples={samples} field="chunkBytes" format={bytes} />
        </div>
      )}
    </Loaded>
  );
}

/** Green only for what has just been found well. */
const Verdicts = ({ status: { capture, proxy } }: { status: ServerStatus }) => (
  <>
    <Badge word={capture}>capture {capture}</Badge>
    <Badge word={proxy}>proxy {proxy}</Badge>
  </>
);

export function Health() {
  const [mayCheck, mayChart] = [useMay('doctor'), useMay('stats')];
  const checks = useRead('doctor', mayCheck ? {} : undefined);
  const failed = checks.data?.checks.filter(({ outcome }) => outcome === 'failed').length;
  const query = useRead('status', {}, HEAD_POLL_MS);
  const status = query.data as ServerStatus | undefined;
  // What was checked before an outage, or during one, says nothing of now.
  const verdict = status && `${status.capture} ${status.proxy}`;
  const checked = useRef(verdict);
  useEffect(() => {
    if (mayCheck && checked.current && verdict && verdict !== checked.current) checks.retry();
    checked.current = verdict ?? checked.current;
  });
  return (
    <Page
      title="Health"
      about={
        <>
          {query.error ? <Badge word="failed">unknown</Badge> : status && <Verdicts status={status} />}
          {!!failed && <Badge word="failed">{counted(failed, 'check')} failed</Badge>}
        </>
      }
      actions={status && <CopyUri uri={status.uri} />}
    >
      <Loaded query={query}>
        {status && (
          <>
            {status.problem && <Problem text={status.problem} />}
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
            {mayCheck && <Checks query={checks} />}
            {mayChart && <Charts degraded={status.live.filter(({ capture }) => capture === 'degraded').length} />}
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
