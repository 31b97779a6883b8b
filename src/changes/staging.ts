// The steps by which a gated change gets into history. Its events are staged while it runs, so that the head goes on
// with other collections' writes. Its transaction is open only from its last step, or its failure, to its end.

import assert from 'node:assert';
import { shownName } from '../base/catalog/collection.ts';
import type { Parts } from '../copies/parts.ts';
import { changeOn, endMixed, updateChange } from '../history/changes.ts';
import { findOpenGap } from '../history/gaps.ts';
import type { History } from '../history/history.ts';
import type { Journal } from '../history/journal/journal.ts';
import { discardStaged, hasStaged, joinAll, openGated, stagingOf, updateStaging } from '../history/staged.ts';
import { appendTo, type BranchWriter } from '../history/writer.ts';
import { type CollectionChange, definitionsIn } from './change-set.ts';
import { takesTransactions } from './record.ts';

/** It must run at the marker at which the change is recorded. */
export function startStaging(journal: Journal, branch: number, collections: CollectionChange[]): void {
  const sides = definitionsIn(collections);
  const namesOf = (some: typeof sides) => [...new Set(some.map(({ name }) => shownName(name)))];
  const unsigned = namesOf(sides.filter((side) => !takesTransactions(side)));
  updateStaging(journal, branch, {}, { names: namesOf(sides), unsigned });
}

/** Opens the change's transaction. With `forAll`, every collection's events go into it from now on. */
export function openChange(history: History, branch: number, forAll: boolean): void {
  const { journal } = history;
  const staging = stagingOf(changeOn(journal, branch));
  assert(staging, 'Only a gated change that is on record is opened.');
  appendTo(history, branch, (writer) => (forAll ? joinAll : openGated)(journal, writer, staging));
}

/** Puts all that the change has done so far into history, above the head. Its later events follow at once. */
export async function appendChange({ journal, history, capture }: Parts, branch: number): Promise<void> {
  // A gap in all collections closes only by a rescan of them all, and the change cannot end well without it.
  await capture.at(() => openChange(history, branch, findOpenGap(journal, branch, null) !== undefined));
  await capture.appendStaged(branch);
}

/** Runs `action` at a marker at which history holds all that the change has done, and what was found to correct in that. */
export async function whenAppended(parts: Parts, branch: number, action: (timeMs: number) => void): Promise<void> {
  const { journal, capture } = parts;
  for (let done = false; !done; ) {
    await appendChange(parts, branch);
    await parts.hook?.('change appended');
    await capture.stored([branch]).catch(() => {});
    done = await capture.at((_clusterTime, timeMs) => {
      // A writer past the proxy can bring the events that were behind the change inside it.
      if (hasStaged(journal, branch, 'inside')) return false;
      action(timeMs);
      return true;
    });
  }
}

/** Ends the change's transaction, after `close` has added to it. The events behind it are next. */
export function endChange(history: History, branch: number, timeMs: number, close: (writer: BranchWriter) => void) {
  const { journal } = history;
  const change = changeOn(journal, branch);
  const { untilMs = Infinity } = stagingOf(change) ?? {};
  appendTo(history, branch, (writer) => {
    writer.stamp = { ...writer.stamp, time: Math.min(timeMs, untilMs), actor: change?.actor ?? writer.branch.actor };
    close(writer);
    writer.publish();
    endMixed(journal, writer.branch, timeMs);
  });
  updateChange(journal, branch, { stage: 'done' });
}

/** Without its copy, a change is taken back in history alone. */
export function strikeOut(history: History, branch: number): void {
  const { journal } = history;
  journal.transaction(() => {
    discardStaged(journal, branch, 'inside');
    openChange(history, branch, false);
    endChange(history, branch, history.now(), (writer) => {
      writer.meta('reset', { target: writer.branch.head, detail: 'past an unfinished change' });
    });
  });
}
