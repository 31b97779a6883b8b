// The journal's record of each working copy. Only `lifecycle.ts` changes its role.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { copyDatabase, isReserved } from '../base/database-names.ts';
import { assignments, type Journal } from '../history/journal/journal.ts';

/** Each role that a copy can have, with those that it can get next. */
const NEXT_ROLES = {
  /** Only Tilde touches it. What it holds is unknown after a failure. */
  moving: ['moving', 'settling', 'live', 'past', 'spare', 'dropping'],
  /** Captured, while Tilde starts or pauses its TTLs. Its DDL is not history, so no client is let in. */
  settling: ['settling', 'live', 'moving'],
  /** Captured, and serving its branch's head. */
  live: ['settling', 'moving'],
  /** Serving one position, read-only. */
  past: ['moving'],
  spare: ['moving', 'dropping'],
  dropping: [],
} as const;

export type Role = keyof typeof NEXT_ROLES;

export interface Copy {
  id: number;
  project: number;
  database: string;
  role: Role;
  branch: number | null;
  lsn: number | null;
  /** Whether this read-only copy keeps up with a followed head, where others stay at their position. */
  mirror: 0 | 1;
  /** Whether clients have had it. */
  used: 0 | 1;
  /** Whether a move has replaced or removed anything in it. MongoDB still remembers what that was. */
  overwritten: 0 | 1;
  /** Whether MongoDB may still be running a write on it that nobody waits for. Then it is never moved again. */
  unquiet: 0 | 1;
  /** Why it could not settle. Until it does, it is quarantined. */
  problem: string | null;
  /** JSON: what the proxy is to refuse and to show in a past copy. */
  rules: string | null;
  /** JSON, as `pending.ts` reads them: the collections that it still lacks, and those that came after its handover. */
  pending: string | null;
  loaded: string;
  /** The cluster time of its last handover. */
  since: string | null;
  generation: string | null;
  changedAt: number;
}

export interface LiveCopy extends Copy {
  branch: number;
}

const CAPTURED = "role IN ('settling', 'live')";

export const isCaptured = ({ role }: Pick<Copy, 'role'>): boolean => role === 'settling' || role === 'live';

/** Whether this is a user's own database, which Tilde never drops, releases, moves or reuses. */
export const isAdopted = (copy: Copy): boolean => !isReserved(copy.database);

export const copyById = (journal: Journal, id: number): Copy | undefined =>
  journal.get<Copy>('SELECT * FROM copies WHERE id = ?', id);

export const copyIn = (journal: Journal, database: string): Copy | undefined =>
  journal.get<Copy>('SELECT * FROM copies WHERE database = ?', database);

export const allCopies = (journal: Journal, role?: Role): Copy[] =>
  journal.all<Copy>('SELECT * FROM copies ORDER BY id').filter((copy) => !role || copy.role === role);

export const copiesOf = (journal: Journal, project: number, role?: Role): Copy[] =>
  journal
    .all<Copy>('SELECT * FROM copies WHERE project = ? ORDER BY id', project)
    .filter((copy) => !role || copy.role === role);

export const capturedCopies = (journal: Journal): LiveCopy[] =>
  journal.all<LiveCopy>(`SELECT * FROM copies WHERE ${CAPTURED} ORDER BY id`);

export const capturedCopy = (journal: Journal, branch: number): LiveCopy | undefined =>
  journal.get<LiveCopy>(`SELECT * FROM copies WHERE branch = ? AND ${CAPTURED}`, branch);

export function liveCopy(journal: Journal, branch: number): LiveCopy | undefined {
  const copy = capturedCopy(journal, branch);
  return copy?.role === 'live' ? copy : undefined;
}

/** With `moving`, also while it is on its way to the next head. */
export function mirrorOf(journal: Journal, branch: number, moving = false): LiveCopy | undefined {
  const sql = "SELECT * FROM copies WHERE mirror = 1 AND branch = ? AND (role = 'past' OR (role = 'moving' AND ?))";
  return journal.get<LiveCopy>(sql, branch, Number(moving));
}

/** Those that count against `--max-copies`. */
export const copyCount = (journal: Journal): number =>
  journal.column<number>("SELECT count(*) FROM copies WHERE role <> 'dropping'")[0] ?? 0;

export function isStillSpare(journal: Journal, { id, generation }: Copy): boolean {
  const now = copyById(journal, id);
  return now?.role === 'spare' && now.generation === generation;
}

/** Records a copy with the role `moving`. Its number is never used again, so neither is its database's name. */
export function insertCopy(
  { journal, installation }: { journal: Journal; installation: string },
  project: number,
  adopted?: string,
): Copy {
  return journal.transaction(() => {
    const id = journal.insert(
      "INSERT INTO copies (project, database, role, generation, changedAt) VALUES (?, ?, 'moving', ?, ?)",
      ...[project, randomUUID(), randomUUID(), Date.now()],
    );
    const database = adopted ?? copyDatabase(installation, id);
    return journal.one<Copy>('UPDATE copies SET database = ? WHERE id = ? RETURNING *', database, id);
  });
}

type Fields = Partial<Omit<Copy, 'id' | 'project' | 'database' | 'role' | 'changedAt'>>;

/** The one way in which a copy's role changes. */
export function transition<Changes extends Fields>(
  journal: Journal,
  { id, database }: Copy,
  role: Role,
  changes?: Changes,
): Copy & Changes {
  const now = copyById(journal, id);
  const allowed: readonly Role[] = now ? NEXT_ROLES[now.role] : [];
  assert(now && allowed.includes(role), `${database} cannot go from ${now?.role} to ${role}.`);
  assert(isCaptured(now) === isCaptured({ role }) || journal.db.inTransaction, 'Capture changes only at a marker.');
  // An unquiet copy may be taken from its clients, and a mirror keeps its own. None is handed on.
  const isHandedOn = !isCaptured(now) && now.role !== 'past' && !now.mirror && role !== 'dropping';
  assert(!now.unquiet || !isHandedOn, `${database} may still be written, and is reused.`);
  const row = { problem: null, ...changes, role, changedAt: Date.now() };
  return journal.one(`UPDATE copies SET ${assignments(row)} WHERE id = @id RETURNING *`, { ...row, id });
}

export function setLoading(journal: Journal, { id, pending, loaded }: Pick<Copy, 'id' | 'pending' | 'loaded'>): void {
  journal.run('UPDATE copies SET pending = ?, loaded = ? WHERE id = ?', pending, loaded, id);
}

export function markUnquiet(journal: Journal, { id }: Copy): void {
  journal.run('UPDATE copies SET unquiet = 1 WHERE id = ?', id);
}

export function deleteCopy(journal: Journal, { id }: Copy): void {
  journal.run("DELETE FROM copies WHERE id = ? AND role = 'dropping'", id);
}

/** After a restore, the journal's copies may be ones that no longer exist. */
export function forgetCopiesExcept(journal: Journal, kept: Copy[]): void {
  const ids = JSON.stringify(kept.map(({ id }) => id));
  journal.run('DELETE FROM copies WHERE id NOT IN (SELECT value FROM json_each(?))', ids);
}

/** After a restore, records a copy that the upstream has and the backup did not know. */
export function insertFoundCopy(
  journal: Journal,
  copy: Pick<Copy, 'project' | 'database' | 'role' | 'branch' | 'generation' | 'pending' | 'since' | 'changedAt'>,
): void {
  journal.run(
    `INSERT INTO copies (project, database, role, branch, generation, pending, used, since, changedAt)
     VALUES (@project, @database, @role, @branch, @generation, @pending, 1, @since, @changedAt)`,
    copy,
  );
}

export const highestCopyNumber = (journal: Journal): number =>
  journal.column<number>("SELECT seq FROM sqlite_sequence WHERE name = 'copies'")[0] ?? 0;

/** No later copy gets a number up to this one. */
export function reserveCopyNumbers(journal: Journal, highest: number): void {
  if (highestCopyNumber(journal) === 0) {
    journal.run("DELETE FROM sqlite_sequence WHERE name = 'copies'");
    journal.run("INSERT INTO sqlite_sequence VALUES ('copies', 0)");
  }
  journal.run("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'copies'", highest);
}
