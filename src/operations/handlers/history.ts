import { z } from 'zod';
import { hasCode, TildeError } from '../../base/errors.ts';
import { checkAliasLength, checkName, parseReference } from '../../base/refs/reference.ts';
import { makeWayForReset } from '../../changes/withheld.ts';
import { isAdopted, liveCopy } from '../../copies/copy.ts';
import { reviewPastNames } from '../../copies/past.ts';
import { branchOf, checkSameProject, checkUnprotected, locate } from '../../features/branches/locate.ts';
import { deleteBranch } from '../../features/branches/remove.ts';
import { resetAdopted, resetBranch } from '../../features/branches/reset.ts';
import { onBranch } from '../../features/branches/short-references.ts';
import { writeDocuments } from '../../features/branches/write.ts';
import { stateBase } from '../../features/merge/base.ts';
import { changeSetBetween } from '../../features/merge/diff.ts';
import { overviewOf } from '../../features/merge/overview.ts';
import type { Tilde } from '../../features/tilde.ts';
import { uriOf } from '../../features/uri.ts';
import { type Branch, branchById, branchNamed, findBranch, reload } from '../../history/branches.ts';
import { forkBranch } from '../../history/fork.ts';
import { addInverse } from '../../history/operations.ts';
import { deletePin, findPin, insertPin, type Pin, pinNamed } from '../../history/pins.ts';
import { headOf, referenceTo } from '../../history/positions.ts';
import { projectNamed } from '../../history/projects.ts';
import { checkResetTarget } from '../../history/reset.ts';
import { SELECT_SNAPSHOTS, type Snapshot, takeSnapshot } from '../../history/snapshots.ts';
import { checkWhole, State } from '../../history/state.ts';
import { decodeCursor, type Handlers, instant, pageOf } from './handler.ts';

function describePin(tilde: Tilde, { branch, name, lsn, createdAt }: Pin) {
  const ref = `${branchById(tilde.journal, branch).alias}:${name}`;
  return { name, ref, uri: uriOf(tilde, ref), lsn, createdAt: instant(createdAt) };
}

function describeSnapshot({ history }: Tilde, { branch, lsn, documents, bytes, writtenBytes, createdAt }: Snapshot) {
  return {
    ref: referenceTo(history, { branch, lsn }),
    lsn,
    documents,
    bytes,
    writtenBytes,
    createdAt: instant(createdAt),
  };
}

function checkBackupName({ journal }: Tilde, branch: Branch, given: string): string {
  const project = branch.alias.slice(0, -branch.name.length);
  const name = checkName(
    'branch',
    given.toLowerCase().startsWith(project.toLowerCase()) ? given.slice(project.length) : given,
  );
  checkAliasLength(project + name);
  if (!findBranch(journal, branch.project, name)) return name;
  throw new TildeError('ALREADY_EXISTS', `Branch ${project}${name} already exists.`, 'Give --backup another name.');
}

export const historyHandlers: Handlers<
  'write' | 'reset' | `pin.${'create' | 'list' | 'delete'}` | `snapshot.${'create' | 'list'}`
> = {
  async write(tilde, input, run) {
    const branch = branchOf(tilde, input.alias);
    return { alias: branch.alias, ...(await writeDocuments(tilde, branch, input, run)), operation: run.operation };
  },

  async reset(tilde, { alias, to, backup, dryRun = false, writersStopped }, run) {
    const { journal, history } = tilde;
    const { operation } = run;
    const named = branchOf(tilde, alias);
    using _lock = await tilde.locks.branch.acquire(named.id);
    const { branch: holder, position: target } = await locate(tilde, onBranch(named, to));
    const { branch } = await locate(tilde, named.alias);
    checkSameProject(branch, holder);
    checkUnprotected(branch, 'reset');
    checkResetTarget(history, branch, target);
    const name = backup === undefined ? undefined : checkBackupName(tilde, branch, backup);
    using head = new State(history, headOf(branch));
    using wanted = new State(history, target);
    const { summary } = await overviewOf(changeSetBetween(stateBase(head), wanted));

    const result = {
      alias: branch.alias,
      dryRun,
      from: branch.head,
      to: target.lsn,
      backup: null as string | null,
      summary,
      operation,
    };
    const before = (now: Branch) => {
      checkUnprotected(now, 'reset');
      result.from = now.head;
      if (name === undefined) return;
      const saved = forkBranch(history, { name, parent: now, lsn: now.head, frozen: true });
      addInverse(journal, operation, { kind: 'delete-branch', branch: saved.id });
      result.backup = saved.alias;
    };
    // A backup that outlived a refusal would make the same command fail the next time.
    const dropBackup = async (error: unknown) => {
      if (result.backup && hasCode(error, 'CONFIRMATION_REQUIRED', 'STALE', 'WRITE_REJECTED', 'TIMEOUT'))
        await deleteBranch(tilde, branchOf(tilde, result.backup));
      throw error;
    };
    const copy = liveCopy(journal, branch.id);
    if (dryRun) return { ...result, head: branch.head };
    await makeWayForReset(tilde, branch.id);
    if (head.position.lsn === wanted.position.lsn) journal.transaction(() => before(branch));
    else if (copy && isAdopted(copy))
      await resetAdopted(tilde, branch, copy, { operation, target, before, writersStopped }, run).catch(dropBackup);
    else await resetBranch(tilde, branch, { operation, target, before }, run);
    return { ...result, head: reload(journal, branch).head };
  },

  async 'pin.create'(tilde, { ref, name: given }, { operation }) {
    const { journal, history } = tilde;
    const name = checkName('pin', given);
    const { branch, position } = await locate(tilde, ref);
    checkAliasLength(`${branch.alias}:${name}`);
    checkWhole(history, position);
    return journal.transaction(() => {
      const isNew = !findPin(journal, branch, name);
      const pin = insertPin(journal, branch, name, position.lsn, history.now());
      if (isNew) addInverse(journal, operation, { kind: 'delete-pin', branch: branch.id, name, lsn: pin.lsn });
      return describePin(tilde, pin);
    });
  },

  'pin.list'(tilde, { project, limit, cursor }) {
    const { journal } = tilde;
    const found = journal.all<Pin>(
      'SELECT p.* FROM pins p JOIN branches b ON b.id = p.branch WHERE b.project = ? AND p.id > ? ORDER BY p.id LIMIT ?',
      ...[projectNamed(journal, checkName('project', project)).id, decodeCursor(cursor, z.int()) ?? 0, limit + 1],
    );
    const { rows, next } = pageOf(found, limit, ({ id }) => id);
    return { pins: rows.map((pin) => describePin(tilde, pin)), next };
  },

  'pin.delete'(tilde, { ref }, { operation }) {
    const { journal } = tilde;
    const { at, ...names } = parseReference(ref);
    if (at.kind !== 'pin')
      throw new TildeError(
        'INVALID_REFERENCE',
        `${ref} does not name a pin.`,
        'Write it whole, as in shop~main:eval-v1.',
      );
    const branch = branchNamed(journal, names);
    const pin = pinNamed(journal, branch, at.name);
    journal.transaction(() => {
      deletePin(journal, pin);
      addInverse(journal, operation, { kind: 'create-pin', branch: branch.id, name: pin.name, lsn: pin.lsn });
    });
    reviewPastNames(tilde, branch.project);
    return describePin(tilde, pin);
  },

  async 'snapshot.create'(tilde, { ref }, run) {
    const { position } = await locate(tilde, ref);
    checkWhole(tilde.history, position);
    const snapshot = await takeSnapshot(tilde.history, position, run);
    return { ...describeSnapshot(tilde, snapshot), created: snapshot.created };
  },

  'snapshot.list'(tilde, { alias, limit, cursor }) {
    const found = tilde.journal.all<Snapshot>(
      `${SELECT_SNAPSHOTS} WHERE s.branch = ? AND s.lsn < ? GROUP BY s.id ORDER BY s.lsn DESC LIMIT ?`,
      ...[branchOf(tilde, alias).id, decodeCursor(cursor, z.int()) ?? Number.MAX_SAFE_INTEGER, limit + 1],
    );
    const { rows, next } = pageOf(found, limit, ({ lsn }) => lsn);
    return { snapshots: rows.map((snapshot) => describeSnapshot(tilde, snapshot)), next };
  },
};
