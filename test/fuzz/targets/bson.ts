// Raw documents, and the keys of their ids.
import assert from 'node:assert/strict';
import { describeId, displayDocument } from '../../../src/base/bson/display.ts';
import { documentKey } from '../../../src/base/bson/key.ts';
import { documentOf, idDocument } from '../../../src/base/bson/raw.ts';
import { parseDocuments } from '../../support/parse.ts';
import { pasted } from '../every-type.ts';
import { unlessRefused } from '../refusals.ts';

const documents = pasted.flatMap((text) => parseDocuments(text));
export const seeds = [...documents, documentOf(documents.slice(0, 2).map((document) => document.subarray(4, -1)))];

export function run(document) {
  const cleanly = (read) => unlessRefused(['INVALID_DOCUMENT'], () => read(document));
  const [key, shown] = [documentKey, displayDocument, describeId].map(cleanly);
  // A key is read without a look at the rest of the document.
  if (key && shown !== undefined) assert.equal(documentKey(idDocument(document)), key);
  return shown !== undefined;
}
