// Writes a change to the source of a followed `main`. It is an online change whose destination is that database, and
// whose stream is the followed one. The credentials live in this object alone.
import { addAbortListener } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoError } from 'mongodb';
import type { OperationTask } from '../../base/async/task.ts';
import { isView } from '../../base/catalog/collection.ts';
import { hasCode, TildeError } from '../../base/errors.ts';
import type { Application } from '../../changes/application.ts';
import type { StoredChangeSet } from '../../changes/change-set.ts';
import { fitsTransaction } from '../../changes/compare-and-write.ts';
import type { ChangeParts } from '../../changes/destination.ts';
import { applyOnline } from '../../changes/online.ts';
import { decodeHow } from '../../changes/online-run.ts';
import { takesTransactions } from '../../changes/record.ts';
import { maskOf } from '../../history/records/masks.ts';
import { isOnlineUnended, onlineChangeOf } from '../../history/records/online-changes.ts';
import { noteRules } from '../../history/records/operations.ts';
import { type Following, followingOn } from '../../history/sources.ts';
import { ignoring, isCode, isTransient, REFUSAL_CODES } from '../../upstream/errors.ts';
import { howToGoOn, leaveOver, settleLeftover, writerOf } from '../sources/leftovers.ts';
import { DatabaseSource } from '../sources/source.ts';
import type { Tilde } from '../tilde.ts';
import { checkFollowed, checkMayWrite, checkSchemaOnly, PRIVILEGES_HINT } from './checks.ts';

/** A run waits this long for a source, or for its stream, which outlasts an election. Then it lets go of the credentials. */
const PATIENCE_MS = 45_000;
const LOOK_MS = 250;

/** Releases differ in this within one major version, so it asks, by an update that nothing matches. */
async function keepsEmptyTimestamps({ upstream, database }: DatabaseSource, collection: string): Promise<boolean> {
  const updates = [{ q: { _id: { $eq: 0, $type: 'string' } }, u: { $unset: { none: 1 } }, multi: true }];
  const probe = { update: collection, updates, bypassEmptyTsReplacement: true };
  return !!(await upstream.run(database, probe).catch(ignoring()));
}

export class WriteBack implements AsyncDisposable {
  readonly #tilde: Tilde;
  readonly #following: Following;
  readonly #source: DatabaseSource;
  readonly #task: OperationTask;
  readonly #isMasked: boolean;
  readonly #givingUp: AbortController;
  readonly #parts: ChangeParts;
  readonly #watch: NodeJS.Timeout;

  private constructor(
    tilde: Tilde,
    following: Following,
    source: DatabaseSource,
    task: OperationTask,
    givingUp: AbortController,
  ) {
    const { journal, history, routes, hook, jobs } = tilde;
    this.#tilde = tilde;
    this.#following = following;
    this.#source = source;
    source.upstream.tenure = tilde.tenure;
    this.#task = task;
    this.#isMasked = maskOf(journal, following.project) !== undefined;
    this.#givingUp = givingUp;
    this.#parts = {
      ...{ journal, history, routes, hook, upstream: source.upstream },
      jobs: { signal: AbortSignal.any([jobs.signal, givingUp.signal]) },
      capture: { at: (action) => this.#at(action), barrier: () => this.#at(() => {}) },
      reword: (error) => this.#reword(error),
    };
    let reachedMs = performance.now();
    this.#watch = setInterval(() => {
      if (source.upstream.isReachable) reachedMs = performance.now();
      else if (performance.now() - reachedMs > PATIENCE_MS)
        givingUp.abort(this.#unavailable('it has no primary in reach'));
    }, LOOK_MS);
  }

  /** Refuses any database but the followed one, and settles what an earlier run has left. The caller holds `main`'s lock. */
  static async open(tilde: Tilde, { following, uri }: { following: Following; uri: string }, task: OperationTask) {
    const givingUp = new AbortController();
    // Once it writes, a cancel takes effect between two steps, since the connection is needed to end one.
    using _cancel = addAbortListener(task.signal, () => givingUp.abort(task.signal.reason));
    const signal = AbortSignal.any([tilde.jobs.signal, givingUp.signal]);
    await using stack = new AsyncDisposableStack();
    const source = await DatabaseSource.open(uri, tilde.settings.allowUntestedMongodb, signal);
    const run = stack.use(new WriteBack(tilde, following, source, task, givingUp));
    try {
      await checkFollowed(tilde, following, source, signal);
      await run.caughtUp();
      await settleLeftover(run.#parts, following.main);
    } catch (error) {
      throw run.#reword(error);
    }
    stack.move();
    return run;
  }

  /** Once `main` has the source's earlier writes, even in a project that allows stale reads. */
  caughtUp(): Promise<void> {
    return this.#tilde.followers.at(this.#following.project, () => {}, this.#task.signal);
  }

  async #at<Result>(action: () => Result): Promise<Result> {
    const { followers, journal } = this.#tilde;
    const { project, main, name } = this.#following;
    const { signal } = this.#parts.jobs;
    const whileFollowed = () => {
      if (!followingOn(journal, main)) throw new TildeError('NOT_FOUND', `${name} no longer follows its source.`, '');
      return action();
    };
    for (const deadline = performance.now() + PATIENCE_MS; ; await sleep(LOOK_MS, undefined, { signal })) {
      try {
        return await followers.at(project, whileFollowed, signal);
      } catch (error) {
        if (!hasCode(error, 'SOURCE_UNAVAILABLE')) throw error;
        if (performance.now() > deadline) this.#givingUp.abort(error);
      }
    }
  }

  #unavailable(why: string): TildeError {
    const message = `${this.#source.shown} is unavailable: ${why}.`;
    return new TildeError('SOURCE_UNAVAILABLE', message, 'Repeat this once it is back.');
  }

  /** MongoDB's words may quote the source's documents, which a masked project must not show. So no cause is kept. */
  #reword(error: unknown): unknown {
    const { signal } = this.#givingUp;
    if (signal.aborted) return signal.reason;
    if (!(error instanceof MongoError)) return error;
    if (isTransient(error)) return this.#unavailable(error.message);
    const { shown } = this.#source;
    if (isCode(error, ...REFUSAL_CODES)) {
      const said = error.message.replace(/(to execute command \{ \w+: [^,]*).*/s, '$1 }');
      return new TildeError('FORBIDDEN', `${shown} refused the user in --write-back: ${said}`, PRIVILEGES_HINT);
    }
    const said = this.#isMasked && isCode(error) ? `${error.codeName ?? 'error'} (${error.code})` : error.message;
    const hint = "Check the source's documents against the unique indexes and the validator.";
    return new TildeError('WRITE_REJECTED', `${shown} refused the change: ${said}`, hint);
  }

  /** The set must be stored as the operation's outputs. When this returns, `main` has the change and its closing entries. */
  async apply(set: StoredChangeSet, given: Application): Promise<void> {
    const [tilde, following, source] = [this.#tilde, this.#following, this.#source];
    const { journal } = tilde;
    const { operation, online, continues, remerge = {} } = given;
    const whole = !online && (!continues || decodeHow(continues).writeBack?.whole === true);
    try {
      if (this.#isMasked) await checkSchemaOnly(tilde, following, source, set);
      if (whole && !fitsTransaction(set)) {
        throw new TildeError(
          'CONFIRMATION_REQUIRED',
          `${set.count} changes are too many for one transaction, and Tilde cannot hold the clients of ${source.shown}.`,
          'Repeat this with --online, which goes in short batches.',
        );
      }
      await checkMayWrite(source, set);
      const plain = set.collections.find(({ after }) => after && takesTransactions(after) && !isView(after))?.after;
      if (plain && set.count > 0) source.upstream.keepsEmptyTimestamps = await keepsEmptyTimestamps(source, plain.name);
      await tilde.hook?.('change planned');
      if (remerge.numbers || remerge.arrays) noteRules(journal, operation, remerge);
      const how = { ...given, writeBack: { whole, writer: await writerOf(source.upstream, operation) } };
      await applyOnline(this.#parts, { branch: following.main, database: source.database }, set, how, this.#task);
    } catch (thrown) {
      const error = this.#reword(thrown);
      const record = onlineChangeOf(journal, operation);
      if (!record || !isOnlineUnended(journal, operation) || tilde.jobs.signal.aborted) throw error;
      const message = `Operation ${operation} lost touch with ${source.shown}, where a part of it may stand. ${(error as Error).message}`;
      const failure = new TildeError('SOURCE_UNAVAILABLE', message, howToGoOn(record));
      leaveOver(tilde, record, failure);
      throw failure;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    clearInterval(this.#watch);
    await this.#source[Symbol.asyncDispose]();
  }
}
