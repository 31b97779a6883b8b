import { z } from 'zod';
import { mapInTurns } from '../../base/async/breathe.ts';
import { displayDocument, displayId } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { onlyReading, parseId } from '../../base/bson/parse.ts';
import { shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { parseTimeMs } from '../../base/refs/units.ts';
import { type Locator } from '../../features/branches/locate.ts';
import { showFields } from '../../features/merge/diff/overview.ts';
import { type Author, Authors } from '../../history/authors/authors.ts';
import { commandParts, listCommands } from '../../history/authors/commands.ts';
import { branchById } from '../../history/branches.ts';
import type { Journal } from '../../history/journal/journal.ts';
import type { Position } from '../../history/lineage.ts';
import { type DocumentStep, readDocumentLog } from '../../history/log/document-log.ts';
import { type Entry, identitiesNamed, type LogFilter, narrow, readLog } from '../../history/log/log.ts';
import { decodeCursor, encodeCursor, type Handlers, instant, pageOf } from './handler.ts';
import { locatePage } from './reading.ts';

const CANDIDATES_SHOWN = 10;

function describeAuthor({ user, app, command, merge, commands }: Author) {
  const operation = commands[0]?.origin.operation;
  const candidates = commands
    .filter(({ id }) => id > 0)
    .slice(0, CANDIDATES_SHOWN)
    .map(({ id, origin }) => ({ command: id, user: origin.user, app: origin.app }));
  return {
    user,
    app,
    command,
    ...(merge !== null && { merge }),
    ...(operation && { operation }),
    ...(command === null && candidates.length > 0 && { candidates }),
  };
}

function describeEntry(entry: Entry, author: Author, alias: string, withImage: boolean) {
  const { lsn, op, actor, txn, name } = entry;
  const common = {
    lsn,
    op,
    branch: alias,
    time: instant(entry.time),
    actor,
    ...describeAuthor(author),
    transaction: txn || null,
    collection: name && shownName(name),
  };
  if (!('image' in entry)) return { ...common, ...(entry.detail && { detail: entry.detail }) };
  return {
    ...common,
    id: displayId(entry.image),
    ...(withImage && !entry.deleted && !entry.patch && { document: displayDocument(entry.image) }),
  };
}

function describeStep({ before, after }: DocumentStep) {
  const either = after ?? before;
  return {
    ...(either && { id: displayId(either) }),
    ...(after && { document: displayDocument(after) }),
    ...(before !== null && after !== null && { fields: either ? showFields(before, after) : [] }),
  };
}

const resumeShape = z.object({
  lsn: z.int(),
  before: z.int(),
  id: z.int().default(0),
  sinceMs: z.int().optional(),
  untilMs: z.int().optional(),
});

/** Later pages keep the first one's position and times, such as that of `1h`. */
async function openPage(
  tilde: Locator,
  input: { ref: string } & Partial<Record<'since' | 'until' | 'cursor', string | undefined>>,
) {
  const resume = decodeCursor(input.cursor, resumeShape);
  const { position } = await locatePage(tilde, input.ref, resume?.lsn);
  const [sinceMs, untilMs] = [input.since, input.until].map((time) =>
    time === undefined ? undefined : parseTimeMs(time),
  );
  return { resume, position, times: { sinceMs: resume?.sinceMs ?? sinceMs, untilMs: resume?.untilMs ?? untilMs } };
}

function identitiesOf(journal: Journal, ref: string, position: Position, collection: string | undefined): number[] {
  const identities = identitiesNamed(journal, position, collection);
  if (collection === undefined || identities.length > 0) return identities;
  throw new TildeError(
    'NOT_FOUND',
    `${ref} has never had a collection ${quote(collection)}.`,
    'Check the name, or leave --collection out.',
  );
}

function aliasesIn(journal: Journal): (branch: number) => string {
  const aliases = new Map<number, string>();
  return (branch) => {
    if (!aliases.has(branch)) aliases.set(branch, branchById(journal, branch).alias);
    return aliases.get(branch)!;
  };
}

export const logHandlers: Handlers<'log' | 'commands'> = {
  async log(tilde, input) {
    const { journal, history } = tilde;
    const { ref, collection, id, user, app, command, actor, op, limit } = input;
    const { resume, position, times } = await openPage(tilde, input);
    const collections =
      collection === undefined && id === undefined ? undefined : identitiesOf(journal, ref, position, collection);
    if (command !== undefined && !resume) commandParts(history, position, command);
    async function read(filter: LogFilter, key: string | undefined, most: number) {
      if (key === undefined || collection === undefined)
        return { ...(await readLog(history, position, { ...filter, collections, key }, most)), steps: [] };
      const page = await readDocumentLog({ history, position, filter, key }, collection, most);
      return { ...page, entries: page.steps.map(({ entry }) => entry) };
    }
    let key: string | undefined;
    if (id !== undefined) {
      const readings = parseId(id);
      const keys = readings.map((reading) => documentKey(reading));
      const seen = async (key: string) => ((await read({}, key, 1)).entries.length > 0 ? key : undefined);
      const meant = readings.length > 1 ? onlyReading(readings, await Promise.all(keys.map(seen))) : undefined;
      key = meant ?? keys[0];
    }
    const filter = { ...times, user, app, command, actor, op, before: resume?.before };
    const { entries, steps, more, reclaimed } = await read(filter, key, limit);
    const [aliasOf, authors] = [aliasesIn(journal), new Authors(history)];
    return {
      entries: await mapInTurns(entries, (entry, at) => ({
        ...describeEntry(
          entry,
          authors.of(entry.branch, entry.lsn),
          aliasOf(entry.branch),
          key !== undefined && !steps[at],
        ),
        ...(steps[at] && describeStep(steps[at])),
      })),
      next: more ? encodeCursor({ lsn: position.lsn, before: entries.at(-1)?.lsn, ...times }) : null,
      // Entries older than an adoption's own only served its scan, so they are not reported as reclaimed history.
      reclaimed: entries.at(-1)?.op === 'adopt' ? null : reclaimed,
    };
  },

  async commands(tilde, input) {
    const { journal, history } = tilde;
    const { ref, user, app, collection, minEntries, limit } = input;
    const { resume, position, times } = await openPage(tilde, input);
    if (collection !== undefined) identitiesOf(journal, ref, position, collection);
    const filter = { user, app, collection, minEntries, before: resume && { last: resume.before, id: resume.id } };
    const found = await listCommands(history, position, filter, (leg) => narrow(history, leg, times), limit + 1);
    const { rows, next } = pageOf(found, limit, ({ last, id }) => ({ lsn: position.lsn, before: last, id, ...times }));
    const aliasOf = aliasesIn(journal);
    const commands = rows.map(({ id, origin, time, branch, entries, unsure, from, to }) => ({
      ...{ id, name: origin.name, user: origin.user, app: origin.app, time: instant(time), branch: aliasOf(branch) },
      collection: (origin.collections.length === 1 && origin.collections[0]) || null,
      ...{
        collections: origin.collections,
        shape: origin.shape,
        entries,
        unsure,
        from,
        to,
        merge: origin.merge ?? null,
      },
    }));
    return { commands, next };
  },
};
