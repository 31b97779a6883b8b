// Raw documents, and the keys of their ids.
import assert from 'node:assert/strict';
import { describeId, displayDocument } from '../../../src/base/bson/display.ts';
import { hasDuplicateNames, keepLastOccurrences } from '../../../src/base/bson/duplicates.ts';
import { documentKey } from '../../../src/base/bson/key.ts';
import { parseDocuments } from '../../support/parse.ts';
import { documentOf, idDocument } from '../../../src/base/bson/raw.ts';
import { pasted } from '../every-type.ts';
import { unlessRefused } from '../refusals.ts';

const documents = pasted.flatMap((text) => parseDocuments(text));
export const seeds = [...documents, documentOf(documents.slice(0, 2).map((document) => document.subarray(4, -1)))];

export function run(document) {
  const cleanly = (read) => unlessRefused(['INVALID_DOCUMENT'], () => read(document));
  const [key, repaired] = [documentKey, keepLastOccurrences, describeId, hasDuplicateNames].map(cleanly);
  // A key is read without a look at the rest of the document.
  if (key && repaired) assert.equal(documentKey(idDocument(document)), key);
  if (repaired) assert.ok(!hasDuplicateNames(repaired));
  return cleanly(displayDocument) !== undefined;
}
