import type { Logger } from 'pino';
import type { Histogram } from 'prom-client';
import { TildeError } from '../src/base/errors.ts';
import type { Capture } from '../src/copies/capture.ts';
import { capturedCopies } from '../src/copies/copy.ts';
import type { History } from '../src/history/history.ts';
import type { Upstream } from '../src/upstream/connection.ts';
import { explain } from '../src/upstream/errors.ts';
import { HEARTBEAT_MS, type Installation } from '../src/upstream/installation.ts';
import { Ingest } from './ingest.ts';
import { Markers } from './markers.ts';
import { Repairs } from './repairs.ts';
import { Stream } from './stream.ts';

export interface CaptureOptions {
  history: History;
  upstream: Upstream;
  installation: Installation;
  log: Logger;
  waits: Pick<Histogram, 'startTimer'>;
  /** A live branch's catalog may have changed. */
  catalogChanged: (branch: number) => void;
  /** Another server has taken over, and this one must stop. */
  failed: (error: Error) => void;
}

export interface RunningCapture extends Capture {
  close(): Promise<void>;
}

export function startCapture(options: CaptureOptions): RunningCapture {
  const { history, upstream, installation, log, catalogChanged, failed } = options;
  const stopping = new AbortController();
  const { signal } = stopping;
  const markers = new Markers(installation.lastSeq, (seq) => installation.writeMarker(seq), failed);
  const repairs = new Repairs({ history, upstream, markers, signal }, log, (branch) => {
    if (!signal.aborted) catalogChanged(branch);
  });
  const ingest = new Ingest(history, markers, (branch, needs) => {
    // Before MongoDB 8.0, a database that moves to another shard shows only as drops on the old one.
    repairs.request(branch, { ...needs, catalog: needs.catalog || upstream.kind === 'sharded' });
    catalogChanged(branch);
  });
  const stream = new Stream({ upstream, installation: installation.id, ingest, markers, log });
  const running = stream.run(signal).catch(failed);
  const stopReason = () => stream.error ?? (markers.error ? explain(markers.error) : undefined);

  // The heartbeat shows other servers that this one is alive, and keeps the place in the stream inside the oplog.
  const heartbeat = setInterval(() => void markers.wait().catch(() => {}), HEARTBEAT_MS);
  const watchdog = setInterval(() => markers.expire(stopReason()), 1000);
  const inspect = (branch: number) => repairs.request(branch, { catalog: true });
  for (const { branch } of capturedCopies(history.journal)) inspect(branch);

  return {
    async barrier(branches = [], writtenAt) {
      const stopTimer = options.waits.startTimer();
      // On a sharded cluster, writes on different shards can share a time.
      const reached = await (writtenAt && upstream.kind !== 'sharded'
        ? markers.waitForEvent(writtenAt)
        : markers.wait<undefined>());
      for (const branch of branches) await repairs.settled(branch);
      stopTimer();
      return reached;
    },
    at: (action) => markers.wait(action),
    async rescan(branch) {
      repairs.request(branch, { everything: true });
      await repairs.settled(branch);
      const problem = repairs.problem(branch) ?? (repairs.owesRescan(branch) && 'Its collections kept changing.');
      if (problem) throw new TildeError('HISTORY_GAP', `A rescan failed: ${problem}`, 'See `tilde status`.');
    },
    inspect,
    problem: (branch) => stopReason()?.message ?? (branch === undefined ? null : repairs.problem(branch)),
    lagSeconds: () => stream.lagSeconds,
    entries: () => ingest.entries,
    async close() {
      clearInterval(heartbeat);
      clearInterval(watchdog);
      stopping.abort();
      markers.close();
      await Promise.all([running, repairs.stopped()]);
    },
  };
}
