// The history of one document: each entry after which a read of its `_id`, under its collection's name, gave another result.
import { breathe } from '../../base/async/breathe.ts';
import type { Key } from '../../base/bson/key.ts';
import { byIdentity, isView, sameBytes } from '../../base/catalog/collection.ts';
import { hasCode } from '../../base/errors.ts';
import { branchById } from '../branches.ts';
import { versionsAt } from '../documents/lookup.ts';
import { State } from '../documents/state.ts';
import type { History } from '../history.ts';
import type { Position } from '../lineage.ts';
import { type Entry, LOG_PAGE_BYTES, type LogFilter, type LogPage, readLog, skipsEntries } from './log.ts';
import { type Tenure, tenuresOf } from './tenures.ts';

/** Undefined where there was no such document, and null where history does not know. */
type Image = Buffer | undefined | null;

export interface DocumentStep {
  entry: Entry;
  before: Image;
  after: Image;
}

export interface DocumentLog extends Omit<LogPage, 'entries'> {
  steps: DocumentStep[];
}

async function imageAt(history: History, position: Position, id: number | undefined, key: Key): Promise<Image> {
  if (id === undefined) return undefined;
  try {
    using state = new State(history, position);
    const collection = byIdentity(state.catalog).get(id);
    if (!collection || isView(collection)) return undefined;
    if (state.gapOver(collection)) return null;
    const [version] = await versionsAt(state, collection, [key]);
    return version?.unfitAt ? null : version?.image;
  } catch (error) {
    if (hasCode(error, 'HISTORY_RECLAIMED')) return null;
    throw error;
  }
}

const justBefore = ({ branch, lsn }: Position): Position => ({ branch, lsn: lsn - 1 });

function imageIn(entry: Entry): Image {
  if (!('image' in entry) || entry.deleted) return undefined;
  return entry.patch ? null : entry.image;
}

interface Search {
  history: History;
  position: Position;
  filter: Omit<LogFilter, 'key' | 'collections'>;
  key: Key;
}

/** The entry that handed the name on, if the document came, went or changed by that. */
async function handover({ history, position, filter, key }: Search, tenure: Tenure, earlier: Tenure | undefined) {
  const { since } = tenure;
  if (!since) return [];
  const [entry] = (await readLog(history, position, { ...filter, after: since.lsn - 1, before: since.lsn + 1 }, 1))
    .entries;
  if (!entry) return [];
  const before = await imageAt(history, justBefore(since), earlier?.collection, key);
  const after = await imageAt(history, since, tenure.collection, key);
  return before !== null && after !== null && sameBytes(before, after) ? [] : [{ entry, before, after }];
}

/** Newest first. */
export async function readDocumentLog(search: Search, name: string, limit: number): Promise<DocumentLog> {
  const { history, position, filter, key } = search;
  using _reader = history.readers.enter(branchById(history.journal, position.branch).project);
  const tenures = tenuresOf(history, position, name);
  const steps: DocumentStep[] = [];
  let bytes = 0;
  /** False once the page is full. */
  function add(step: DocumentStep): boolean {
    if (steps.length >= limit || bytes >= LOG_PAGE_BYTES) return false;
    bytes += Math.max(step.before?.length ?? 0, step.after?.length ?? 0);
    steps.push(step);
    return true;
  }
  const full = { steps, more: true, reclaimed: null };
  for (const [at, tenure] of tenures.entries()) {
    const { collection, since } = tenure;
    const before = Math.min(filter.before ?? Infinity, tenures[at - 1]?.since?.lsn ?? Infinity);
    if (since && since.lsn >= before) continue;
    const within = { ...filter, key, collections: collection === undefined ? [] : [collection], before };
    const room = Math.max(limit - steps.length, 1);
    const { entries, more, reclaimed } = await readLog(history, position, { ...within, after: since?.lsn }, room);
    for (const [index, entry] of entries.entries()) {
      const older = skipsEntries(filter) ? undefined : entries[index + 1];
      const image = older ? imageIn(older) : await imageAt(history, justBefore(entry), collection, key);
      if (!add({ entry, before: image, after: imageIn(entry) })) return full;
    }
    if (more) return full;
    if (!since) return { steps, more, reclaimed };
    if (!(await handover(search, tenure, tenures[at + 1])).every(add)) return full;
    await breathe();
  }
  return { steps, more: false, reclaimed: null };
}
