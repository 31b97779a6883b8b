import { within } from '../../base/async/within.ts';
import { hasCode, type TildeError } from '../../base/errors.ts';
import { explain } from '../../upstream/errors.ts';
import { deposed } from '../../upstream/tenure.ts';
import { type Duty, whyBehind } from './condition.ts';
import { Standby, type Won } from './standby.ts';
import { chooseSuccessor } from './successor.ts';
import { Term, type TermOptions } from './term.ts';

/** How long a stop lets running operations go on, and then how long it waits for the term to end. */
const GRACE_MS = 10_000;
const END_MS = 15_000;
const WARM_CONNECTIONS = 8;

export interface TurnsOptions extends Omit<TermOptions, 'upstream'> {
  /** The process cannot go on. */
  fail: (error: Error) => void;
}

export class Turns implements AsyncDisposable {
  term: Term | undefined;
  readonly #options: TurnsOptions;
  readonly #stopping = new AbortController();
  readonly #stepDown = Promise.withResolvers<undefined>();
  readonly #done: Promise<void>;
  #standby: Standby | undefined;

  constructor(options: TurnsOptions) {
    const { node, fail } = options;
    this.#options = options;
    const { meters } = node.reception;
    meters.gauge('cluster_leader', '1 while this server leads its cluster.', () => Number(!!this.term?.leader));
    meters.gauge(
      'replica_lag_seconds',
      'On the leader, the age of the oldest commit that the replica lacks. On a standby, how long it has been catching up.',
      () => (this.duty()?.lagMs ?? 0) / 1000,
    );
    meters.gauge('cluster_standby_ready', '1 while this server stands by, and could take over.', () => {
      const duty = this.duty();
      return Number(duty?.role === 'standby' && !whyBehind(duty) && !node.router.problem());
    });
    meters.gauge(
      'replica_unshipped_bytes',
      "On the leader, the journal's changed pages that the store does not have yet.",
      () => this.term?.unshippedBytes ?? [],
    );
    this.#done = this.#run().catch((error: unknown) => fail(explain(error)));
  }

  duty(): Duty | undefined {
    return (this.term ?? this.#standby)?.duty();
  }

  async #run(): Promise<void> {
    for (let failure: TildeError | undefined; ; ) {
      // It connects while it stands by, so that a takeover need not.
      await using upstream = this.#options.node.upstream.another();
      for (let opened = 0; opened < WARM_CONNECTIONS; opened++) upstream.run('admin', { ping: 1 }).catch(() => {});
      this.#standby = new Standby({ ...this.#options, failure });
      const won = await this.#standby.untilWon(this.#stopping.signal);
      if (!won) return;
      failure = await this.#lead(new Term({ ...this.#options, upstream }), won);
      if (this.#stopping.signal.aborted) return;
    }
  }

  /** Returns why it could not go on, unless another has the lease. */
  async #lead(term: Term, won: Won): Promise<TildeError | undefined> {
    const { log } = this.#options;
    let ending: unknown;
    this.term = term;
    try {
      await term.begin(won);
      ending = await Promise.race([term.over, this.#stepDown.promise]);
    } catch (error) {
      // Nobody else has this history, so waiting as a standby would help nothing.
      if (!won.mark && !hasCode(explain(error), 'NOT_OWNER', 'UPSTREAM_UNAVAILABLE')) throw error;
      ending = error;
    } finally {
      await term[Symbol.asyncDispose]();
      this.term = undefined;
    }
    const error = ending ? explain(ending) : undefined;
    if (error && error.message !== deposed().message) {
      log.error({ err: error }, `This server cannot lead, so it stands by. ${error.hint}`);
      return error;
    }
    if (error) log.warn('Another server has taken over, so this one stands by');
    else log.info('This server has stepped down');
    return undefined;
  }

  /** With a standby it hands over first, so that its own clients' last commands find a leader too. */
  async [Symbol.asyncDispose](): Promise<void> {
    const { node } = this.#options;
    const { term } = this;
    node.reception.stopping();
    this.#stopping.abort();
    if (term?.leader) {
      const next = await chooseSuccessor(node.upstream, node.record.installation).catch(() => undefined);
      await term.door.shut(0, AbortSignal.timeout(GRACE_MS)).catch(() => {});
      term.successor ??= next?.boot;
      if (!term.successor) await node.router.close();
    }
    this.#stepDown.resolve(undefined);
    await within(END_MS, this.#done);
  }
}
