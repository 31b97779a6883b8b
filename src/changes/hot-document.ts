// A document that is written without a pause has always changed between a transaction's read and its write. Only a real
// write takes it, so the transaction makes one of the change's own edits first, and reads the document after that.
import { type ClientSession, MongoServerError } from 'mongodb';
import { documentOf, elements, field, find, nameOf, Type, valueOf } from '../base/bson/raw.ts';
import { encodeRecord } from '../base/bson/record.ts';
import { addNumbers } from '../base/merge/numbers.ts';
import { documentValue, same, type Value } from '../base/merge/values.ts';
import { update } from '../upstream/documents.ts';
import { Code, isRejection } from '../upstream/errors.ts';
import { type DocumentChange, differs } from './change-set.ts';
import { currentImages, type Target } from './compare-and-write.ts';
import type { Remerge, RemergeOptions } from './remerge.ts';

type Image = Buffer | undefined;

const ZERO: Value = { type: Type.int32, value: Buffer.alloc(4) };
const FITS_PATH = /^[^.$][^.]*$/;

function valueAt(image: Image, path: string[]): Value | undefined {
  let found: Value | undefined = image && documentValue(image);
  for (const name of path) {
    const element = found?.type === Type.document ? find(found.value, name) : undefined;
    found = found && element && { type: element.type, value: valueOf(found.value, element) };
  }
  return found;
}

function* differingPaths(before: Buffer, after: Buffer): Generator<string[]> {
  const names = new Set([after, before].flatMap((image) => elements(image).map((each) => nameOf(image, each))));
  for (const name of names) {
    const [old, now] = [valueAt(before, [name]), valueAt(after, [name])];
    if (same(old, now) || !FITS_PATH.test(name)) continue;
    if (old?.type !== Type.document || now?.type !== Type.document) yield [name];
    else for (const path of differingPaths(old.value, now.value)) yield [name, ...path];
  }
}

/** An edit that is likely to be part of the change still, when the document has been written again. */
function firstEdit(planned: DocumentChange, { before, after }: DocumentChange, { numbers }: RemergeOptions) {
  if (!before || !after) return undefined;
  // What an array is combined to depends on its latest elements.
  const path =
    differingPaths(before, after).find((each) => valueAt(before, each)?.type !== Type.array) ??
    differingPaths(before, after).next().value;
  if (!path) return undefined;
  const [base, theirs, wanted] = [planned.before, planned.after, after].map((image) => valueAt(image, path));
  const step = numbers && base && theirs && addNumbers(base, ZERO, theirs);
  const [operator, { type, value }] = step ? ['$inc', step] : [wanted ? '$set' : '$unset', wanted ?? ZERO];
  return { path, edit: encodeRecord({ [operator]: documentOf([field(type, path.join('.'), value)]) }) };
}

/** It ends the transaction as a write conflict would. */
const overtaken = () => new MongoServerError({ code: Code.writeConflict, message: 'The document was written again.' });

/** Merges one change with its document, which the transaction holds from then on. Undefined where no edit can take it. */
export async function mergeHeld(
  target: Target,
  planned: DocumentChange,
  rules: RemergeOptions,
  session: ClientSession,
  merge: (images: Image[]) => Promise<Remerge>,
): Promise<Remerge | undefined> {
  // Outside the transaction a read sees the latest write of others, and not the edit.
  const mergeLatest = async () => await merge(await currentImages(target, [planned]));
  const [guess] = (await mergeLatest()).made as [DocumentChange];
  const first = firstEdit(planned, guess, rules);
  if (!first) return undefined;
  const place = { ...target, name: target.collections[planned.collection]?.name ?? '' };
  const isHeld = await update(place, guess.before as Buffer, first.edit, { session }).catch((error: unknown) => {
    // MongoDB may refuse one edit alone, and take the whole change.
    throw isRejection(error) ? overtaken() : error;
  });
  if (!isHeld) return undefined;
  const [result, [edited]] = await Promise.all([mergeLatest(), currentImages(target, [planned], session)]);
  const [made] = result.made as [DocumentChange];
  // Change streams show the edit, so it is committed only as a true part of the change.
  if (!differs(made) || !same(valueAt(edited, first.path), valueAt(made.after, first.path))) throw overtaken();
  return result;
}
