import { formatBytes } from '../../../base/refs/units.ts';
import type { OutputOf } from '../../../operations/table/index.ts';
import { count, grouped, moment, Styled, say, section, table, textOf, wayBack } from './layout.ts';
import { bsonText, paint, type Style } from './terminal.ts';
import type { Views } from './view.ts';

const OP_STYLES: Record<string, Style> = { put: 'green', delete: 'red', drop: 'red', gap: 'red' };

type Entry = OutputOf<'log'>['entries'][number];

const sender = ({ user, app }: Pick<Entry, 'user' | 'app'>): string =>
  user && app ? `${user} (${app})` : (user ?? app ?? 'anonymous');

/** Without logins and application names, a command's sender has no name. */
export function authorOf(entry: Pick<Entry, 'user' | 'app' | 'command' | 'candidates'>): string | Styled {
  if ((entry.user ?? entry.app ?? entry.command) !== null) return sender(entry);
  const candidates = [...new Set(entry.candidates?.map(sender))];
  return new Styled('dim', candidates.length > 0 ? `unknown, perhaps ${candidates.join(' or ')}` : 'unknown');
}

export const mergedBy = (plan: number | null | undefined) => plan && `(merged by plan ${plan})`;

const madeBy = (operation: number | undefined) => operation && `(operation ${operation})`;

function commandRow(command: OutputOf<'commands'>['commands'][number]) {
  const { id, time, entries, unsure, name, collections, shape, merge } = command;
  return {
    command: new Styled('yellow', id),
    time,
    author: sender(command),
    entries: unsure > 0 ? `${grouped(entries)} + ${grouped(unsure)}?` : grouped(entries),
    what: [name, collections.join(','), shape, mergedBy(merge)].filter(Boolean).join(' '),
  };
}

function entryRow(entry: Entry) {
  const subject = entry.document ?? entry.id;
  // The entry that records a merge names its plan in its detail.
  const origin = entry.op !== 'merge' && (mergedBy(entry.merge) ?? madeBy(entry.operation));
  return {
    lsn: new Styled('yellow', entry.lsn),
    txn: entry.transaction,
    time: entry.time,
    branch: entry.branch,
    actor: entry.actor,
    author: authorOf(entry),
    command: entry.command,
    op: new Styled(OP_STYLES[entry.op] ?? 'cyan', entry.op),
    collection: entry.collection,
    what: [subject !== undefined && bsonText(subject), entry.detail, origin].filter(Boolean).join(' '),
  };
}

export const historyViews: Views = {
  *log({ entries, reclaimed }) {
    yield* table(entries.map(entryRow));
    if (reclaimed !== null) yield paint('dim', `Entries up to LSN ${reclaimed} have been reclaimed.`);
  },
  commands: ({ commands }) => table(commands.map(commandRow)),
  // One document to a line and nothing else, as mongoimport and `write --put` read them.
  show: ({ documents }) => documents.map(bsonText),
  locate: ({ ref, uri }) => [say`That is ${ref}. Read it at ${uri}`],
  *write({ alias, put, deleted, head, operation }, { input }) {
    yield say`Put ${count(put, 'document')} and deleted ${deleted} on ${alias}. Its head is ${head}.`;
    const missed = (input.delete?.length ?? 0) - deleted;
    if (missed > 0)
      yield `${count(missed, 'id')} deleted nothing. --delete takes the _id itself, and 42 and '"42"' are two.`;
    if (put + deleted > 0) yield wayBack(operation);
  },
  'pin.create': ({ ref, lsn, uri }) => [say`Pinned LSN ${lsn} as ${ref}. Read it at ${uri}`],
  'pin.list': ({ pins }) => table(pins.map(({ ref, lsn, createdAt }) => ({ ref, lsn, created: moment(createdAt) }))),
  'pin.delete': ({ ref, lsn }) => [say`Deleted the pin ${ref}, which named LSN ${lsn}.`],
  'snapshot.create': ({ created, ref, documents, bytes, writtenBytes }) => [
    created
      ? say`Stored ${ref}: ${count(documents, 'document')} in ${formatBytes(bytes)}, of which ${formatBytes(writtenBytes)} are new.`
      : say`${ref} has a snapshot already.`,
  ],
  'snapshot.list': ({ snapshots }) =>
    table(
      snapshots.map(({ ref, documents, bytes, writtenBytes, createdAt }) => ({
        ref,
        documents,
        size: formatBytes(bytes),
        added: formatBytes(writtenBytes),
        created: moment(createdAt),
      })),
    ),
  verify: ({ ok, blocks, chunks, copies, problems }) => [
    `Checked ${count(blocks, 'block')}, ${count(chunks, 'chunk')} and ${count(copies.length, 'working copy', 'working copies')}.`,
    ...section('Working copies', table(copies)),
    ...section(
      'Problems',
      problems.map((problem) => paint('red', textOf(problem))),
    ),
    ...(ok ? ['', paint('green', 'Everything agrees with history.')] : []),
  ],
};
