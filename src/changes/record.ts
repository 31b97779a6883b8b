// The journal's record of a change that Tilde is making to a live branch. Capture reads it, and recovery does.
import type { ClientSession } from 'mongodb';
import { type Definition, isCapped, isTimeSeries } from '../base/catalog/collection.ts';
import type { Journal } from '../history/journal/journal.ts';
import type { MetaEntry } from '../history/meta-entries.ts';
import type { BranchWriter, MetaFields } from '../history/writer.ts';

/** An entry that ends a change's transaction. */
export interface ClosingEntry extends Pick<MetaFields, 'source' | 'target' | 'detail'> {
  op: Extract<MetaEntry['op'], 'merge' | 'unmerge'>;
}

export interface ChangeRecord {
  branch: number;
  operation: number;
  session: string;
  actor: string;
  marks: string;
  plan: number | null;
  undoes: number | null;
  /** One MongoDB transaction; or many steps behind the gate, until the last of them are `committing`. */
  stage: 'transaction' | 'gated' | 'committing' | 'done';
  /** Its entries lie above the first LSN, up to the second. */
  startLsn: number;
  endLsn: number | null;
}

/** The origin of a transaction that only its change ends, however many MongoDB transactions it takes. */
export const GATED = 'gated';

export const changeOn = (journal: Journal, branch: number): ChangeRecord | undefined =>
  journal.get<ChangeRecord>('SELECT * FROM changes WHERE branch = ?', branch);

export const sessionId = (session: ClientSession | undefined): string => session?.id?.id.toString('hex') ?? '';

export const takesTransactions = (definition: Definition): boolean =>
  !isCapped(definition) && !isTimeSeries(definition) && definition.name !== 'system.js';

/** Notes that the writer's next entry is not its gated change's own, so that a rollback leaves it alone. */
export function noteBypass(journal: Journal, writer: BranchWriter): void {
  journal.run('INSERT OR IGNORE INTO bypasses VALUES (?, ?)', writer.branch.id, writer.nextLsn);
}

/** Ends the change's transaction. Its closing entries and its outcome commit with it. */
export function completeChange(journal: Journal, writer: BranchWriter, change: ChangeRecord): void {
  const startLsn = writer.branch.head;
  for (const { op, ...fields } of JSON.parse(change.marks) as ClosingEntry[]) writer.meta(op, fields);
  writer.publish();
  journal.run(
    "UPDATE changes SET stage = 'done', startLsn = ?, endLsn = ? WHERE branch = ?",
    ...[startLsn, writer.branch.head, change.branch],
  );
}
