// Each masked project's file, and the made-up words that it draws on. Its key is not kept here.
import type { Journal } from '../journal/journal.ts';

interface StoredMask {
  text: string;
  /** JSON. */
  words: string;
}

export const maskOf = (journal: Journal, project: number): StoredMask | undefined =>
  journal.get<StoredMask>('SELECT text, words FROM masks WHERE project = ?', project);

export function insertMask(journal: Journal, project: number, { text, words }: StoredMask): void {
  journal.run('INSERT INTO masks (project, text, words) VALUES (?, ?, ?)', project, text, words);
}

export function deleteMask(journal: Journal, project: number): void {
  journal.run('DELETE FROM masks WHERE project = ?', project);
}
