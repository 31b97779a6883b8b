import type { Key } from '../../base/bson/key.ts';
import { bytesOf, documentOf, field, find, stringOf, stringValue, Type } from '../../base/bson/raw.ts';
import type { Collection } from '../../base/catalog/collection.ts';
import { branchById } from '../branches.ts';
import { type Contents, versionsAt } from '../documents/lookup.ts';
import { type Anchor, anchorsIn } from '../documents/snapshots.ts';
import type { History } from '../history.ts';
import { isWhole, lineage, type Position, type Span } from '../lineage.ts';
import { projectById } from '../projects.ts';
import { type Credit, decodeCredit, encodeCredit } from './credit.ts';
import { Trace } from './trace.ts';

/** Its reader must be among the project's readers from before it is found. */
export interface Trail {
  collection: Collection;
  start: Contents;
  /** The manifest of the authors at the start, if any is known. */
  authors: number | undefined;
  /** Newest first. */
  spans: Span[];
}

const contentsOf = (history: History, { id }: Collection, manifest: number | null | undefined): Contents => ({
  history,
  tail: [],
  manifests: new Map(manifest ? [[id, { id: manifest }]] : []),
});

/** From the nearest snapshot that holds authors, or else from as far back as entries reach. The position is readable. */
export function trailTo(history: History, position: Position, collection: Collection): Trail {
  const { journal } = history;
  // An adoption's or an import's documents are in no entry.
  const { origin } = projectById(journal, branchById(journal, position.branch).project);
  const from = (spans: Span[], anchor?: Anchor): Trail => ({
    collection,
    start: contentsOf(history, collection, anchor?.documents),
    authors: anchor?.authors ?? undefined,
    spans: spans.filter(({ after, upTo }) => after < upTo),
  });
  const above: Span[] = [];
  let furthest: Trail | undefined;
  for (const whole of lineage(journal, position)) {
    const leg = { ...whole, after: Math.max(whole.after, Math.min(collection.id, whole.upTo)) };
    for (const anchor of anchorsIn(journal, leg, collection.id)) {
      const rest = { ...leg, after: anchor.lsn };
      if (!isWhole(rest)) break;
      furthest = from([...above, rest], anchor);
      if (anchor.authors !== null || anchor.lsn <= origin) return furthest;
    }
    if (!isWhole(leg) || (leg.after < origin && furthest)) break;
    above.push(leg);
    if (leg.after <= collection.id) return from(above);
  }
  return furthest ?? from(above);
}

/** A manifest of authors is stored as a plain collection of records `{_id, by}`. */
export const asRecords = (collection: Collection): Collection => ({ ...collection, options: documentOf([]) });

export const recordOf = (image: Buffer, credit: Credit): Buffer =>
  documentOf([bytesOf(image, find(image, '_id')!), field(Type.string, 'by', stringValue(encodeCredit(credit)))]);

/** Some documents as they are at a trail's start. */
export async function startTraces({ collection, start, authors }: Trail, keys: Key[]): Promise<Trace[]> {
  const recorded = contentsOf(start.history, collection, authors);
  const [versions, records] = await Promise.all([
    versionsAt(start, collection, keys),
    authors === undefined ? [] : versionsAt(recorded, asRecords(collection), keys),
  ]);
  return versions.map(({ image, unfitAt }, at) => {
    const record = records[at]?.image;
    const trace = new Trace(image, record && decodeCredit(stringOf(record, find(record, 'by')!)));
    trace.unfitAt = unfitAt;
    return trace;
  });
}
