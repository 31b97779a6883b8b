// After a pipeline update moves a field, MongoDB's post-image holds it twice: stale in its old place, right in its new.
import { bytesOf, closingOffset, documentOf, type Element, elementAt, elements, Type } from './raw.ts';

/** Up to this many names in one document are compared pairwise by hash. More go into a set, which stays linear. */
const MAX_PAIRWISE_NAMES = 128;

/** The hashes of the names seen so far, in each of the documents on the way down to the current one. */
const hashes = new Int32Array(4096);

/** Whether any document in this one, at any depth, repeats a name. An array's own indexes are not names. */
export function hasDuplicateNames(document: Buffer): boolean {
  return repeatsName(document, 0, false, 0);
}

function repeatsName(bytes: Buffer, at: number, isArray: boolean, first: number): boolean {
  const limit = closingOffset(bytes, at);
  const full = Math.min(first + MAX_PAIRWISE_NAMES, hashes.length);
  let top = first;
  let suspect = false;
  for (let start = at + 4; start < limit; ) {
    const { type, value, end } = elementAt(bytes, start, limit);
    if (!isArray && !suspect) {
      let hash = 0;
      for (let i = start + 1; i < value; i++) hash = Math.imul(hash ^ bytes[i]!, 0x01000193);
      for (let i = first; i < top; i++) if (hashes[i] === hash) suspect = true;
      if (top < full) hashes[top++] = hash;
      else suspect = true;
    }
    if (isContainer(type) && repeatsName(bytes, value, type === Type.array, top)) return true;
    start = end;
  }
  if (!suspect) return false;
  const fields = elements(bytes, at);
  return lastOccurrences(bytes, fields).length < fields.length;
}

/** Keeps only the last occurrence of each name, at every depth. */
export function keepLastOccurrences(document: Buffer): Buffer {
  return repaired(document, 0, false);
}

function repaired(bytes: Buffer, at: number, isArray: boolean): Buffer {
  const fields = elements(bytes, at);
  return documentOf(
    (isArray ? fields : lastOccurrences(bytes, fields)).flatMap((item) =>
      isContainer(item.type)
        ? [bytes.subarray(item.start, item.value), repaired(bytes, item.value, item.type === Type.array)]
        : [bytesOf(bytes, item)],
    ),
  );
}

function lastOccurrences(bytes: Buffer, fields: Element[]): Element[] {
  const seen = new Set<string>();
  const kept = fields.toReversed().filter(({ start, value }) => {
    // As latin1, since two invalid UTF-8 names can decode to the same text.
    const name = bytes.toString('latin1', start + 1, value);
    const isLast = !seen.has(name);
    seen.add(name);
    return isLast;
  });
  return kept.reverse();
}

const isContainer = (type: number): boolean => type === Type.document || type === Type.array;
