// The option that shows the oplog's differences is internal to MongoDB. `npm run test:versions` runs this on each version.
import { expect, test } from 'vitest';
import { sharedMongod } from '../support/mongod.ts';
import { startSharded } from '../support/sharded.ts';
import { checkRandomUpdates } from './random-updates.ts';

/** `npm run test:versions` sets it, for a longer run that also goes through a router. */
const THOROUGH = process.env.TILDE_TEST_SEEDS !== undefined;

async function check(uri, seed, documents) {
  expect((await checkRandomUpdates(uri, 'documents', seed, documents)).patches).toBeGreaterThan(documents * 8);
  const { patches, binary, major } = await checkRandomUpdates(uri, 'buckets', seed, documents / 10);
  expect(patches).toBeGreaterThan(20);
  expect(binary).toBe(major >= 8);
}

test('patches lead to the bytes that MongoDB stores', () => check(sharedMongod().uri, 1, THOROUGH ? 240 : 30));

test.runIf(THOROUGH)('and so they do through a router', async () => {
  await using cluster = await startSharded();
  await check(cluster.rootUri, 2, 60);
});
