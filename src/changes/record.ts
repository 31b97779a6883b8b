// How a change shows in history. Capture shares this with the code that makes the change.

import type { ClientSession } from 'mongodb';
import { splitCaller } from '../base/callers.ts';
import { type Definition, isCapped, isTimeSeries, shownName } from '../base/catalog/collection.ts';
import { recordCommands } from '../history/authors/command-pages.ts';
import { noteMerged } from '../history/authors/unsigned-merges.ts';
import { collectionsIn } from '../history/blocks.ts';
import { bypassesOn, type ChangeRecord, isMixedAbove, updateChange } from '../history/changes.ts';
import type { Journal } from '../history/journal/journal.ts';
import type { Span } from '../history/lineage.ts';
import type { MetaEntry } from '../history/meta-entries.ts';
import { operationById } from '../history/records/operations.ts';
import type { BranchWriter, MetaFields } from '../history/writer.ts';

/** An entry that ends a change's transaction. */
export interface ClosingEntry extends Pick<MetaFields, 'source' | 'target' | 'part' | 'detail'> {
  op: Extract<MetaEntry['op'], 'merge' | 'unmerge'>;
}

export const sessionId = (session: ClientSession | undefined): string => session?.id?.id.toString('hex') ?? '';

export const takesTransactions = (definition: Definition): boolean =>
  !isCapped(definition) && !isTimeSeries(definition) && definition.name !== 'system.js';

/** Tilde's own writes are no client's command, but they have a user where the operation came from a login or a token. */
function signOwn(writer: BranchWriter, operation: number, span: Span): void {
  const { history } = writer;
  const { name, caller, startedAt: time } = operationById(history.journal, operation);
  writer.flush();
  const collections = [...new Set(collectionsIn(history.journal, span).map((each) => shownName(each.name)))];
  const { user } = splitCaller(caller);
  const origin = { name, user, app: 'tilde', collections, shape: null, operation };
  recordCommands(history, span.branch, [{ id: 0, origin, time, runs: [span.after + 1, span.upTo] }]);
}

/** Ends the change's transaction. Its closing entries and its outcome commit with it. */
export function completeChange(journal: Journal, writer: BranchWriter, change: ChangeRecord): void {
  const startLsn = writer.branch.head;
  for (const { op, ...fields } of JSON.parse(change.marks) as ClosingEntry[]) writer.meta(op, fields);
  writer.publish();
  updateChange(journal, change.branch, { stage: 'done', startLsn, endLsn: writer.branch.head });
  const { plan, branch } = change;
  const span = { branch, after: startLsn, upTo: writer.branch.head };
  if (plan !== null) noteMerged(journal, { plan, ...span }, bypassesOn(journal, branch));
  else if (span.upTo > startLsn && !isMixedAbove(journal, branch, startLsn)) signOwn(writer, change.operation, span);
}
