import type { Collection } from '../base/catalog/collection.ts';
import type { Expiry } from '../base/catalog/expiry.ts';
import { TildeError } from '../base/errors.ts';
import { someOf } from '../base/quote.ts';
import { didYouMean } from '../base/suggest.ts';
import { assignments, type Journal } from './journal/journal.ts';
import { projectNamed } from './projects.ts';
import { inSight } from './sight.ts';
import { checkNotFollowed } from './sources.ts';

export const MAIN = 'main';

export interface Branch {
  id: number;
  project: number;
  name: string;
  alias: string;
  deleted: 0 | 1 | 2;
  parent: number | null;
  /** The position on the parent at which it was forked. */
  base: number;
  head: number;
  tip: number;
  tipTime: number;
  /** JSON: the transaction that is stored in part, between the head and the tip. */
  open: string | null;
  /** Its entries up to here have been reclaimed. There is always a snapshot at the floor. */
  floor: number;
  floorTime: number;
  actor: string;
  sandbox: 0 | 1;
  login: 0 | 1;
  readOnlyLogin: 0 | 1;
  protected: 0 | 1;
  /** A protected branch that clients and `write` may not change. */
  mergeOnly: 0 | 1;
  /** JSON: the inherited TTLs that its working copy does not enforce. */
  heldExpiries: string;
  /** JSON: what those were at earlier positions. */
  earlierHeldExpiries: string;
  /** Whether it was forked from a pin or a past position, so that the TTLs which it inherits must not eat it. */
  frozen: 0 | 1;
  /** JSON: the collections that it made anew because it began empty, as identities by name. */
  emptied: string | null;
  /** 1 if it was live under journal format 1, which turned images on in its copy without logging that. */
  keptImages: 0 | 1;
  /** When it last gave up a copy on which MongoDB might still run a write. */
  strandedAt: number | null;
  expiresAt: number | null;
  createdAt: number;
}

/** Whether the role `develop` may change it. */
export const isOpen = (branch: Branch): boolean => branch.name !== MAIN && !branch.protected;

export const SELECT_BRANCHES =
  "SELECT b.*, p.name || '~' || b.name AS alias FROM branches b JOIN projects p ON p.id = b.project";

export const branchById = (journal: Journal, id: number): Branch =>
  journal.one<Branch>(`${SELECT_BRANCHES} WHERE b.id = ?`, id);

/** Unlike `branchById`, it does not find one that has been deleted. */
export const findBranchById = (journal: Journal, id: number): Branch | undefined =>
  journal.get<Branch>(`${SELECT_BRANCHES} WHERE b.id = ? AND b.deleted = 0`, id);

/** It finds that of a deleted branch too, for as long as its row stays. */
export const projectOfBranch = (journal: Journal, id: number): number | undefined =>
  journal.column<number>('SELECT project FROM branches WHERE id = ?', id)[0];

/** That of a deleted branch goes once nothing leads through it. */
export const hasBranchRow = (journal: Journal, id: number): boolean => projectOfBranch(journal, id) !== undefined;

export const findBranch = (journal: Journal, project: number, name: string): Branch | undefined =>
  journal.get<Branch>(`${SELECT_BRANCHES} WHERE b.project = ? AND b.name = ? AND b.deleted = 0`, project, name);

function noSuchBranch(alias: string, guess = ''): TildeError {
  return new TildeError(
    'NOT_FOUND',
    `There is no branch ${alias}.`,
    `${guess}Create it with: tilde branch create ${alias}`,
  );
}

export function branchNamed(journal: Journal, name: { project: string; branch: string }): Branch {
  const project = projectNamed(journal, name.project);
  const branch = findBranch(journal, project.id, name.branch);
  if (branch) return branch;
  const names = journal.column<string>('SELECT name FROM branches WHERE project = ? AND deleted = 0', project.id);
  throw noSuchBranch(`${project.name}~${name.branch}`, didYouMean(name.branch, names, `${project.name}~`));
}

/** The branch as it is now. Call it after any wait: the branch may have moved on, or gone. */
export function reload(journal: Journal, { id, alias }: Pick<Branch, 'id' | 'alias'>): Branch {
  const branch = findBranchById(journal, id);
  if (!branch) throw noSuchBranch(alias);
  return branch;
}

export const branchesOf = (journal: Journal, project: number): Branch[] =>
  journal.all<Branch>(`${SELECT_BRANCHES} WHERE b.project = ? AND b.deleted = 0 ORDER BY b.id`, project);

export const branchesAfter = (journal: Journal, project: number, after: number, limit: number): Branch[] =>
  journal.all<Branch>(
    `${SELECT_BRANCHES} WHERE b.project = ? AND b.deleted = 0 AND b.id > ? ORDER BY b.id LIMIT ?`,
    ...[project, after, limit],
  );

export const childrenOf = (journal: Journal, parent: number): Branch[] =>
  journal.all<Branch>(`${SELECT_BRANCHES} WHERE b.parent = ? AND b.deleted = 0`, parent);

export const branchesExpiredBy = (journal: Journal, timeMs: number): Branch[] =>
  journal.all<Branch>(`${SELECT_BRANCHES} WHERE b.expiresAt <= ? AND b.deleted = 0`, timeMs);

/** The deleted branches whose history has not been reclaimed yet. */
export const deletedBranchIds = (journal: Journal, project: number): number[] =>
  journal.column<number>('SELECT id FROM branches WHERE project = ? AND deleted = 1', project);

/** The branches, deleted ones too, that hold part of a transaction above their head. */
export const branchesInTransaction = (journal: Journal): number[] =>
  journal.column<number>('SELECT id FROM branches WHERE open IS NOT NULL');

/** Only those in sight. */
export function countBranches(journal: Journal): number {
  const [seen, sight] = inSight('project');
  return journal.column<number>(`SELECT count(*) FROM branches WHERE deleted = 0 AND ${seen}`, sight)[0] ?? 0;
}

export function updateBranch(
  journal: Journal,
  id: number,
  fields: Partial<Pick<Branch, 'protected' | 'mergeOnly' | 'sandbox' | 'expiresAt' | 'createdAt'>>,
): Branch {
  journal.run(`UPDATE branches SET ${assignments(fields)} WHERE id = @id`, { ...fields, id });
  return branchById(journal, id);
}

export const changedSince = (journal: Journal, timeMs: number): number[] =>
  journal.column<number>('SELECT id FROM branches WHERE deleted = 0 AND tipTime >= ?', timeMs);

/** The branches that may have a user upstream. */
export const branchesWithLogins = (journal: Journal): Branch[] =>
  journal.all<Branch>(`${SELECT_BRANCHES} WHERE b.login = 1 AND b.deleted = 0`);

export function noteLogin(journal: Journal, { id }: Branch, readOnly: boolean): void {
  journal.run('UPDATE branches SET login = 1, readOnlyLogin = ? WHERE id = ?', Number(readOnly), id);
}

export function noteStranded(journal: Journal, id: number): void {
  journal.run('UPDATE branches SET strandedAt = ? WHERE id = ?', Date.now(), id);
}

/** Where the branches of this one's project were forked or refreshed, from one LSN up to but not including another. */
export const forkPointsBetween = (journal: Journal, branch: number, from: number, to: number | null) =>
  journal.all<{ branch: number; lsn: number }>(
    `SELECT parent AS branch, base AS lsn FROM branches WHERE project = (SELECT project FROM branches WHERE id = @branch)
     AND parent IS NOT NULL AND base >= @from AND (@to IS NULL OR base < @to) AND deleted = 0
     UNION SELECT source, target FROM marks JOIN branches b ON b.id = marks.branch WHERE source = @branch AND op = 'reset'
     AND target >= @from AND (@to IS NULL OR target < @to) AND deleted = 0`,
    { branch, from, to },
  );

export const heldExpiriesOf = (branch: Branch): Expiry[] => JSON.parse(branch.heldExpiries) as Expiry[];

export interface NewBranch {
  project: number;
  name: string;
  parent: number | null;
  base: number;
  createdAt: number;
  actor?: string | undefined;
  sandbox?: boolean;
  frozen?: boolean;
  heldExpiries?: Expiry[];
  expiresAt?: number | null;
}

export function insertBranch(journal: Journal, branch: NewBranch): Branch {
  const existing = findBranch(journal, branch.project, branch.name);
  if (existing) {
    throw new TildeError('ALREADY_EXISTS', `Branch ${existing.alias} already exists.`, 'Choose another name.');
  }
  // The tip's time starts at the branch's own, so that no entry is older than its branch, whatever MongoDB's clock says.
  const id = journal.insert(
    `INSERT INTO branches
     (project, name, parent, base, head, tip, tipTime, actor, sandbox, frozen, heldExpiries, expiresAt, createdAt) VALUES
     (@project, @name, @parent, @base, @base, @base, @createdAt, @actor, @sandbox, @frozen, @heldExpiries, @expiresAt, @createdAt)`,
    {
      ...branch,
      actor: branch.actor ?? branch.name,
      sandbox: Number(branch.sandbox ?? false),
      frozen: Number(branch.frozen ?? false),
      heldExpiries: JSON.stringify(branch.heldExpiries ?? []),
      expiresAt: branch.expiresAt ?? null,
    },
  );
  return branchById(journal, id);
}

export function markEmptied(journal: Journal, branch: number, made: Collection[]): void {
  const identities = Object.fromEntries(made.map(({ name, id }) => [name, id]));
  journal.run('UPDATE branches SET emptied = ? WHERE id = ?', JSON.stringify(identities), branch);
}

const NAMES_SHOWN = 10;

/** Refuses, naming them, while branches, pins or projects depend on this one. */
export function checkDeletable(journal: Journal, branch: Branch): void {
  checkNotFollowed(journal, branch.project, branch.id);
  const dependants = [
    ...childrenOf(journal, branch.id).map((child) => `branch ${child.alias}`),
    ...journal
      .column<string>('SELECT name FROM pins WHERE branch = ?', branch.id)
      .map((pin) => `pin ${branch.alias}:${pin}`),
  ];
  if (dependants.length === 0) return;
  throw new TildeError(
    'IN_USE',
    `${branch.alias} has children or pins: ${someOf(dependants, NAMES_SHOWN)}.`,
    'Delete those first.',
  );
}

/** Frees the name at once. `reclaim` removes the history. */
export function markDeleted(journal: Journal, branch: Branch): void {
  checkDeletable(journal, branch);
  markDeletedUnchecked(journal, branch);
}

/** For the removal of a whole project, which children and pins do not prevent. */
export function markDeletedUnchecked(journal: Journal, branch: Branch): void {
  journal.run('UPDATE branches SET deleted = 1 WHERE id = ? AND deleted = 0', branch.id);
}

export function setFloor(journal: Journal, id: number, { lsn, time }: { lsn: number; time: number }): void {
  journal.run('UPDATE branches SET floor = ?, floorTime = ? WHERE id = ?', lsn, time, id);
}

/** Hides all entries of a deleted branch from new readers. */
export function raiseFloorToTip(journal: Journal, id: number): void {
  journal.run('UPDATE branches SET floor = tip WHERE id = ? AND tip > base AND floor < tip', id);
}

/** Its history is gone, and its row stays for as long as something leads through it. */
export function markReclaimed(journal: Journal, id: number): void {
  journal.run('UPDATE branches SET deleted = 2 WHERE id = ?', id);
}

export function deleteBranchRow(journal: Journal, id: number): void {
  journal.run('DELETE FROM branches WHERE id = ?', id);
}
