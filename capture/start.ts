import { setImmediate } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Histogram } from 'prom-client';
import { TildeError } from '../src/base/errors.ts';
import type { Capture } from '../src/copies/capture.ts';
import { capturedCopies } from '../src/copies/copy.ts';
import { withheldOn } from '../src/history/changes.ts';
import type { History } from '../src/history/history.ts';
import { whenThereIsRoom } from '../src/history/journal/full-disk.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { explain } from '../src/upstream/errors.ts';
import { HEARTBEAT_MS, type Installation } from '../src/upstream/installation.ts';
import { isUntested } from '../src/upstream/versions.ts';
import { untilNoneBehind } from './append-staged.ts';
import { Audit } from './audit.ts';
import { Collector, type CollectorOptions } from './authors/collector.ts';
import { Ingest } from './ingest.ts';
import { Markers } from './markers.ts';
import { Repairs } from './repairs.ts';
import { Stream } from './stream.ts';

const PATROL_MS = 10_000;

interface CaptureOptions {
  history: History;
  upstream: Upstream;
  installation: Installation;
  log: Logger;
  receipts: CollectorOptions['receipts'];
  /** Go on if the upstream is upgraded to an untested version. */
  allowUntested: boolean;
  waits: Pick<Histogram, 'startTimer'>;
  /** A live branch's catalog may have changed. */
  catalogChanged: (branch: number) => void;
  /** Another server has taken over, and this one must stop. */
  failed: (error: Error) => void;
}

interface RunningCapture extends Capture {
  close(): Promise<void>;
}

export function startCapture(options: CaptureOptions): RunningCapture {
  const { history, upstream, installation, log, catalogChanged, failed, allowUntested } = options;
  const stopping = new AbortController();
  const { signal } = stopping;
  const markers = new Markers(installation.lastSeq, (seq) => installation.writeMarker(seq), failed, log);
  const at: Capture['at'] = (action) => markers.wait(action);
  const parts = { history, upstream, markers, at, signal };
  const repairs = new Repairs(parts, log, (branch) => {
    if (!signal.aborted) catalogChanged(branch);
  });
  const ingest = new Ingest(history, upstream, markers, (branch, needs) => {
    // Before MongoDB 8.0, a database that moves to another shard shows only as drops on the old one.
    repairs.request(branch, { ...needs, catalog: needs.catalog || upstream.kind === 'sharded' });
    catalogChanged(branch);
  });
  const audit = new Audit(parts, (branch) => {
    log.error({ branch }, 'A document in history differs from the one in MongoDB, so its collection is rescanned');
    repairs.request(branch, {});
    catalogChanged(branch);
  });
  history.onUnfit = audit.mismatch;
  const authors = new Collector({
    ...{ history, log, ledgers: ingest.ledgers, receipts: options.receipts },
    isSharded: upstream.kind === 'sharded',
    term: () => upstream.election,
    advance: () => markers.wait(),
  });
  const stream = new Stream({ upstream, installation: installation.id, ingest, markers, log, allowUntested });
  const running = stream.run(signal).catch(failed);
  const stopReason = () => stream.error ?? (markers.error ? explain(markers.error) : undefined);

  // The heartbeat shows other servers that this one is alive, and keeps the place in the stream inside the oplog.
  const heartbeat = setInterval(() => void markers.wait().catch(() => {}), HEARTBEAT_MS);
  const watchdog = setInterval(() => {
    stream.tick();
    markers.expire(stopReason());
  }, 1000);
  const inspect = (branch: number) => repairs.request(branch, { catalog: true });
  const inspectAll = () => capturedCopies(history.journal).forEach(({ branch }) => inspect(branch));
  inspectAll();
  // An untested version may have collections for which it sends no event at all.
  const patrol = setInterval(() => isUntested(upstream) && inspectAll(), PATROL_MS);

  async function pass(branches: readonly number[], writtenAt: bigint | undefined, published: boolean) {
    const stopTimer = options.waits.startTimer();
    // On a sharded cluster, writes on different shards can share a time.
    const reached = await (writtenAt && upstream.kind !== 'sharded'
      ? markers.waitForEvent(writtenAt)
      : markers.wait<undefined>());
    for (const branch of published ? branches : []) await untilNoneBehind(history.journal, branch, signal);
    if (isUntested(upstream) && !writtenAt) branches.forEach(inspect);
    for (const branch of branches) await repairs.settled(branch);
    if (published) await authors.flush();
    stopTimer();
    return reached;
  }

  return {
    barrier: (branches = []) => pass(branches, undefined, true),
    stored: (branches, writtenAt) => pass(branches, writtenAt, false),
    async appendStaged(branch) {
      while (await whenThereIsRoom(signal, () => ingest.appendStaged(branch))) {
        await history.hook?.('slice appended');
        await setImmediate(undefined, { signal });
      }
      repairs.resume(branch);
    },
    at,
    compareSample: () => audit.compareSample(),
    audited: () => audit.counts,
    authored: () => authors.authored,
    async rescan(branch) {
      const withheld = withheldOn(history.journal, branch);
      if (withheld) throw withheld;
      repairs.request(branch, { everything: true });
      await repairs.settled(branch);
      const problem = repairs.problem(branch) ?? (repairs.owesRescan(branch) && 'Its collections kept changing.');
      if (problem) throw new TildeError('HISTORY_GAP', `A rescan failed: ${problem}`, 'See `tilde status`.');
    },
    inspect,
    problem: (branch) => stopReason()?.message ?? (branch === undefined ? null : repairs.problem(branch)),
    stopReason,
    lagSeconds: () => stream.lagSeconds,
    entries: () => ingest.entries,
    async close() {
      for (const timer of [heartbeat, watchdog, patrol]) clearInterval(timer);
      history.onUnfit = undefined;
      // Whatever were stored after the last receipts have been collected would have no author.
      stopping.abort();
      markers.close();
      await Promise.all([authors.close(), running, repairs.stopped()]);
    },
  };
}
