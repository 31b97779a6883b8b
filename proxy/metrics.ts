// Plain counters that are turned into text at a scrape. A metrics library hashes its labels at every observation.

const BOUNDS_SECONDS = [
  0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60,
];
const BOUNDS_MS = Float64Array.from([...BOUNDS_SECONDS.map((seconds) => seconds * 1000), Infinity]);

/** All other commands share the label `other`. */
const TIMED = [
  'other',
  'find',
  'getMore',
  'aggregate',
  'insert',
  'update',
  'delete',
  'findAndModify',
  'bulkWrite',
  'commitTransaction',
];

export const timerOf = (command: string): number => Math.max(0, TIMED.indexOf(command));

class Histogram {
  /** A count for each bound, and then the sum in milliseconds. */
  readonly #cells = new Float64Array(BOUNDS_MS.length + 1);

  observe(ms: number): void {
    let bucket = 0;
    while (ms > (BOUNDS_MS[bucket] as number)) bucket++;
    (this.#cells[bucket] as number)++;
    (this.#cells[BOUNDS_MS.length] as number) += ms;
  }

  samples(label?: string): string[] {
    let count = 0;
    const buckets = [...BOUNDS_SECONDS, '+Inf'].map((bound, bucket) => {
      count += this.#cells[bucket] as number;
      return `_bucket{${label ? `${label},` : ''}le="${bound}"} ${count}`;
    });
    const labels = label ? `{${label}}` : '';
    return [
      ...buckets,
      `_sum${labels} ${(this.#cells[BOUNDS_MS.length] as number) / 1000}`,
      `_count${labels} ${count}`,
    ];
  }
}

interface Readings {
  connections: number;
  heldRequests: number;
  cursors: number;
  transactions: number;
  abortedTransactions: number;
  upstreamUp: boolean;
  upstreamChanges: number;
}

/** One metric in Prometheus's text format. A sample is what follows the name on its line. */
export function metricText(name: string, type: string, help: string, samples: number | string[]): string {
  const full = `tilde_${name}`;
  const lines = (typeof samples === 'number' ? [` ${samples}`] : samples).map((sample) => `${full}${sample}\n`);
  return `# HELP ${full} ${help}\n# TYPE ${full} ${type}\n${lines.join('')}`;
}

const family: typeof metricText = (name, ...rest) => metricText(`proxy_${name}`, ...rest);

const labelled = (label: string, counts: Record<string, number>): string[] =>
  Object.entries(counts).map(([value, count]) => `{${label}="${value}"} ${count}`);

export class Metrics {
  accepted = 0;
  readonly dropped = { limit: 0, idle: 0, malformed: 0 };
  /** By the name of the error code. */
  readonly refusals: Record<string, number> = {};
  readonly requests = TIMED.map(() => new Histogram());
  readonly waits = { gate: new Histogram(), checkout: new Histogram() };

  text(now: Readings): string {
    const durations = this.requests.flatMap((histogram, index) => histogram.samples(`command="${TIMED[index]}"`));
    return [
      family('connections', 'gauge', 'Open client connections.', now.connections),
      family('accepted_connections_total', 'counter', 'Client connections accepted.', this.accepted),
      family(
        'dropped_connections_total',
        'counter',
        'Connections that the proxy ended.',
        labelled('reason', this.dropped),
      ),
      family(
        'request_duration_seconds',
        'histogram',
        'From request to reply, without those that await news.',
        durations,
      ),
      family('refusals_total', 'counter', 'Errors that the proxy answered itself.', labelled('code', this.refusals)),
      family('held_requests', 'gauge', 'Requests that wait to be forwarded.', now.heldRequests),
      family('gate_wait_seconds', 'histogram', 'Time that requests waited at a shut gate.', this.waits.gate.samples()),
      family(
        'checkout_wait_seconds',
        'histogram',
        'Time that requests waited for a route.',
        this.waits.checkout.samples(),
      ),
      family('open_cursors', 'gauge', "Clients' open cursors.", now.cursors),
      family('open_transactions', 'gauge', "Clients' open transactions.", now.transactions),
      family('aborted_transactions_total', 'counter', 'Transactions that the proxy aborted.', now.abortedTransactions),
      family('upstream_up', 'gauge', 'Whether a primary or a router is in reach.', Number(now.upstreamUp)),
      family('upstream_changes_total', 'counter', 'Times that the member in use was given up.', now.upstreamChanges),
    ].join('');
  }
}
