// An operation's outputs: lists of BSON records that are written as a stream and read only when asked for.
import { pMapIterable } from 'p-map';
import type { Batches } from '../../base/async/batches.ts';
import { breathe } from '../../base/async/breathe.ts';
import { displayValue } from '../../base/bson/display.ts';
import { valueText } from '../../base/bson/escapes.ts';
import { elements, nameOf, Type } from '../../base/bson/raw.ts';
import { TildeError } from '../../base/errors.ts';
import { printable } from '../../base/quote.ts';
import { CHANGING_OPERATIONS } from '../changes.ts';
import { chunksAfter, readChunk } from '../documents/chunks.ts';
import { addToManifest, newManifest, ROWS_PER_COMMIT, type Stored, storeChunk } from '../documents/manifests.ts';
import { ordinalKey } from '../documents/sorter.ts';
import type { History } from '../history.ts';
import type { Journal } from '../journal/journal.ts';

/** GC leaves an open plan's outputs alone for this long after their last use. Other leases end with their operation. */
export const LEASE_MS = 7 * 86_400_000;
export const MAX_OUTPUT_BYTES = 64 * 2 ** 30;
const INLINE_BYTES = 16 * 1024;
const CHUNK_BYTES = 512 * 1024;
const PARALLEL_CHUNKS = 3;
const PREVIEW_RECORDS = 5;
const RECORD_CHARS = 400;
/** No document starts with this, so an output's chunk is never taken for a snapshot's. */
const CHUNK_TAG = Buffer.alloc(4);

export interface Output {
  id: number;
  operation: number;
  name: string;
  project: number;
  manifest: number | null;
  records: number;
  bytes: number;
  stored: number;
  truncated: 0 | 1;
  agedOut: 0 | 1;
  leaseUntil: number;
  preview: string;
}

export type OutputName = Pick<Output, 'operation' | 'name' | 'project'>;

const COLUMNS =
  'id, operation, name, project, manifest, records, bytes, stored, truncated, agedOut, leaseUntil, preview';

export const outputsOf = (journal: Journal, operation: number): Output[] =>
  journal.all<Output>(`SELECT ${COLUMNS} FROM outputs WHERE operation = ? ORDER BY id`, operation);

export const findOutput = (journal: Journal, operation: number, name: string): Output | undefined =>
  outputsOf(journal, operation).find((each) => each.name === name);

/** Refuses one that has aged out. */
export function outputNamed(journal: Journal, operation: number, name: string): Output {
  const output = findOutput(journal, operation, name);
  if (output && !output.agedOut) return output;
  throw output
    ? new TildeError('AGED_OUT', `The outputs of operation ${operation} have aged out.`, '`tilde op pin` keeps them.')
    : new TildeError('NOT_FOUND', `Operation ${operation} has no output ${name}.`, `See: tilde op show ${operation}`);
}

export function renewLease({ journal, now }: History, operation: number): void {
  journal.run('UPDATE outputs SET usedAt = ?, leaseUntil = ? WHERE operation = ?', now(), now() + LEASE_MS, operation);
}

/** Outputs age out by when they were last used. */
export function noteUse({ journal, now }: History, operation: number): void {
  journal.run('UPDATE outputs SET usedAt = ? WHERE operation = ? AND agedOut = 0', now(), operation);
}

/** A plan's choices go with its outputs. The next sweep deletes their chunks. */
export function ageOut(journal: Journal, operation: number): void {
  journal.run("UPDATE outputs SET agedOut = 1, data = NULL, preview = '[]' WHERE operation = ?", operation);
  journal.run('DELETE FROM resolutions WHERE plan = ?', operation);
}

export function ageOutAllOf(journal: Journal, project: number): void {
  journal.run("UPDATE outputs SET agedOut = 1, data = NULL, preview = '[]' WHERE project = ?", project);
}

export function endLease(journal: Journal, operation: number): void {
  const sql =
    "UPDATE outputs SET leaseUntil = 0 WHERE operation = @operation AND NOT EXISTS (SELECT 1 FROM plans WHERE id = @operation AND state = 'open')";
  journal.run(sql, { operation });
}

/** A record on one line. */
export function describeRecord(record: Buffer): string {
  if (record.length > 2 ** 20) return `(${record.length} bytes)`;
  // A record's own numbers are all doubles. Only in the documents that it holds do their types matter.
  const fields = elements(record).map((item) => [
    nameOf(record, item),
    displayValue(record, item, item.type === Type.double ? 'plain' : 'exact'),
  ]);
  return printable(valueText(Object.fromEntries(fields)), RECORD_CHARS);
}

/** Stores a stream of records, in place of any output of that name. What comes past `maxBytes` is left out. */
export async function writeOutput(
  history: History,
  name: OutputName,
  source: Batches<Buffer>,
  maxBytes = MAX_OUTPUT_BYTES,
) {
  const { journal } = history;
  const row = { ...name, records: 0, bytes: 0, stored: 0, truncated: 0, manifest: null as number | null };
  const preview: string[] = [];
  let held: Buffer[] = [];
  let heldBytes = 0;
  async function* full() {
    for await (const records of source) {
      for (const record of records) {
        row.truncated ||= Number(row.bytes + record.length > maxBytes);
        if (row.truncated) break;
        if (preview.length < PREVIEW_RECORDS) {
          preview.push(describeRecord(record));
          await breathe();
        }
        held.push(record);
        row.records++;
        row.bytes += record.length;
        heldBytes += record.length;
        if (heldBytes >= CHUNK_BYTES) yield take();
      }
      if (row.truncated) break;
    }
    if (row.bytes > INLINE_BYTES && held.length > 0) yield take();
  }
  function take() {
    const content = { firstKey: '', lastKey: ordinalKey(row.records), documents: held.length };
    const bytes = Buffer.concat([CHUNK_TAG, ...held]);
    [held, heldBytes] = [[], 0];
    return { bytes, content };
  }

  // A small output never needs the store, and so never waits for a sweep.
  let turn: ReturnType<History['turns']['add']> | undefined;
  const store = async ({ bytes, content }: ReturnType<typeof take>) => {
    turn ??= history.turns.add();
    await turn;
    return await storeChunk(history, bytes, content);
  };
  try {
    const chunks: Stored[] = [];
    const list = () => {
      row.manifest ??= newManifest(journal);
      addToManifest(journal, row.manifest, chunks.splice(0));
    };
    for await (const chunk of pMapIterable(full(), store, { concurrency: PARALLEL_CHUNKS })) {
      row.stored += chunk.stored;
      if (chunks.push(chunk) >= ROWS_PER_COMMIT) list();
    }
    const data = row.bytes > INLINE_BYTES ? null : Buffer.concat([CHUNK_TAG, ...held]);
    // The plan, the change or the outcome that refers to it comes later.
    journal.withoutSync(() => {
      if (chunks.length > 0) list();
      journal.run(
        `INSERT OR REPLACE INTO outputs
         (operation, name, project, manifest, records, bytes, stored, truncated, leaseUntil, usedAt, preview, data) VALUES
         (@operation, @name, @project, @manifest, @records, @bytes, @stored, @truncated, @leaseUntil, @now, @preview, @data)`,
        {
          ...row,
          stored: data?.length ?? row.stored,
          data,
          preview: JSON.stringify(preview),
          now: history.now(),
          leaseUntil: history.now() + LEASE_MS,
        },
      );
    });
    (await turn)?.finished();
  } finally {
    (await turn)?.[Symbol.dispose]();
  }
  return outputNamed(journal, name.operation, name.name);
}

/** Gives an output a second name in its project. The two share their chunks, and age out apart. */
export function copyOutput({ journal, now }: History, from: OutputName, to: OutputName): void {
  const { id } = outputNamed(journal, from.operation, from.name);
  journal.withoutSync(() =>
    journal.run(
      `INSERT OR REPLACE INTO outputs
       (operation, name, project, manifest, records, bytes, stored, truncated, leaseUntil, usedAt, preview, data)
       SELECT ?, ?, project, manifest, records, bytes, stored, truncated, ?, ?, preview, data FROM outputs WHERE id = ?`,
      ...[to.operation, to.name, now() + LEASE_MS, now(), id],
    ),
  );
}

function split(bytes: Buffer): Buffer[] {
  const records: Buffer[] = [];
  for (let at = CHUNK_TAG.length; at < bytes.length; ) {
    const end = at + bytes.readInt32LE(at);
    records.push(bytes.subarray(at, end));
    at = end;
  }
  return records;
}

/** An output's records, after the first `skip`. */
export async function* readOutput(
  history: History,
  { operation, name }: OutputName,
  skip = 0,
): AsyncGenerator<Buffer[]> {
  const { journal } = history;
  const { id, manifest, project } = outputNamed(journal, operation, name);
  using _reader = history.readers.enter(project);
  if (manifest === null) {
    yield split(journal.one<{ data: Buffer }>('SELECT data FROM outputs WHERE id = ?', id).data).slice(skip);
    return;
  }
  for (const chunk of chunksAfter(journal, manifest, ordinalKey(skip))) {
    yield split(await readChunk(history, chunk)).slice(Math.max(skip - (Number(chunk.lastKey) - chunk.documents), 0));
  }
}

export const readWhole = async (history: History, name: OutputName): Promise<Buffer[]> =>
  (await Array.fromAsync(readOutput(history, name))).flat();

/**
 * An open plan that has lost a branch, or that a later preview of the same two has replaced. But a source that was made
 * to expire is expected to go before its plan has been reviewed.
 */
const ABANDONED_PLANS = `SELECT id FROM plans p WHERE project = @project AND state = 'open' AND (
  NOT EXISTS (SELECT 1 FROM branches WHERE id = p.target AND deleted = 0)
  OR NOT EXISTS (SELECT 1 FROM branches WHERE id = p.source AND (deleted = 0 OR expiresAt IS NOT NULL))
  OR id NOT IN (SELECT max(id) FROM plans WHERE project = @project GROUP BY sourceAlias, target))`;

/** The plans that are being settled or applied, and the operations that are being undone. */
const IN_USE = `SELECT ifnull(input ->> 'plan', input ->> 'id') AS id FROM operations INDEXED BY operations_running
  WHERE outcome = 'running' AND name IN ('merge.resolve', 'merge.apply', 'op.undo')`;

/**
 * Ages out a project's outputs that are not pinned, leased or in use: all that were last used before a time, and then
 * more until so many bytes are freed. Those that no inverse refers to go first, and then the least recently used. An
 * abandoned plan's lease does not count.
 */
export function ageOutputs(
  { journal, now }: History,
  project: number,
  usedBeforeMs: number,
  bytesToFree: number,
): number {
  const candidates = journal.all<{ operation: number; stored: number; usedAt: number }>(
    `SELECT t.operation, total(t.stored) AS stored, max(t.usedAt) AS usedAt FROM outputs t JOIN operations o ON o.id = t.operation
     WHERE t.project = @project AND t.agedOut = 0 AND o.pinned = 0 AND o.outcome <> 'running' AND o.id NOT IN (${IN_USE})
       AND o.id NOT IN (${CHANGING_OPERATIONS})
     GROUP BY t.operation HAVING max(t.leaseUntil) <= @now OR t.operation IN (${ABANDONED_PLANS})
     ORDER BY o.inverse <> '[]' AND o.undoneBy IS NULL, usedAt`,
    { project, now: now() },
  );
  const expired = candidates.filter(({ usedAt }) => usedAt <= usedBeforeMs);
  let freed = 0;
  journal.transaction(() => {
    for (const { operation, stored, usedAt } of new Set([...expired, ...candidates])) {
      if (usedAt > usedBeforeMs && freed >= bytesToFree) break;
      ageOut(journal, operation);
      freed += stored;
    }
  });
  return freed;
}

export const outputBytes = (journal: Journal, project: number): number =>
  journal.column<number>('SELECT total(stored) FROM outputs WHERE project = ? AND agedOut = 0', project)[0] ?? 0;

export const keptOutputs = (journal: Journal, project: number): Output[] =>
  journal.all<Output>(`SELECT ${COLUMNS} FROM outputs WHERE project = ? AND agedOut = 0`, project);

/** Gives an output the records of another of its operation's. It keeps its lease, and stays marked if it was cut. */
export function replaceRecords(journal: Journal, { id, operation }: Output, from: string): void {
  journal.run(
    `UPDATE outputs SET (manifest, records, bytes, stored, preview, data) = (o.manifest, o.records, o.bytes, o.stored, o.preview, o.data)
     FROM outputs o WHERE outputs.id = ? AND outputs.agedOut = 0 AND o.operation = ? AND o.name = ?`,
    ...[id, operation, from],
  );
}

export function deleteOutput(journal: Journal, { id }: Output): void {
  journal.run('DELETE FROM outputs WHERE id = ?', id);
}
