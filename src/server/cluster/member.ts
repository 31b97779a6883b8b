// `tilde serve --cluster`: a node that stands by and leads in turn.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { startProxy } from '../../../proxy/start.ts';
import { TildeError } from '../../base/errors.ts';
import type { MemberSettings } from '../../base/settings.ts';
import { openStateDir } from '../../base/state/directory.ts';
import { isSameToken } from '../../base/state/token.ts';
import { ADMIN, accessOfToken } from '../../features/access/access.ts';
import type { Tilde } from '../../features/tilde.ts';
import { parseLocation } from '../../history/store/location.ts';
import type { Invoke } from '../../operations/table/define.ts';
import { newInstallationId } from '../../upstream/installation.ts';
import { shareKeys } from '../../upstream/shared-keys.ts';
import { vetUpstream } from '../join.ts';
import { ownHistory, wasInCluster } from '../own-history.ts';
import { onceUp } from '../reach-upstream.ts';
import type { Authenticate, Process, Surfaces } from '../surfaces.ts';
import { type Node, startNode, untilServing } from './node.ts';
import { checkKnown, enterCluster, otherClusters } from './record.ts';
import { notLeading } from './term.ts';
import { Turns } from './turns.ts';

/** How long `cluster handover` waits for the next leader. */
const SUCCESSOR_MS = 30_000;
const LOOK_MS = 5;

export interface Member extends Process {
  /** For tests: its parts, while it leads. */
  readonly tilde: Tilde | undefined;
}

function labelOf(store: string): string {
  const location = parseLocation(store);
  return location.kind === 'file' ? location.directory : location.label;
}

/** Returns the admin URL of the leader after this epoch. */
async function nextLeader({ router, admin }: Node, epoch: number): Promise<string> {
  for (const endMs = performance.now() + SUCCESSOR_MS; performance.now() < endMs; await sleep(LOOK_MS)) {
    const leader = router.leader();
    if (!leader?.connected || leader.epoch <= epoch) continue;
    if (leader.admin !== admin) return leader.admin;
    break;
  }
  throw new TildeError('CONFLICT', 'The standby did not take over.', '`tilde cluster status` and its log say why.');
}

export async function startMemberWith(
  surfaces: Surfaces,
  settings: MemberSettings,
  log: Logger,
  hook?: Tilde['hook'],
): Promise<Member> {
  await using stack = new AsyncDisposableStack();
  const { promise: failed, resolve: fail } = Promise.withResolvers<Error>();
  stack.adopt(openStateDir(settings.stateDir), (directory) => directory.close());
  let turns: Turns | undefined;
  const leading = () => turns?.term?.leader;
  const authenticate: Authenticate = (secret) => {
    const journal = leading()?.tilde.journal;
    return isSameToken(secret, settings.token) ? ADMIN : journal && accessOfToken(journal, secret);
  };
  const invoke: Invoke = (...call) => turns?.term?.invoke(...call) ?? Promise.reject(notLeading());
  // A driver gets its answer over the link to this leader, and so before it steps down.
  const invokeOverHttp: Invoke = async (name, input, call) => {
    const epoch = leading()?.tilde.tenure.epoch ?? 0;
    const result = await invoke(name, input, call);
    return name === 'cluster.handover' ? { ...(result as object), to: await nextLeader(node, epoch) } : result;
  };

  const node = await startNode(stack, surfaces, {
    ...{ settings, log, failed: fail, run: startProxy },
    duty: () => turns?.duty() ?? { role: 'standby', lagMs: 0, problem: 'It is starting.' },
    async enter(upstream) {
      // This comes first, since reading the journal migrates it.
      const authenticated = await vetUpstream(settings, upstream, log);
      if (wasInCluster(settings)) await onceUp(upstream, log, () => checkKnown(upstream, settings.cluster.name));
      const own = await ownHistory(settings);
      const first = { installation: own?.installation ?? newInstallationId(), blank: !own };
      const enter = () => enterCluster(upstream, settings.cluster.name, first, own?.hasProjects ?? false);
      const record = await onceUp(upstream, log, enter);
      if (!own && record.installation === first.installation) {
        const others = await onceUp(upstream, log, () => otherClusters(upstream, record._id));
        log[others ? 'warn' : 'info'](`This server has founded the cluster ${record._id}. ${others}`.trim());
      }
      await onceUp(upstream, log, () => shareKeys({ upstream, settings }, record.installation, settings.token, log));
      return { authenticated, record };
    },
    server: {
      ...{ stateDir: settings.stateDir, store: labelOf(settings.store), authenticate, invoke: invokeOverHttp },
      admit: () => (leading() ? turns?.term?.door.admit() : undefined),
      fleet: () => turns?.term?.fleet,
      problem: () => leading()?.problem(),
      metrics: () => [leading()?.tilde.metrics.text(), leading()?.tilde.proxy.metrics()],
    },
  });
  turns = stack.use(
    new Turns({
      ...{ node, settings, log, hook, fail },
      command: (body, login, signal) => surfaces.runCommand({ authenticate, invoke, signal }, body, login),
    }),
  );
  await untilServing(node, failed);
  const { uri, reception, upstream } = node;
  const { stateDir, cluster } = settings;
  log.info({ uri, admin: reception.url, upstream: upstream.shown, stateDir, cluster: cluster.name }, 'Ready');
  const owned = stack.move();
  return {
    ...{ uri, adminUrl: reception.url, failed, close: () => owned.disposeAsync() },
    get tilde() {
      return leading()?.tilde;
    },
  };
}
