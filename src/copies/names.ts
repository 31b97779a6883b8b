// The names that clients have used for a copy, besides its branch's alias: positions, and other spellings.
import type { Journal } from '../history/journal/journal.ts';
import type { Copy } from './copy.ts';

/** Every time and LSN that lands on one position is another name for its copy. The oldest are looked up again. */
const NAMES_PER_COPY = 64;

export interface Name {
  /** In lower case. */
  name: string;
  /** The name lapses with this branch, and with this pin. */
  branch: number;
  pin: number | null;
}

export function addName(journal: Journal, { id: copy }: Copy, name: Name): void {
  journal.transaction(() => {
    const insert = 'INSERT OR REPLACE INTO copy_names (name, copy, branch, pin) VALUES (@name, @copy, @branch, @pin)';
    journal.run(insert, { ...name, copy });
    journal.run(
      `DELETE FROM copy_names WHERE id IN (
         SELECT id FROM copy_names WHERE copy = ? ORDER BY id DESC LIMIT -1 OFFSET ${NAMES_PER_COPY})`,
      copy,
    );
  });
}

/** Those that have not lapsed. */
export const namesOf = (journal: Journal, { id }: Copy): Name[] =>
  journal.all<Name>(
    `SELECT n.name, n.branch, n.pin FROM copy_names n JOIN branches b ON b.id = n.branch AND b.deleted = 0
     WHERE n.copy = ? AND (n.pin IS NULL OR EXISTS (SELECT 1 FROM pins WHERE id = n.pin)) ORDER BY n.id`,
    id,
  );

export function forgetNames(journal: Journal, { id }: Copy): void {
  journal.run('DELETE FROM copy_names WHERE copy = ?', id);
}

/** `--map` may give such a name another meaning at each start. */
export function forgetMappedNames(journal: Journal): void {
  journal.run("DELETE FROM copy_names WHERE instr(name, '~') = 0");
}
