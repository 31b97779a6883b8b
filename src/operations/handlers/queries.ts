import { z } from 'zod';
import { mapInTurns } from '../../base/async/breathe.ts';
import { displayDocument } from '../../base/bson/display.ts';
import { arrayOf, documentOf, field, serializeFields, Type } from '../../base/bson/raw.ts';
import { byShownName, type Collection, isTimeSeries, isView, shownName } from '../../base/catalog/collection.ts';
import { TildeError, toTildeError } from '../../base/errors.ts';
import { branchOf } from '../../features/branches/locate.ts';
import { checkCommand } from '../../features/queries/commands.ts';
import { withDeadline } from '../../features/queries/deadline.ts';
import { readDocument, readStages } from '../../features/queries/input.ts';
import { checkWritten } from '../../features/queries/reply.ts';
import { runQuery } from '../../features/queries/run.ts';
import { Schema, sampleOf } from '../../features/queries/schema.ts';
import { checkViews } from '../../features/queries/views.ts';
import type { Tilde } from '../../features/tilde.ts';
import { State } from '../../history/documents/state.ts';
import type { InputOf } from '../table/index.ts';
import { decodeCursor, encodeCursor, type Handlers, pageOf, type Run } from './handler.ts';
import { collectionIn, locatePage } from './reading.ts';

/** How many documents of a cursor `exec` returns. */
const EXEC_DOCUMENTS = 1000;
const READ_HINT = 'Narrow it, or give a longer timeout. If it was waiting for a checkout, that goes on, so try again.';
const WRITE_HINT = 'It may have been done in whole or in part. `diff` and `commands` show what it wrote.';

const shown = (documents: Buffer[]) => mapInTurns(documents, (document) => displayDocument(document));

function collectionOrViewIn(state: State, ref: string, name: string): Collection {
  const view = state.catalog.get(name);
  return view && isView(view) ? view : collectionIn(state, ref, name);
}

/** The position is held only for the check. GC and erasure would otherwise wait for as long as MongoDB runs the query. */
function locateChecked(tilde: Tilde, ref: string, lsn: number | undefined, check: (state: State) => void) {
  return tilde.history.roots.during(async () => {
    const located = await locatePage(tilde, ref, lsn);
    using state = new State(tilde.history, located.position);
    check(state);
    return located;
  });
}

/** The usual advice after a cancel is to run it again, which could make a write twice. */
function cancelledWrite(cause: unknown): never {
  if (toTildeError(cause).code !== 'CANCELLED') throw cause;
  throw new TildeError('CANCELLED', 'The command was cancelled, by its caller or by a server that stops.', WRITE_HINT);
}

async function describe(state: State, collection: Collection, signal: AbortSignal) {
  const hasNoSample = isView(collection) || state.gapOver(collection);
  return {
    name: shownName(collection.name),
    type: isView(collection)
      ? ('view' as const)
      : isTimeSeries(collection)
        ? ('timeseries' as const)
        : ('collection' as const),
    options: displayDocument(collection.options),
    indexes: collection.indexes.map((index) => displayDocument(index, 'plain')),
    ...(hasNoSample ? { documents: null, ...new Schema().summary() } : await sampleOf(state, collection, signal)),
  };
}

/** No cursor stays open. A later page runs the query again, at the same position if that is a past one, and skips. */
function readPage(
  tilde: Tilde,
  { ref, collection, timeout, limit, cursor }: InputOf<'find' | 'aggregate'>,
  { caller, signal }: Run,
  fieldsFrom: (skip: number) => Buffer[],
) {
  const [lsn, skip = 0] = decodeCursor(cursor, z.tuple([z.int().nullable(), z.int().min(0)])) ?? [];
  const checked = checkCommand(documentOf(fieldsFrom(skip)));
  return withDeadline(timeout, signal, READ_HINT, async (deadline) => {
    const located = await locateChecked(tilde, ref, lsn ?? undefined, (state) => {
      // MongoDB would answer a misspelt name with no documents.
      collectionOrViewIn(state, ref, collection);
      checkViews(state.catalog, checked.collections);
    });
    const { page } = await runQuery(tilde, { ...checked, located, writes: false, caller, limit }, deadline);
    const { items, more } = page!;
    const resume = [located.at.kind === 'time' ? located.position.lsn : (lsn ?? null), skip + items.length];
    return { documents: await shown(items), next: more ? encodeCursor(resume) : null };
  });
}

export const queryHandlers: Handlers<'collections' | 'find' | 'aggregate' | 'exec'> = {
  collections: (tilde, { ref, collection: only, timeout, limit, cursor }, run) =>
    withDeadline(timeout, run.signal, 'Name one collection, or give a longer timeout.', async ({ signal }) => {
      const [lsn, after = ''] = decodeCursor(cursor, z.tuple([z.int(), z.string()])) ?? [];
      const { position } = await locatePage(tilde, ref, lsn);
      using state = new State(tilde.history, position);
      state.checkKnown(null);
      const all = only === undefined ? [...state.catalog.values()] : [collectionOrViewIn(state, ref, only)];
      const listed = all.filter(({ name }) => name !== 'system.js' && shownName(name) > after).sort(byShownName);
      const { rows, next } = pageOf(listed, limit, ({ name }) => [position.lsn, shownName(name)]);
      const collections = [];
      for (const collection of rows) collections.push(await describe(state, collection, signal));
      return { lsn: position.lsn, collections, next };
    }),

  find(tilde, input, run) {
    const parts = (['filter', 'projection', 'sort'] as const).flatMap((name) => {
      const document = readDocument(input[name], name);
      return document ? field(Type.document, name, document) : [];
    });
    return readPage(tilde, input, run, (skip) => [
      serializeFields({ find: input.collection, skip, limit: input.limit + 1 }),
      ...parts,
    ]);
  },

  aggregate(tilde, input, run) {
    const stages = readStages(input.pipeline);
    return readPage(tilde, input, run, (skip) => {
      const paging = [{ $skip: skip }, { $limit: input.limit + 1 }].map((each) => documentOf([serializeFields(each)]));
      const pipeline = field(Type.array, 'pipeline', arrayOf([...stages, ...paging]));
      return [serializeFields({ aggregate: input.collection }), pipeline];
    });
  },

  exec(tilde, { alias: given, command, timeout }, { caller, signal, operation }) {
    const { alias } = branchOf(tilde, given);
    const checked = checkCommand(readDocument(command, 'command') ?? documentOf([]), alias);
    return withDeadline(timeout, signal, WRITE_HINT, async (deadline) => {
      const located = await locateChecked(tilde, alias, undefined, ({ catalog }) => {
        if (checked.name !== 'drop') checkViews(catalog, checked.collections);
      });
      const reply = await runQuery(
        tilde,
        { ...checked, located, writes: true, caller, limit: EXEC_DOCUMENTS },
        deadline,
      );
      checkWritten(reply);
      const page = reply.page && { documents: await shown(reply.page.items), more: reply.page.more };
      return { alias, reply: displayDocument(reply.fields), ...page, operation };
    }).catch(cancelledWrite);
  },
};
