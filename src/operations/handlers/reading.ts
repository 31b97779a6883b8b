import { z } from 'zod';
import { firstItems } from '../../base/async/batches.ts';
import { mapInTurns } from '../../base/async/breathe.ts';
import { displayDocument, displayId } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { onlyReading, parseId } from '../../base/bson/parse.ts';
import { type Collection, findCollection, isView, shownName } from '../../base/catalog/collection.ts';
import { TildeError } from '../../base/errors.ts';
import { quote } from '../../base/quote.ts';
import { parseReference } from '../../base/refs/reference.ts';
import { parseTimeMs } from '../../base/refs/units.ts';
import { branchOf, type Locator, locate } from '../../features/branches/locate.ts';
import { verify } from '../../features/monitoring/verify.ts';
import { branchById } from '../../history/branches.ts';
import { type Entry, identitiesNamed, type LogFilter, readLog } from '../../history/log.ts';
import { lookUp } from '../../history/lookup.ts';
import { documents } from '../../history/materialize.ts';
import { State } from '../../history/state.ts';
import { decodeCursor, encodeCursor, type Handlers, instant } from './handler.ts';

const NAMES_SHOWN = 10;

/** Later pages read the position that the first did, wherever the head is by then. */
const locatePage = (tilde: Locator, ref: string, lsn: number | undefined) =>
  locate(tilde, lsn === undefined ? ref : { ...parseReference(ref), at: { kind: 'lsn', lsn } });

function collectionIn(state: State, ref: string, name: string): Collection {
  const collection = findCollection(state.catalog, name);
  state.checkKnown(collection ?? null);
  if (collection && !isView(collection)) return collection;
  if (collection)
    throw new TildeError(
      'UNSUPPORTED',
      `${name} is a view, and history holds only its definition.`,
      `Query ${ref} with a driver.`,
    );
  const names = [...state.catalog.keys()].slice(0, NAMES_SHOWN).map((each) => quote(shownName(each)));
  throw new TildeError(
    'NOT_FOUND',
    `${ref} has no collection ${quote(name)}.`,
    names.length > 0 ? `It has ${names.join(', ')}.` : 'It has none.',
  );
}

function describeEntry(entry: Entry, alias: string, withImage: boolean) {
  const { lsn, op, actor, txn, name } = entry;
  const common = {
    lsn,
    op,
    branch: alias,
    time: instant(entry.time),
    actor,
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

export const readingHandlers: Handlers<'log' | 'show' | 'verify'> = {
  async log(tilde, { ref, collection, id, since, until, limit, cursor }) {
    const { journal, history } = tilde;
    const resume = decodeCursor(
      cursor,
      z.object({ lsn: z.int(), before: z.int(), sinceMs: z.int().optional(), untilMs: z.int().optional() }),
    );
    const { position } = await locatePage(tilde, ref, resume?.lsn);
    const [sinceMs, untilMs] = [since, until].map((time) => (time === undefined ? undefined : parseTimeMs(time)));
    const times = { sinceMs: resume?.sinceMs ?? sinceMs, untilMs: resume?.untilMs ?? untilMs };
    const collections =
      collection === undefined && id === undefined ? undefined : identitiesNamed(journal, position, collection);
    if (collection !== undefined && collections?.length === 0) {
      throw new TildeError(
        'NOT_FOUND',
        `${ref} has never had a collection ${quote(collection)}.`,
        'Check the name, or leave --collection out.',
      );
    }
    const filter: LogFilter = { ...times, collections };
    if (id !== undefined) {
      const readings = parseId(id);
      const keys = readings.map((reading) => documentKey(reading));
      const seen = async (key: string) =>
        (await readLog(history, position, { collections, key }, 1)).entries.length > 0 ? key : undefined;
      const meant = readings.length > 1 ? onlyReading(readings, await Promise.all(keys.map(seen))) : undefined;
      filter.key = meant ?? keys[0];
    }
    const { entries, more, reclaimed } = await readLog(history, position, { ...filter, before: resume?.before }, limit);
    const aliases = new Map<number, string>();
    for (const { branch } of entries) if (!aliases.has(branch)) aliases.set(branch, branchById(journal, branch).alias);
    return {
      entries: await mapInTurns(entries, (entry) =>
        describeEntry(entry, aliases.get(entry.branch) ?? '', id !== undefined),
      ),
      next: more ? encodeCursor({ lsn: position.lsn, before: entries.at(-1)?.lsn, ...times }) : null,
      // Entries older than an adoption's own only served its scan, so they are not reported as reclaimed history.
      reclaimed: entries.at(-1)?.op === 'adopt' ? null : reclaimed,
    };
  },

  async show(tilde, { ref, collection: name, id, limit, cursor }) {
    const resume = decodeCursor(cursor, z.tuple([z.int(), z.string()]));
    const { position } = await locatePage(tilde, ref, resume?.[0]);
    const { lsn } = position;
    using state = new State(tilde.history, position);
    const collection = collectionIn(state, ref, name);
    if (id !== undefined) {
      const readings = parseId(id);
      const found = onlyReading(
        readings,
        await lookUp(
          state,
          collection,
          readings.map((reading) => documentKey(reading)),
        ),
      );
      return { lsn, documents: found ? [displayDocument(found)] : [], next: null };
    }
    const { items, more } = await firstItems(
      documents(state, collection, resume?.[1]),
      limit,
      ({ image }) => image.length,
    );
    return {
      lsn,
      documents: await mapInTurns(items, ({ image }) => displayDocument(image)),
      next: more ? encodeCursor([lsn, items.at(-1)?.key]) : null,
    };
  },

  verify: (tilde, { alias }, run) => verify(tilde, alias === undefined ? undefined : branchOf(tilde, alias), run),
};
