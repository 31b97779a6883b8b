// Takes what tells of erased documents out of the shapes of recorded commands.

import { breathe } from '../../base/async/breathe.ts';
import type { CommandPart } from '../authors/command.ts';
import { pagesOfEpoch, pageTexts, reshape } from '../authors/command-pages.ts';
import { unionOf, without } from '../authors/lsn-runs.ts';
import { epochOf } from '../block.ts';
import type { History } from '../history.ts';

/** The shape of a command that wrote nothing but erased entries tells only of their fields. The LSNs are of one epoch. */
export function dropShapesAt(history: History, branch: number, lsns: number[]): void {
  const [first = 0] = lsns;
  const erased = unionOf(lsns.map((lsn) => [lsn, lsn]));
  const isErased = ({ runs, maybe, entries, unsure }: CommandPart) =>
    entries + unsure <= lsns.length && without(unionOf([runs, maybe]), erased).length === 0;
  const span = { branch, after: first - 1, upTo: lsns.at(-1) ?? 0 };
  for (const page of pagesOfEpoch(history.journal, span, epochOf(first)))
    reshape(history, page, (part) => (isErased(part) ? null : part.origin.shape));
}

/** Puts `?` where a shape has one of these texts as a field's name. */
export async function editShapes(history: History, branch: number, texts: string[]): Promise<void> {
  const names = new RegExp(`(?<=[{. ])(${texts.map((text) => text.replace(/[^\w]/g, '\\$&')).join('|')})(?=[.:])`, 'g');
  const stored = texts.map((text) => JSON.stringify(text).slice(1, -1));
  for (const { page, text } of pageTexts(history.journal, branch)) {
    if (stored.some((each) => text.includes(each)))
      reshape(history, page, ({ origin }) => origin.shape?.replace(names, '?') ?? null);
    await breathe();
  }
}
