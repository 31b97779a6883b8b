// What each process says of itself in MongoDB, and what `cluster status` makes of that. It needs no leader.
import type { ClusterStatus, NodeStatus } from '../../features/cluster.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { readLease } from '../../upstream/lease/record.ts';
import { type NodeRecord, readNodes } from '../routers/nodes.ts';
import { condition, type NodeReport } from './condition.ts';
import { type ClusterRecord, otherClusters } from './record.ts';

type Node = NodeRecord<NodeReport>;

const ROLES: NodeStatus['role'][] = ['leader', 'standby', 'router'];

async function problemOf(upstream: Upstream, name: string, nodes: NodeStatus[]): Promise<string | null> {
  const servers = nodes.filter(({ role, state }) => role !== 'router' && state !== 'gone');
  if (!servers.some(({ role }) => role === 'leader')) {
    return nodes.some(({ state }) => state === 'ok' || state === 'behind')
      ? 'No server leads, so operations wait. Routers go on serving live branches.'
      : 'No server leads, and no node serves. Check that a majority of the members of MongoDB is up.';
  }
  if (servers.some(({ role, state }) => role === 'standby' && state === 'ok')) return null;
  if (servers.length > 1) return 'No standby is ready to take over.';
  const advice = 'Start another `tilde serve` with the same --cluster and --store.';
  return `No standby is ready to take over. ${advice} ${await otherClusters(upstream, name)}`.trim();
}

/** Each node's status, with the `boot` that a lease can be handed to. */
export async function survey(upstream: Upstream, installation: string) {
  const [lease, all] = await Promise.all([
    readLease(upstream, installation),
    readNodes<NodeReport>(upstream, installation),
  ]);
  const placeOf = ({ report }: Node) => `${report.host} ${report.admin}`;
  // A process that has been started again takes the place of its former self.
  const records = [...Map.groupBy(all, placeOf).values()].flatMap((same) =>
    same.toSorted((a, b) => b.leftMs - a.leftMs).slice(0, 1),
  );
  const leader =
    lease && lease.leftMs > 0 ? records.find(({ report }) => report.boot === lease.owner?.boot) : undefined;
  const nodes = records.map((node) => {
    const { role, admin, host, uri, version, lagMs, boot, couldRelieve, hasRoom } = node.report;
    // A node reports a moment after its role has changed, so the lease decides.
    const actual = node === leader ? 'leader' : role === 'router' ? 'router' : 'standby';
    const lagSeconds = lagMs === null ? null : lagMs / 1000;
    const status: NodeStatus = { role: actual, admin, host, uri, version, lagSeconds, ...condition(node, leader) };
    return { boot, status, couldRelieve, hasRoom };
  });
  const rank = ({ status }: (typeof nodes)[number]) => ROLES.indexOf(status.role);
  nodes.sort((a, b) => rank(a) - rank(b) || a.status.admin.localeCompare(b.status.admin));
  return { epoch: lease?.epoch ?? 0, nodes };
}

export async function clusterStatus(upstream: Upstream, { _id, installation }: ClusterRecord): Promise<ClusterStatus> {
  const { epoch, nodes: found } = await survey(upstream, installation);
  const nodes = found.map(({ status }) => status);
  return { name: _id, epoch, problem: await problemOf(upstream, _id, nodes), nodes };
}
