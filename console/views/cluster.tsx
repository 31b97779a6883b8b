// The leader, the standbys and the routers. Any node can say this much, also while nobody leads.
import type { OutputOf } from '../../src/operations/table/index.ts';
import { addressOf } from '../address.ts';
import { HEAD_POLL_MS, useRead } from '../api/queries.ts';
import { Action } from '../ui/action.tsx';
import { duration } from '../ui/format.ts';
import { Badge, Page } from '../ui/page.tsx';
import { Loaded, Notice, Problem } from '../ui/states.tsx';
import { Name } from '../ui/text.tsx';

type Status = OutputOf<'cluster.status'>;
type Node = Status['nodes'][number];

const isLed = ({ nodes }: Status) => nodes.some(({ role, state }) => role === 'leader' && state !== 'gone');

function NodeCard({ node, canHandOver }: { node: Node; canHandOver: boolean }) {
  const { role, state, admin, host, version, lagSeconds, problem, fix } = node;
  return (
    <article className="card" aria-label={admin}>
      <header>
        <Badge word={role} />
        <strong className="mono">
          <Name of={admin} />
        </strong>
        <Badge word={state} />
        <span className="dim">
          on <Name of={host} />, Tilde {version}
          {lagSeconds !== null && state !== 'gone' && `, lag ${duration(lagSeconds * 1000)}`}
        </span>
        <div className="actions">
          <Action
            operation="cluster.handover"
            label="Make leader"
            question={`Hand over to ${admin}?`}
            unavailable={!canHandOver || role !== 'standby' || state !== 'ok'}
            input={() => ({ to: admin })}
          >
            <p>The leader lets its running operations end, and then stands by. Drivers keep their connections.</p>
          </Action>
        </div>
      </header>
      {problem && <Problem tone={state === 'behind' ? 'warn' : 'bad'} text={problem} fix={fix} />}
    </article>
  );
}

/** `connected` is whether the leader's events reach this page. */
export function Cluster({ connected }: { connected: boolean | undefined }) {
  const query = useRead('cluster.status', {}, HEAD_POLL_MS);
  const status = query.data;
  const led = !!status && isLed(status);
  const about = query.error ? (
    <Badge word="failed">unknown</Badge>
  ) : (
    status && (
      <>
        {!led && <Badge word="failed">no leader</Badge>}
        <span className="dim">
          {status.name === null ? 'a single server' : `${status.name}, in epoch ${status.epoch}`}
        </span>
      </>
    )
  );
  return (
    <Page title="Cluster" about={about}>
      <Loaded query={query}>
        {status?.problem && <Problem tone={led ? 'warn' : 'bad'} text={status.problem} />}
        {led && connected === false && !query.error && (
          <Notice tone="warn">
            The leader is not answering this page. One that has stopped is listed until its lease runs out.
          </Notice>
        )}
        {status?.nodes.map((node) => (
          <NodeCard key={`${node.host} ${node.admin}`} node={node} canHandOver={led} />
        ))}
      </Loaded>
    </Page>
  );
}

/** For other pages while the feed is down. Their reads wait for a leader, and would not say why for half a minute. */
export function Leaderless() {
  const { data, error } = useRead('cluster.status', {}, HEAD_POLL_MS);
  if (!data || error || isLed(data)) return null;
  return (
    <div className="notice bad outdated" role="alert">
      <p>
        <strong>No server leads, so this page cannot be brought up to date.</strong>{' '}
        <a href={addressOf('cluster')}>See the cluster.</a>
      </p>
    </div>
  );
}
