// What the server does by itself.
import { eachDespiteFailures } from '../async/each.ts';
import { sweepExpired } from '../branches/remove.ts';
import { releaseIdle } from '../copies/idle.ts';
import { dropDiscarded } from '../copies/pool.ts';
import { tendSpares } from '../copies/spares.ts';
import { readyProjects } from '../history/projects.ts';
import { SAMPLE_MS } from '../monitoring/monitor.ts';
import { collector, snapshotter } from '../projects/collect.ts';
import { finishRemovals } from '../projects/lifecycle.ts';
import { type Tilde, unwatched } from '../tilde.ts';

export function startUpkeep(tilde: Tilde): void {
  const { journal, jobs, monitor, capture, settings, upstream, proxy } = tilde;
  /** While capture has stopped these could only fail or wait. */
  const whenHealthy = (name: string, pauseMs: number, work: () => Promise<unknown>) =>
    jobs.repeat(name, pauseMs, () => capture.problem() === null && upstream.isReachable && work());
  const tidy = () => finishRemovals(tilde).finally(() => dropDiscarded(tilde));

  jobs.start('Tidying after a restart', tidy);
  jobs.start('The first sample', () => monitor.sample(tilde));
  jobs.repeat('Sampling', SAMPLE_MS, () => monitor.sample(tilde));
  jobs.repeat(
    'Following the topology',
    1000,
    () => upstream.hosts.length > 0 && proxy.setUpstreamHosts(upstream.hosts),
  );
  jobs.repeat('Snapshots', 5000, snapshotter(tilde));
  jobs.repeat('GC', 60_000, collector(tilde));
  whenHealthy('Tidying', 10_000, tidy);
  whenHealthy('Sweeping expired branches', 2000, () => sweepExpired(tilde));
  whenHealthy('Releasing idle copies', Math.min(Math.max(settings.idleMs / 4, 100), 30_000), () => releaseIdle(tilde));
  whenHealthy('Spares', 1000, () =>
    eachDespiteFailures(readyProjects(journal), ({ id }) => tendSpares(tilde, id, unwatched(tilde))),
  );
}
