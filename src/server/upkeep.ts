// What the server does by itself.

import { setTimeout as sleep } from 'node:timers/promises';
import { releaseIdle } from '../copies/idle.ts';
import { backgroundTask } from '../copies/parts.ts';
import { tendSpares } from '../copies/spares.ts';
import { tidyCopies } from '../copies/tidy.ts';
import { sweepExpired } from '../features/branches/expiry.ts';
import { finishErasures } from '../features/erasure/finish.ts';
import { addGauges, isSampleDue, takeSample } from '../features/monitoring/monitor.ts';
import { collector } from '../features/projects/collect.ts';
import { finishRemovals } from '../features/projects/lifecycle.ts';
import { snapshotter } from '../features/projects/snapshotter.ts';
import type { Tilde } from '../features/tilde.ts';
import { signMerges } from '../history/authors/sign-merges.ts';
import { projectsToSign } from '../history/authors/unsigned-merges.ts';
import { shortenChains } from '../history/documents/shorten.ts';
import { readyProjects } from '../history/projects.ts';
import { dropFormerReplica } from '../history/replica/former.ts';
import { eachDespiteFailures } from '../upstream/each.ts';
import { OWNERS_MS } from '../upstream/owners.ts';

export function startUpkeep(tilde: Tilde): void {
  const { journal, jobs, capture, settings, upstream, proxy } = tilde;
  /** While capture has stopped these could only fail or wait. */
  const whenHealthy = (name: string, pauseMs: number, work: () => Promise<unknown>) =>
    jobs.repeat(name, pauseMs, () => capture.problem() === null && upstream.isReachable && work());
  const nowAndAgain = (name: string, work: () => Promise<unknown>) => {
    jobs.start(`${name} after a restart`, work);
    whenHealthy(name, 10_000, work);
  };

  addGauges(tilde);
  const sample = () => takeSample(tilde);
  jobs.start('The first sample', sample);
  jobs.repeat('Sampling', 2000, () => isSampleDue(tilde) && sample());
  jobs.repeat(
    'Following the topology',
    1000,
    () => upstream.hosts.length > 0 && proxy.setUpstreamHosts(upstream.hosts),
  );
  jobs.repeat('Snapshots', 5000, snapshotter(tilde));
  jobs.repeat('Folding patches', 250, async () => {
    // It takes at most half of the thread's time from capture.
    for (let start = performance.now(); await shortenChains(tilde.history); start = performance.now())
      await sleep(performance.now() - start, undefined, { signal: jobs.signal });
  });
  jobs.repeat('Signing merges', 2000, () =>
    eachDespiteFailures(projectsToSign(journal), (project) => signMerges(tilde.history, project)),
  );
  jobs.repeat('GC', 60_000, collector(tilde));
  whenHealthy('Comparing a sample', 30_000, () => capture.compareSample());
  const findUnowned = () => tilde.owners.findUnowned('start');
  jobs.start('The first look for unowned projects', findUnowned);
  whenHealthy('Looking for unowned projects', OWNERS_MS, findUnowned);
  nowAndAgain('Removing projects', () => finishRemovals(tilde));
  nowAndAgain('Finishing erasures', () => finishErasures(tilde));
  nowAndAgain("Deleting a former cluster's replica", () => dropFormerReplica(tilde));
  nowAndAgain('Tidying copies', () => tidyCopies(tilde));
  whenHealthy('Sweeping expired branches', 2000, () => sweepExpired(tilde));
  whenHealthy('Releasing idle copies', Math.min(Math.max(settings.idleMs / 4, 100), 30_000), () => releaseIdle(tilde));
  whenHealthy('Spares', 1000, () =>
    eachDespiteFailures(readyProjects(journal), ({ id }) => tendSpares(tilde, id, backgroundTask(tilde))),
  );
}
