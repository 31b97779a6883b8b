// The labels that a project's entries can carry: its branches', and those of Tilde's own changes.
import type { Journal } from '../journal/journal.ts';

export function noteActor(journal: Journal, branch: number, actor: string): void {
  journal.run('INSERT OR IGNORE INTO actors SELECT project, ? FROM branches WHERE id = ?', actor, branch);
}

export function isKnownActor(journal: Journal, project: number, actor: string): boolean {
  const sql = `SELECT 1 FROM branches WHERE project = @project AND actor = @actor
    UNION ALL SELECT 1 FROM actors WHERE project = @project AND name = @actor`;
  return journal.get(sql, { project, actor }) !== undefined;
}

export function deleteActorsOf(journal: Journal, project: number): void {
  journal.run('DELETE FROM actors WHERE project = ?', project);
}
