import { inSeconds, say, section, table, verdict, warning } from './layout.ts';
import type { Views } from './view.ts';

export const clusterViews: Views = {
  'cluster.status': ({ name, epoch, problem, nodes }) => [
    name === null ? 'This is a single server.' : say`Cluster ${name}, in epoch ${epoch}.`,
    ...table(
      nodes.map(({ role, admin, host, version, state, lagSeconds }) => ({
        ...{ role, admin, host, version },
        state: verdict(state),
        lag: lagSeconds === null ? null : inSeconds(lagSeconds),
      })),
    ),
    ...section(
      'Problems',
      nodes.flatMap((node) => (node.problem ? [say`${node.admin}: ${node.problem}`, say`  Fix: ${node.fix}`] : [])),
    ),
    ...(problem ? [warning(problem)] : []),
  ],
  'cluster.handover': ({ from, to }) => [say`${to} leads now, and ${from} stands by.`],
};
