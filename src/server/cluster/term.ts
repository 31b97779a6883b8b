import type { Logger } from 'pino';
import type { Task } from '../../base/async/task.ts';
import { tryWithin } from '../../base/async/within.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import type { MemberSettings } from '../../base/settings.ts';
import type { History } from '../../history/history.ts';
import { type Shipper, startShipping } from '../../history/replica/shipper.ts';
import { storePrefixOf } from '../../history/store/installed.ts';
import type { Invoke } from '../../operations/table/define.ts';
import type { Upstream } from '../../upstream/connection.ts';
import { INSTALLATION } from '../../upstream/installation.ts';
import { shareKeys } from '../../upstream/shared-keys.ts';
import type { Tenure } from '../../upstream/tenure.ts';
import { type Leader, type LeadOptions, lead } from '../lead.ts';
import { openHistory } from '../open-history.ts';
import { type Fleet, startFleet } from '../routers/fleet.ts';
import type { Duty } from './condition.ts';
import { Door } from './door.ts';
import type { Node } from './node.ts';
import { untilRelieved } from './relief.ts';
import { settledAnswers } from './settled-answers.ts';
import type { PlacedMark, Won } from './standby.ts';
import { clusterStatus } from './status.ts';
import { chooseSuccessor } from './successor.ts';

/** How long a handover waits for running operations to end. */
const HANDOVER_MS = 30_000;
/** How long the end of a term waits for the replica, and then for MongoDB. Past that, the lease runs out. */
const RELEASE_MS = 3000;

export interface TermOptions extends Pick<LeadOptions, 'command'> {
  node: Node;
  settings: MemberSettings;
  log: Logger;
  hook: History['hook'];
  /** A connection of its own, which ends with the term. */
  upstream: Upstream;
}

export const notLeading = (): TildeError =>
  new TildeError('NO_LEADER', 'This server does not lead its cluster.', 'Try again.');

export class Term implements AsyncDisposable {
  readonly door = new Door();
  /** The `boot` of the standby that gets the lease. */
  successor: string | undefined;
  fleet: Fleet | undefined;
  leader: Leader | undefined;
  readonly #over = Promise.withResolvers<Error | undefined>();
  /** Resolves when the term must end: with the reason, unless it has been handed over. */
  readonly over = this.#over.promise;
  readonly #options: TermOptions;
  readonly #stack = new AsyncDisposableStack();
  #shipper: Shipper | undefined;
  #invoke: Invoke | undefined;
  #isHandingOver = false;

  constructor(options: TermOptions) {
    this.#options = options;
  }

  async begin({ lease, mark }: Won): Promise<void> {
    const { node, settings, log, hook, upstream, command } = this.#options;
    const { installation } = node.record;
    const [stack, fail] = [this.#stack, this.#over.resolve];
    const release = () => tryWithin(RELEASE_MS, lease.release(this.successor));
    void lease.lost.then(fail);
    stack.defer(release);
    await shareKeys({ upstream: node.upstream, settings }, installation, settings.token, log);
    const history = await openHistory(stack, settings, log, hook, { replicated: true });
    const { journal } = history;
    if (!mark) journal.setMeta(INSTALLATION, installation);
    const prefix = storePrefixOf(journal);
    const shipper = await startShipping({
      ...{ journal, url: settings.store, epoch: lease.epoch, from: mark, log },
      confirm: (confirmed) => lease.confirm({ ...confirmed, prefix } satisfies PlacedMark),
    });
    this.#shipper = stack.adopt(shipper, () => shipper.close());
    void shipper.failed.then(fail);
    stack.defer(() => tryWithin(RELEASE_MS, shipper.shipped()).then(release));
    stack.use(upstream);
    const tenure: Tenure = { epoch: lease.epoch, settled: () => shipper.shipped().then(() => lease.held()) };
    stack.defer(() => this.fleet?.hangUp());
    const leader = await lead({
      ...{ settings, log, hook, history, upstream, fail, meters: node.reception.meters },
      elected: { tenure, authenticated: node.authenticated },
      cluster: {
        status: () => clusterStatus(node.upstream, node.record),
        handover: (...call) => this.#handOver(...call),
      },
      openProxy: async (first, host) =>
        (this.fleet = await startFleet({
          ...{ ...first, host, tenure, log, upstream: node.upstream, installation },
          ...{ token: settings.token, router: node.router },
        })),
      command: async (...call) => {
        using admission = this.door.admit();
        if (!admission) throw notLeading();
        return await command(...call);
      },
    });
    this.leader = stack.use(leader);
    this.#invoke = settledAnswers(leader.invoke, tenure);
    const ending = stack.adopt(new AbortController(), (each) => each.abort());
    const troubles = { store: () => shipper.status().problem, capture: () => leader.tilde.capture.stopReason() };
    untilRelieved(node, troubles, ending.signal)
      .then(async ({ boot, reason }) => {
        this.successor ??= boot;
        fail(reason);
        // Nothing more can be shipped, so the end of the term must not wait for that.
        if (reason.code === 'STORE_UNAVAILABLE') await Promise.all([shipper.close(), release()]);
      })
      .catch(() => {});
    log.info({ epoch: lease.epoch }, 'This server leads the cluster');
  }

  readonly invoke: Invoke = async (name, input, call) => {
    if (!this.#invoke) throw notLeading();
    try {
      return await this.#invoke(name, input, call);
    } finally {
      if (name === 'cluster.handover' && this.successor) this.#over.resolve(undefined);
    }
  };

  duty(): Duty {
    const { lagMs = 0, problem = null } = this.#shipper?.status() ?? {};
    return { role: 'leader', lagMs, problem };
  }

  get unshippedBytes(): number | undefined {
    return this.#shipper?.status().unshippedBytes;
  }

  async #handOver(to: string | undefined, { signal }: Task) {
    const { node } = this.#options;
    if (this.#isHandingOver) throw new TildeError('IN_USE', 'A handover is under way.', 'Wait for it to end.');
    this.#isHandingOver = true;
    const limit = AbortSignal.timeout(HANDOVER_MS);
    try {
      const { boot, admin } = await chooseSuccessor(node.upstream, node.record.installation, to);
      await this.door.shut(1, AbortSignal.any([signal, limit]));
      this.successor = boot;
      return { from: node.admin, to: admin };
    } catch (cause) {
      this.#isHandingOver = false;
      if (!limit.aborted || hasCode(cause, 'CONFLICT')) throw cause;
      throw new TildeError(
        'TIMEOUT',
        `Other operations were still running after ${HANDOVER_MS / 1000} s, so this server goes on leading.`,
        '`tilde op list` shows them. Try again when they have ended, or stop this server, which cancels them.',
      );
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.door.lock();
    this.#invoke = this.leader = undefined;
    await this.#stack.disposeAsync();
  }
}
