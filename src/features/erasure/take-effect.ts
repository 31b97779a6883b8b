// The step at which history loses some documents. All that is slow is prepared beforehand, and one commit then changes
// every position. It comes when nothing is reading the project, so no read, load or snapshot sees half of each.
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode, TildeError } from '../../base/errors.ts';
import { type LiveCopy } from '../../copies/copy.ts';
import { shutGate } from '../../copies/gate.ts';
import { signMerges } from '../../history/authors/sign-merges.ts';
import { newChain, traceChains } from '../../history/documents/chains.ts';
import { deleteFolds } from '../../history/documents/folds.ts';
import { OutputCuts } from '../../history/erasure/outputs.ts';
import { branchIdsOf, namingsOf, scopeOf } from '../../history/erasure/scope.ts';
import { SnapshotCuts } from '../../history/erasure/snapshots.ts';
import { type Erasure, keysOf, noteInEffect, recordErasures } from '../../history/erasures.ts';
import { openGaps } from '../../history/gaps.ts';
import { hideErased } from '../../history/history.ts';
import { projectById } from '../../history/projects.ts';
import type { Tilde } from '../tilde.ts';
import { contentsOf, deleteFrom, HeldCopies, liveIn } from './copies.ts';
import { isBusy, isChanging, outlastWork, quieten } from './quiet.ts';
import { downstreamOf, inFollowers } from './targets.ts';

const WAIT_MS = 60_000;
const PAUSE_MS = { first: 2, most: 1000 };
/** Once clients have put a document back so many times, their writes to its collection wait for the erasure. */
const DELETES_BEFORE_GATE = 2;

class Attempts {
  readonly #parts: Tilde;
  readonly #snapshots: SnapshotCuts;
  readonly #outputs: OutputCuts;
  /** By live copy: how often the documents have been deleted from it. */
  readonly #deletes = new Map<number, number>();
  /** Its first name is the one that was asked for. Until the commit, branches may give that to more collections. */
  readonly #recorded: Erasure;
  #erasure: Erasure;
  /** The followers for which it has been recorded too. */
  #reached: number[] = [];

  constructor(parts: Tilde, erasure: Erasure) {
    this.#parts = parts;
    this.#snapshots = new SnapshotCuts(parts.history);
    this.#outputs = new OutputCuts(parts.history);
    this.#recorded = this.#erasure = erasure;
  }

  #live(): LiveCopy[] {
    return liveIn(this.#parts, this.#erasure.project);
  }

  #widen(): void {
    const { project, names, collections } = this.#recorded;
    const now = scopeOf(namingsOf(this.#parts.journal, project), names.slice(0, 1));
    const both = <Item>(a: Item[], b: Item[]) => [...new Set([...a, ...b])];
    this.#erasure = {
      ...this.#recorded,
      names: both(names, now.names),
      collections: both(collections, now.collections),
    };
  }

  #hasNewFollower(): boolean {
    return downstreamOf(this.#parts, this.#erasure.project).some((project) => !this.#reached.includes(project));
  }

  /** A project that has begun to follow since the record has copied the documents, and no difference would name them. */
  async #reachFollowers(): Promise<void> {
    if (!this.#hasNewFollower()) return;
    const followers = downstreamOf(this.#parts, this.#erasure.project);
    recordErasures(this.#parts.journal, await inFollowers(this.#parts, this.#erasure));
    this.#reached = followers;
  }

  /** Whether the copy may have one of the documents. Then history must keep it, or the two would differ. */
  #mayHold(copy: LiveCopy): boolean {
    const { journal, history } = this.#parts;
    if (!this.#deletes.has(copy.id) || openGaps(journal, copy.branch).length > 0) return true;
    const { collections = [], tail = [], manifests } = contentsOf(this.#parts, copy, this.#erasure) ?? {};
    return collections.some(({ id }) => {
      const chains = [...keysOf(this.#erasure)].map(newChain);
      traceChains(history, tail, id, chains).toArray();
      const manifest = manifests?.get(id);
      return chains.some(({ key, based, base }) =>
        based ? base : manifest && this.#snapshots.holds(manifest.id, key),
      );
    });
  }

  /** Returns the branches whose locks it has added to `held`, with their gates. */
  async #deleteLive(held: DisposableStack): Promise<Set<number>> {
    const parts = this.#parts;
    const gated = new Set<number>();
    const branches: number[] = [];
    for (const copy of this.#live().filter((each) => this.#mayHold(each))) {
      using stack = new DisposableStack();
      // A change of Tilde's own would take this delete for a writer past the proxy.
      if (
        !stack.use(parts.locks.branch.tryAcquire(copy.branch)) ||
        isChanging(parts, (branch) => branch === copy.branch)
      )
        continue;
      if (!this.#live().some(({ id }) => id === copy.id)) continue;
      const deletes = this.#deletes.get(copy.id) ?? 0;
      if (deletes >= DELETES_BEFORE_GATE) {
        stack.use(await shutGate(parts, copy, { only: this.#erasure.names }));
        held.use(stack.move());
        gated.add(copy.branch);
      }
      this.#deletes.set(copy.id, deletes + Number(await deleteFrom(parts, copy, this.#erasure)));
      branches.push(copy.branch);
    }
    await parts.hook?.('erase deleted');
    if (branches.length > 0) await parts.capture.barrier(branches);
    return gated;
  }

  #commit(copies: HeldCopies): Erasure {
    const { journal, history } = this.#parts;
    const erasure = { ...this.#erasure, lsn: projectById(journal, this.#erasure.project).lastLsn };
    journal.transaction(() => {
      this.#snapshots.commit(erasure);
      this.#outputs.commit(erasure);
      deleteFolds(journal, branchIdsOf(journal, erasure.project), erasure.collections, [...keysOf(erasure)]);
      copies.withdrawSpares();
      noteInEffect(journal, erasure);
    });
    hideErased(history);
    return erasure;
  }

  /** Does the slow part. What it has prepared serves later tries too. */
  async prepare(): Promise<void> {
    this.#widen();
    await this.#reachFollowers();
    await this.#snapshots.look(this.#erasure, true);
    await this.#outputs.look(this.#erasure, true);
  }

  /** Undefined if something came between. It lets go of `held` as soon as it has committed. */
  async tryCommitting(held: DisposableStack): Promise<Erasure | undefined> {
    const parts = this.#parts;
    const gated = await this.#deleteLive(held);
    await parts.hook?.('erase prepared');
    if (isBusy(parts, this.#erasure.project, gated) || this.#hasNewFollower()) return undefined;
    this.#widen();
    if (!this.#snapshots.isComplete(this.#erasure) || !this.#outputs.isComplete(this.#erasure)) return undefined;
    if (this.#live().some((copy) => this.#mayHold(copy))) return undefined;
    using copies = HeldCopies.tryTaking(parts, this.#erasure.project);
    if (!copies) return undefined;
    const erasure = this.#commit(copies);
    held.dispose();
    await parts.hook?.('erase in effect');
    await copies.clear(erasure);
    return erasure;
  }
}

export async function takeEffect(parts: Tilde, erasure: Erasure, signal: AbortSignal): Promise<Erasure> {
  const { history } = parts;
  // Their authors come from plans that may be about to go.
  await signMerges(history, erasure.project);
  using turn = await history.turns.add();
  const attempts = new Attempts(parts, erasure);
  const deadline = performance.now() + WAIT_MS;
  async function attempt(isFirst: boolean) {
    await attempts.prepare();
    using held = new DisposableStack();
    // A follower may be in the middle of a long read, which it can take up again.
    held.use(await parts.followers.pause(erasure.project));
    const isQuiet = isFirst || (await quieten(parts, erasure.project, held));
    const done = await attempts.tryCommitting(held);
    return { done, longWork: done || isQuiet ? undefined : outlastWork(parts, erasure.project, deadline) };
  }
  for (let tries = 0; performance.now() < deadline; tries++) {
    // A follower that starts again inside this call would hold its positions until the call ends.
    const outcome = await history.roots
      .during(() => attempt(tries === 0))
      .catch((error: unknown) => {
        // GC has taken an output that was being read.
        if (!hasCode(error, 'AGED_OUT')) throw error;
      });
    if (outcome?.done) {
      turn.finished();
      return outcome.done;
    }
    await outcome?.longWork;
    await sleep(Math.min(PAUSE_MS.first * 2 ** tries, PAUSE_MS.most), undefined, { signal });
  }
  const { name } = projectById(parts.journal, erasure.project);
  throw new TildeError(
    'TIMEOUT',
    `The erasure is recorded, but ${name} has been busy for ${WAIT_MS / 1000} s, and its history still holds the documents.`,
    'Tilde keeps trying, and emits erasure.finished. `tilde op list` and `tilde status` show what holds it up.',
  );
}
