// What an undo does to the records of merges.
import type { ClosingEntry } from '../../../changes/record.ts';
import { activeMerges, type MergeEntry } from '../../../history/ancestry/ancestry.ts';
import { type Known, type Part, parsePart, type Scope } from '../../../history/ancestry/parts.ts';
import type { Journal } from '../../../history/journal/journal.ts';
import type { Position } from '../../../history/lineage.ts';
import { identitiesNamed } from '../../../history/log/log.ts';
import { withPartNamed } from './part-names.ts';

type Merge = Omit<MergeEntry, 'part'> & { part: Part };

/** A collection that one of the entries names, or with undefined all the others. */
type Subject = Known | undefined;

const isSame = (a: Known, b: Known) =>
  a.ids.some((id) => b.ids.includes(id)) || a.names.some((name) => b.names.includes(name));
const isAmong = (subject: Subject, list: Known[]) => !!subject && list.some((each) => isSame(each, subject));
const covers = ({ only, except = [] }: Scope, subject: Subject) =>
  (!only || isAmong(subject, only)) && !isAmong(subject, except);
const anyCovers = (merges: Merge[], subject: Subject) => merges.some(({ part }) => covers(part, subject));

/** A merge that is brought back gets a new entry, so merges are told apart by what they merged. */
function mergesAt(journal: Journal, position: Position): Map<string, Merge[]> {
  const merges = activeMerges(journal, position).map((entry): Merge => {
    const part = parsePart(entry.part) ?? {};
    return {
      ...entry,
      part: { ...part, pick: part.pick && { outcome: { branch: entry.branch, lsn: entry.lsn }, ...part.pick } },
    };
  });
  return Map.groupBy(merges, ({ target, part }) => `${target} ${part.plan}`);
}

/** Records a merge again, for these subjects alone. */
function recorded(
  { source, target, detail, part: old }: Merge,
  subjects: Subject[],
  wanted: Set<Subject>,
): ClosingEntry {
  const those = (isWanted: boolean) => subjects.flatMap((each) => (each && wanted.has(each) === isWanted ? each : []));
  const except = wanted.has(undefined) && those(false).length > 0 ? those(false) : undefined;
  const part = { ...old, only: wanted.has(undefined) ? undefined : those(true), except };
  const isWhole = !part.only && !part.except && part.plan === undefined;
  return {
    op: 'merge',
    source,
    target,
    detail: withPartNamed(detail ?? '', isWhole ? undefined : part),
    part: isWhole ? null : JSON.stringify(part),
  };
}

/**
 * The entries that cancel the merges made between two positions, and bring back those cancelled between them. With a
 * `collection` they do so for it alone: a merge that brought more is cancelled, and recorded again without it.
 */
export function reverseMerges(
  journal: Journal,
  head: Position,
  before: Position,
  end: Position,
  /** An actor's, or those whose entries have these LSNs. */
  whose?: string | Set<number>,
  collection?: string,
): ClosingEntry[] {
  const [atStart, atEnd, atHead] = [mergesAt(journal, before), mergesAt(journal, end), mergesAt(journal, head)];
  const undone =
    collection === undefined ? [] : [{ ids: identitiesNamed(journal, head, collection), names: [collection] }];
  const chosen = (merges: Merge[]) =>
    merges.filter(({ actor, lsn }) => (whose instanceof Set ? whose.has(lsn) : actor === (whose ?? actor)));
  const entries = [...new Set([...atHead.keys(), ...atStart.keys()])].flatMap((key): ClosingEntry[] => {
    const [start = [], last = [], now = []] = [atStart, atEnd, atHead].map((merges) => merges.get(key));
    const all = [...now, ...start, ...last];
    const subjects: Subject[] = [undefined];
    for (const known of [...all.flatMap(({ part }) => [...(part.only ?? []), ...(part.except ?? [])]), ...undone])
      if (!subjects.some((each) => each && isSame(each, known))) subjects.push(known);
    const wanted = new Set(
      subjects.filter((subject) => {
        const [was, became, is] = [start, last, now].map((merges) => anyCovers(merges, subject));
        if (was === became || (collection !== undefined && !isAmong(subject, undone))) return is;
        return anyCovers(chosen(was ? start : last), subject) ? was : is;
      }),
    );
    const kept = now.filter(({ part }) => subjects.every((subject) => wanted.has(subject) || !covers(part, subject)));
    const cancelled = now.filter((merge) => !kept.includes(merge));
    const isLacking = wanted.values().some((subject) => !anyCovers(kept, subject));
    return [
      ...cancelled.map(({ lsn }): ClosingEntry => ({ op: 'unmerge', target: lsn, detail: `the merge at LSN ${lsn}` })),
      ...(isLacking ? [recorded(all[0] as Merge, subjects, wanted)] : []),
    ];
  });
  return entries.toSorted((a, b) => Number(a.op === 'merge') - Number(b.op === 'merge'));
}
