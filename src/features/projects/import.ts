// Copies a database from another deployment into a snapshot. A scan takes time, so the source's change stream says
// which
// documents were written meanwhile, and those are read again as they were at one moment.
import { MongoError } from 'mongodb';
import { ConnectionString } from 'mongodb-connection-string-url';
import { BatchReader, joinByKey, rebatch } from '../../base/async/batches.ts';
import type { Task } from '../../base/async/task.ts';
import { describeId } from '../../base/bson/display.ts';
import { documentKey } from '../../base/bson/key.ts';
import { idDocument } from '../../base/bson/raw.ts';
import {
  type Definition,
  isCapped,
  isTemporary,
  isVersioned,
  isView,
  shownName,
} from '../../base/catalog/collection.ts';
import { isTooLong, whyTooLong } from '../../base/catalog/names.ts';
import { TildeError } from '../../base/errors.ts';
import { scanRevisions } from '../../copies/compare.ts';
import type { Branch } from '../../history/branches.ts';
import { takeWhile } from '../../history/materialize.ts';
import { writeSnapshot } from '../../history/snapshots.ts';
import { type Revision, Sorter } from '../../history/sorter.ts';
import { readCatalog } from '../../upstream/catalog.ts';
import { clusterTimeNow, isDocumentEvent, parseEvent, streamStage, timeOfToken } from '../../upstream/change-stream.ts';
import { Upstream } from '../../upstream/connection.ts';
import { type RawBatch, RawCursor } from '../../upstream/cursor.ts';
import { findByIds } from '../../upstream/documents.ts';
import { Code, CUT_SCAN_CODES, ignoring, isCode, isTransient } from '../../upstream/errors.ts';
import { checkTested } from '../../upstream/versions.ts';
import type { Tilde } from '../tilde.ts';
import { logOrigin } from './lifecycle.ts';

/** How often a scan is tried. It must start again if a collection is created, changed or dropped on the source. */
const TRIES = 3;
const READ_BATCH = { items: 500, bytes: 16 * 2 ** 20 };
const INDEX_DIGITS = 8;
/**
 * Orders a capped collection's documents that were inserted during the scan: after the scanned ones, and before any
 * entry's.
 */
const FIRST_LATE_ORDER = -(2 ** 51);

interface Source extends Task {
  upstream: Upstream;
  database: string;
  /** One sort holds all collections, so each key starts with its collection's index here. */
  definitions: Definition[];
  /** The size of the largest document that the scan has met. */
  largest: number;
}

const prefixOf = (index: number): string => String(index).padStart(INDEX_DIGITS, '0');

function openStream(cursor: RawCursor, after: bigint) {
  const pipeline = [streamStage(after + 1n), { $unset: ['fullDocument', 'updateDescription'] }];
  return cursor.open({ aggregate: 1, pipeline, cursor: {} });
}

/** Why the source cannot say what is written during the scan, if it cannot. */
async function whyNoStream(upstream: Upstream, database: string): Promise<string | undefined> {
  if (upstream.kind === 'standalone') return 'it is a standalone server';
  try {
    await using cursor = new RawCursor(upstream, database);
    await openStream(cursor, (await clusterTimeNow(upstream)) - 1n);
    return undefined;
  } catch (error) {
    if (!isCode(error) || isTransient(error)) throw error;
    return error.message;
  }
}

/** Adds the ids that were written between two times. Returns false if the catalog changed too. */
async function collectWritten(
  { upstream, database, definitions, signal }: Source,
  written: Sorter,
  from: bigint,
  to: bigint,
) {
  const indexes = new Map(definitions.map(({ name }, index) => [name, index]));
  await using cursor = new RawCursor(upstream, database, { signal });
  let order = FIRST_LATE_ORDER;
  // The first batch's token is ignored, since it can lie past events that have not been delivered yet.
  const first = { ...(await openStream(cursor, from)), token: undefined };
  for (let batch: RawBatch = first; ; batch = await cursor.more({ maxTimeMS: 100 })) {
    const events = batch.documents.map(parseEvent);
    const revisions: Revision[] = [];
    for (const event of events.filter(({ clusterTime, name }) => clusterTime <= to && isVersioned(name))) {
      const index = indexes.get(event.name);
      if (event.type === 'startIndexBuild') continue;
      if (!isDocumentEvent(event) || index === undefined || !event.id) return false;
      const place = event.type === 'insert' ? order++ : 0;
      revisions.push({
        key: prefixOf(index) + documentKey(event.id),
        image: idDocument(event.id),
        deleted: false,
        order: place,
      });
    }
    await written.add(revisions);
    const reached = events.at(-1)?.clusterTime ?? (batch.token ? timeOfToken(batch.token) + 1n : 0n);
    if (reached > to) return true;
  }
}

/** The written documents as they were at a time. */
async function* readAgain(
  source: Source,
  written: Sorter,
  at: bigint,
  warn: (warning: string) => void,
): AsyncGenerator<Revision[]> {
  const { upstream, database, definitions, signal } = source;
  for await (const batch of rebatch(written.sorted(), READ_BATCH, () => source.largest)) {
    for (const [index, ids] of Map.groupBy(batch, ({ key }) => Number(key.slice(0, INDEX_DIGITS)))) {
      const definition = definitions[index] as Definition;
      const read = (options: { at?: bigint }) =>
        findByIds(
          { upstream, database, name: definition.name },
          ids.map(({ image }) => image),
          { signal, ...options },
        );
      const then = await read({ at }).catch(isCapped(definition) ? ignoring(Code.snapshotUnavailable) : undefined);
      if (!then)
        warn(
          `The source cannot read the capped collection ${definition.name} in the past, so that may be slightly newer than the rest.`,
        );
      const found = then ?? (await read({}));
      yield ids.map((id) => {
        const image = found.get(id.key.slice(INDEX_DIGITS));
        return image ? { ...id, image } : { ...id, deleted: true };
      });
    }
  }
}

async function copy(
  parts: Pick<Tilde, 'history' | 'hook'>,
  main: Branch,
  given: Omit<Source, 'definitions' | 'largest'>,
  follows: boolean,
  warn: (warning: string) => void,
) {
  const { history } = parts;
  const { upstream, database, progress } = given;
  const start = follows ? await clusterTimeNow(upstream) : undefined;
  const definitions = [...(await readCatalog(upstream, database)).values()].filter((each) => !isTemporary(each));
  if (definitions.length === 0)
    throw new TildeError(
      'NOT_FOUND',
      `The source has no collection in ${database}.`,
      "Check the database's name in the URI.",
    );
  const long = definitions.find(({ name }) => isTooLong(name));
  if (long) throw new TildeError('LIMIT_EXCEEDED', whyTooLong(long.name), 'Rename it in the source, and import again.');
  const source = { ...given, definitions, largest: 0 };

  // Here `deleted` marks an `_id` that the scan met twice.
  await using scanned = new Sorter(history, (earlier, later) => (earlier ? { ...later, deleted: true } : later));
  for (const [index, { name }] of definitions.entries().filter(([, each]) => !isView(each))) {
    const total = await upstream.client.db(database).collection(name).estimatedDocumentCount();
    let done = 0;
    for await (const batch of scanRevisions({ upstream, database, name }, given, start)) {
      for (const { image } of batch) source.largest = Math.max(source.largest, image.length);
      await scanned.add(batch.map((revision) => ({ ...revision, key: prefixOf(index) + revision.key })));
      done += batch.length;
      progress({ step: `Reading ${shownName(name)}`, done, total });
    }
    await parts.hook?.('scanned');
  }
  await using written = new Sorter(history);
  await using newer = new Sorter(history);
  const end = start && (await clusterTimeNow(upstream));
  if (start && end && end > start) {
    if (!(await collectWritten(source, written, start, end))) return false;
    for await (const batch of readAgain(source, written, end, warn)) await newer.add(batch);
  }

  await using all = new BatchReader(
    joinByKey(scanned.sorted(), newer.sorted(), (key, old, late) => {
      if (late) return late.deleted ? undefined : { ...late, order: late.order || (old?.order ?? 0) };
      if (!old?.deleted) return old;
      const name = definitions[Number(key.slice(0, INDEX_DIGITS))]?.name;
      throw new TildeError(
        'UNSUPPORTED',
        `The source has more than one document with the _id ${describeId(old.image)} in ${name}.`,
        'Give each an _id of its own, and import again.',
      );
    }),
  );
  const { collections, start: lsn } = logOrigin(
    history,
    main,
    definitions,
    'import',
    upstream.shown.replace(/\?.*/, ''),
  );
  const contents = collections.map((collection, index) => ({
    collection,
    async *source() {
      for await (const batch of takeWhile(all, (key) => key < prefixOf(index + 1))) {
        yield batch.map((revision) => ({ ...revision, key: revision.key.slice(INDEX_DIGITS) }));
      }
    },
  }));
  await writeSnapshot(history, { branch: main.id, lsn }, contents, given);
  return true;
}

function databaseOf(uri: string): string {
  const database = decodeURIComponent(new ConnectionString(uri).pathname.slice(1));
  if (database) return database;
  throw new TildeError(
    'INVALID_ARGUMENT',
    'The URI names no database.',
    'Add it, as in mongodb://host/shop, with ?authSource=admin if the user lives there.',
  );
}

/** Returns warnings. */
export async function importDatabase(
  parts: Pick<Tilde, 'history' | 'hook' | 'settings'>,
  main: Branch,
  uri: string,
  { signal, progress }: Task,
): Promise<string[]> {
  await using upstream = new Upstream(uri);
  const database = databaseOf(uri);
  const warnings = new Set<string>();
  try {
    await upstream.describe();
    checkTested(upstream, parts.settings.allowUntestedMongodb);
    const why = await whyNoStream(upstream, database);
    if (why)
      warnings.add(
        `The source has no change stream (${why}), so the copy is consistent only if nothing wrote to it meanwhile.`,
      );
    for (let attempt = 0; attempt < TRIES; attempt++) {
      const copying = copy(parts, main, { upstream, database, signal, progress }, !why, (warning) =>
        warnings.add(warning),
      );
      if (await copying.catch(ignoring(...CUT_SCAN_CODES))) return [...warnings];
    }
  } catch (cause) {
    if (!(cause instanceof MongoError)) throw cause;
    throw new TildeError(
      'UPSTREAM_ERROR',
      `${upstream.shown} could not be read: ${cause.message}`,
      'Check the URI, and that its user may read the database.',
      { cause },
    );
  }
  throw new TildeError(
    'CONFLICT',
    `The collections of the source changed during each of ${TRIES} scans.`,
    'Import when no migration is running.',
  );
}
