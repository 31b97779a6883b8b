// What is wrong with a node, and what to do about it.
import { isLoopback } from '../../base/address.ts';
import type { NodeStatus } from '../../features/cluster.ts';
import type { NodeRecord, Report } from '../routers/nodes.ts';

/** A leader ships, and a standby applies, several times within this. */
const BEHIND_MS = 5000;
export const REFUSED_FIX = "Start it with the leader's TILDE_TOKEN, and with the same release of Tilde.";
export const APART_FIX = "Check that it reaches MongoDB, and the leader's --advertise-admin.";
const CUT_OFF_FIX =
  'It keeps the lead while it reaches MongoDB. Mend the way to its --advertise-admin, or stop it, and a standby takes over.';
const LOOPBACK_FIX = 'an --admin that other hosts reach, such as 0.0.0.0:27080, and an --advertise-admin.';

/** A server's part in the replica. */
export interface Duty {
  role: NodeStatus['role'];
  lagMs: number | null;
  /** Why it cannot ship, or could not take over. */
  problem: string | null;
  fix?: string | null;
  /** A standby's: the store takes its writes, while the leader's mark stands still. */
  couldRelieve?: boolean;
  /** A standby's: its disk has room for it to lead. */
  hasRoom?: boolean;
}

export interface NodeReport extends Report, Omit<Duty, 'role'>, Pick<NodeStatus, 'host' | 'uri' | 'version'> {
  /** As in the lease. */
  boot: string;
  /** A server's, without credentials. */
  store: string | null;
  /** Why a leader has turned it away. */
  refusal: string | null;
}

type Node = NodeRecord<NodeReport>;
type Condition = Pick<NodeStatus, 'state' | 'problem' | 'fix'>;

const seconds = (ms: number) => `${Math.round(ms / 1000)} s`;
const isLocal = ({ report }: Node) => isLoopback(new URL(report.admin).hostname.replace(/^\[|\]$/g, ''));

/** Null if the leader's commits are in the replica, or if the standby could take over. */
export function whyBehind({ role, lagMs, problem }: Pick<Duty, 'lagMs' | 'problem'> & { role: string }): string | null {
  if (problem || (lagMs ?? 0) < BEHIND_MS) return problem;
  const doing = role === 'leader' ? 'Its last commits have not reached the replica' : 'It has been catching up';
  return `${doing} for ${seconds(lagMs ?? 0)}.`;
}

function apart(node: Node, leader: Node | undefined): Condition | undefined {
  const { report } = node;
  const isRemote = !!leader && report.host !== leader.report.host;
  if (node.problem ?? (leader && node !== leader && !node.connected)) {
    const unlinked = `It serves live branches, but is not connected to the leader. ${report.refusal ?? ''}`.trim();
    const problem = node.problem ?? unlinked;
    if (report.refusal) return { state: 'apart', problem, fix: REFUSED_FIX };
    if (leader && isRemote && isLocal(leader))
      return { state: 'apart', problem, fix: `The leader's address is a loopback one. Give it ${LOOPBACK_FIX}` };
    if (node === leader) return { state: 'apart', problem, fix: CUT_OFF_FIX };
    // With no leader, what keeps this server from leading is the cause.
    if (!leader && report.problem) return undefined;
    return {
      state: 'apart',
      problem,
      fix: leader ? APART_FIX : 'Check that it reaches MongoDB, and that a server runs.',
    };
  }
  if (!leader || !isRemote || report.role === 'router' || !isLocal(node) || isLocal(leader)) return undefined;
  return { state: 'apart', problem: 'If it led, no other host would reach it.', fix: `Give it ${LOOPBACK_FIX}` };
}

function behind(node: Node, leader: Node | undefined): Condition | undefined {
  const { report } = node;
  const problem = whyBehind(report);
  if (!problem) return undefined;
  // Two URLs can lead to one store, so a difference counts only once something is wrong.
  const store = leader?.report.store;
  const fixes = [
    store && report.store !== store && `Its --store is ${report.store}, and the leader's is ${store}. Give it that.`,
    report.fix,
    node === leader && 'Check the store. If only this server is cut off from it, a standby takes over by itself.',
  ];
  return { state: 'behind', problem, fix: fixes.find(Boolean) || 'Wait, or check its way to the store, and its disk.' };
}

export function condition(node: Node, leader: Node | undefined): Condition {
  if (node.leftMs > 0) return apart(node, leader) ?? behind(node, leader) ?? { state: 'ok', problem: null, fix: null };
  const problem = `Its lease ran out ${seconds(-node.leftMs)} ago, so it serves nobody.`;
  return { state: 'gone', problem, fix: 'Start it again, or check that it reaches MongoDB.' };
}
