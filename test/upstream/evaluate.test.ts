import { serialize } from 'bson';
import { expect, test } from 'vitest';
import { documentKey } from '../../src/base/bson/key.ts';
import { META_DATABASE } from '../../src/base/database-names.ts';
import { keysMatching } from '../../src/upstream/evaluate.ts';
import { startTilde } from '../support/tilde.ts';

test('documents are judged even if two neighbours are more than one command holds', async () => {
  await using tilde = await startTilde();
  const documents = [0.9, 15.5, 0, 0].map((mebibytes, _id) =>
    Buffer.from(serialize({ _id, text: 'x'.repeat(mebibytes * 2 ** 20) })),
  );
  const engine = { upstream: tilde.parts.upstream, database: META_DATABASE };
  const keys = await keysMatching(engine, documents, { _id: { $lt: 3 } });
  expect([...keys]).toEqual(documents.slice(0, 3).map((document) => documentKey(document)));
});
