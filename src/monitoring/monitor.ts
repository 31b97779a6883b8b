// Metrics, and the samples behind the console's charts. A scrape reads what is at hand, and never waits for capture.
import { statSync } from 'node:fs';
import { Counter, collectDefaultMetrics, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
import { BACKED_UP } from '../backup/format.ts';
import { isDegraded } from '../copies/capture.ts';
import { capturedCopies } from '../copies/copy.ts';
import { branchById } from '../history/branches.ts';
import type { OutputOf } from '../operations/table/index.ts';
import type { Tilde } from '../tilde.ts';
import { freeBytes, oplogHeadroomSeconds } from './resources.ts';

export const SAMPLE_MS = 30_000;
const KEPT_SAMPLES = 86_400_000 / SAMPLE_MS;

export class Monitor {
  readonly samples: OutputOf<'stats'>['samples'] = [];
  readonly #registry = new Registry();
  readonly barrierWait = this.#histogram('barrier_wait_seconds', 'Time that a barrier waited for capture.');
  readonly gateShut = this.#histogram('gate_shut_seconds', "Time for which a branch's commands were held.");
  readonly checkouts = this.#histogram('checkout_duration_seconds', 'Time to fill a working copy.', ['source']);
  readonly operations = this.#histogram('operation_duration_seconds', 'Time that operations took.', [
    'name',
    'outcome',
  ]);
  readonly #runs = this.#counter('gc_runs_total', 'Completed GC runs.');
  readonly #reclaimed = this.#counter('gc_reclaimed_bytes_total', 'Stored bytes that GC has given back.');
  readonly jobFailures = this.#counter('job_failures_total', 'Background jobs that failed, such as GC or a snapshot.');
  #headroom: number | undefined;
  #entries = 0;

  #histogram(name: string, help: string, labelNames: string[] = []) {
    return new Histogram({
      name: `tilde_${name}`,
      help,
      labelNames,
      buckets: exponentialBuckets(0.001, 4, 10),
      registers: [this.#registry],
    });
  }

  #counter(name: string, help: string, total?: () => number) {
    const counter: Counter = new Counter({
      name: `tilde_${name}`,
      help,
      registers: [this.#registry],
      ...(total && {
        collect() {
          counter.reset();
          counter.inc(total());
        },
      }),
    });
    return counter;
  }

  #gauge(
    name: string,
    help: string,
    read: () => number | [Record<string, string>, number][],
    labelNames: string[] = [],
  ) {
    const gauge: Gauge = new Gauge({
      name: `tilde_${name}`,
      help,
      labelNames,
      registers: [this.#registry],
      collect() {
        const value = read();
        gauge.reset();
        if (typeof value === 'number') return gauge.set(value);
        gauge.remove({});
        for (const [labels, each] of value) gauge.set(labels, each);
      },
    });
  }

  constructor() {
    collectDefaultMetrics({ register: this.#registry });
    // These are gauges with a counter's name.
    for (const kind of ['handles', 'requests', 'resources'])
      this.#registry.removeSingleMetric(`nodejs_active_${kind}_total`);
  }

  /** Adds the metrics that read a running server. */
  watch(tilde: Tilde): void {
    const { journal, capture, settings } = tilde;
    const count = (sql: string) => journal.column<number>(sql)[0] ?? 0;
    const heads = () =>
      capturedCopies(journal).map(({ branch }): [Record<string, string>, number] => {
        const { alias, name, head } = branchById(journal, branch);
        return [{ project: alias.slice(0, -name.length - 1), branch: name }, head];
      });
    const copies = () =>
      ['live', 'past', 'spare'].map((role): [Record<string, string>, number] => [
        { role },
        count(`SELECT count(*) FROM copies WHERE role = '${role}'`),
      ]);
    this.#gauge('branch_head_lsn', 'The last LSN of a live branch that is in the journal.', heads, [
      'project',
      'branch',
    ]);
    this.#counter('capture_entries_total', 'Events that capture has stored.', () => capture.entries());
    this.#gauge('capture_lag_seconds', 'How far capture is behind the upstream.', () => capture.lagSeconds());
    this.#gauge('capture_running', '1 while the change stream is being stored.', () =>
      Number(capture.problem() === null),
    );
    this.#gauge('capture_degraded', 'Live branches with an open gap, or that capture is failing for.', () =>
      degraded(tilde),
    );
    this.#gauge('capture_gaps', 'Gaps that history lists, open or closed.', () =>
      count('SELECT count(*) FROM gaps WHERE certain = 1'),
    );
    this.#gauge('oplog_headroom_seconds', "From the oplog's oldest entry to capture's place in it.", () =>
      this.#headroom === undefined ? [] : this.#headroom,
    );
    this.#gauge('backup_timestamp_seconds', 'When the last backup that succeeded was taken.', () => {
      const timeMs = journal.meta<number>(BACKED_UP);
      return timeMs === undefined ? [] : timeMs / 1000;
    });
    this.#gauge('copies', 'Working copies.', copies, ['role']);
    this.#gauge('copies_limit', 'The most working copies that there may be.', () => settings.maxCopies);
    this.#gauge('branches', 'Branches of all projects.', () =>
      count('SELECT count(*) FROM branches WHERE deleted = 0'),
    );
    const sizes = (): [Record<string, string>, number][] => [
      [{ kind: 'journal' }, journalBytes(tilde)],
      [{ kind: 'chunks' }, this.samples.at(-1)?.chunkBytes ?? 0],
    ];
    this.#gauge('storage_bytes', 'Bytes on disk or in the chunk store.', sizes, ['kind']);
    this.#gauge('state_dir_free_bytes', "Free space on the state directory's disk.", () =>
      freeBytes(settings.stateDir),
    );
  }

  /** It is there from the start, so that a server that waits for its upstream shows it. */
  watchUpstream(isUp: () => boolean): void {
    this.#gauge('upstream_up', '1 while the upstream has a primary that Tilde reaches.', () => Number(isUp()));
  }

  collected(bytes: number): void {
    this.#runs.inc();
    this.#reclaimed.inc(Math.max(bytes, 0));
  }

  async sample(tilde: Tilde): Promise<void> {
    const { journal, capture } = tilde;
    const entries = capture.entries();
    this.samples.push({
      time: new Date().toISOString(),
      lagSeconds: capture.lagSeconds(),
      entriesPerSecond: ((entries - this.#entries) * 1000) / SAMPLE_MS,
      degraded: degraded(tilde),
      journalBytes: journalBytes(tilde),
      chunkBytes: journal.column<number>('SELECT total(stored) FROM chunks')[0] ?? 0,
    });
    this.#entries = entries;
    if (this.samples.length > KEPT_SAMPLES) this.samples.shift();
    this.#headroom = tilde.upstream.isReachable ? await oplogHeadroomSeconds(tilde).catch(() => undefined) : undefined;
  }

  metrics(): Promise<string> {
    return this.#registry.metrics();
  }
}

const degraded = (tilde: Tilde): number =>
  capturedCopies(tilde.journal).filter(({ branch }) => isDegraded(tilde, branch)).length;

const journalBytes = ({ journal }: Tilde): number =>
  ['', '-wal'].reduce(
    (sum, suffix) => sum + (statSync(journal.db.name + suffix, { throwIfNoEntry: false })?.size ?? 0),
    0,
  );
