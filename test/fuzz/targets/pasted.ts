// What is accepted is BSON that has a key, and that reads back the same from how Tilde prints it.
import assert from 'node:assert/strict';
import { displayDocument } from '../../../src/base/bson/display.ts';
import { documentKey } from '../../../src/base/bson/key.ts';
import { parseId, parseValue } from '../../../src/base/bson/parse.ts';
import { parseDocuments } from '../../support/parse.ts';
import { pasted } from '../every-type.ts';
import { unlessRefused } from '../refusals.ts';

export const seeds = [...pasted, '0123456789abcdef01234567', '42'].map((text) => Buffer.from(text));

export function run(input) {
  const cleanly = (parse) => unlessRefused(['INVALID_DOCUMENT', 'LIMIT_EXCEEDED'], () => parse(input.toString()));
  const [documents = [], ids = []] = [parseDocuments, parseId, parseValue].map(cleanly);
  for (const id of ids) documentKey(id);
  for (const document of documents) {
    documentKey(document);
    const printed = JSON.stringify(displayDocument(document));
    assert.equal(JSON.stringify(displayDocument(parseDocuments(printed)[0])), printed);
  }
  return documents.length > 0;
}
