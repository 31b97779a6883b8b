// A journal block after its checksum has passed. The reader reports any error as damage, so what matters here is that
// decoding ends, and that what it accepts is a block that Tilde could have written.
import assert from 'node:assert/strict';
import { decodeBlock, encodeBlock } from '../../../src/history/block.ts';
import { parseDocuments } from '../../support/parse.ts';
import { pasted } from '../every-type.ts';
import { unlessRefused } from '../refusals.ts';

const entries = pasted
  .flatMap((text) => parseDocuments(text))
  .map((image, n) => ({
    lsn: n + 1,
    time: n * 9,
    txn: n & 2,
    actor: `a${n % 2}`,
    deleted: n === 1,
    patch: n === 2,
    order: 0,
    image,
  }));

export const seeds = [1, 2, 4].map((count) => encodeBlock(entries.slice(0, count)));

export function run(input) {
  const decoded = unlessRefused([Error], () => decodeBlock(input));
  for (const { image } of decoded ?? []) assert.equal(image.readInt32LE(), image.length);
  return decoded !== undefined;
}
