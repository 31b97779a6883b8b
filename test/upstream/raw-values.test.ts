// These reach into the driver, so they must hold for each version of it that is pinned.
import { serialize } from 'bson';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { documentOf, elements, field, Type } from '../../src/base/bson/raw.ts';
import { Upstream } from '../../src/upstream/connection.ts';
import { insert, remove, replace, scan } from '../../src/upstream/documents.ts';
import { exactDocument, exactValue } from '../../src/upstream/raw-values.ts';
import { list, oddValue, pairs, SEED } from '../bson/samples.ts';
import { sharedMongod } from '../support/mongod.ts';
import { uniqueName } from '../support/tilde.ts';

const int = (name, value) => field(Type.int32, name, Buffer.from(Int32Array.of(value).buffer));

test('documents that no JavaScript object can hold go to MongoDB and come back unchanged', async () => {
  await using upstream = new Upstream(sharedMongod().uri);
  const place = { upstream, database: uniqueName('raw'), name: 'c' };
  const odd = (id, last) =>
    documentOf([
      int('_id', id),
      int('2', 1),
      int('1', 1),
      int('a', 1),
      int('a', last),
      field(Type.undefined, 'u', Buffer.alloc(0)),
    ]);
  await insert(place, [Buffer.concat([odd(1, 2), odd(2, 2)]), odd(3, 2)]);
  await replace(place, [odd(2, 3)]);
  await remove(place, [odd(3, 9)]);
  expect((await Array.fromAsync(scan(place))).flat()).toEqual([odd(1, 2), odd(2, 3)]);
});

test('a value inside a command keeps its bytes', async () => {
  const keepsBytes = (value) => {
    const bytes = pairs(['b', value], ['1', value], ['\x07é', value]);
    expect(Buffer.from(serialize(exactDocument(bytes)))).toEqual(bytes);
    expect(Buffer.from(serialize({ $in: [exactValue(bytes, elements(bytes)[0])] }))).toEqual(
      pairs(['$in', list(value)]),
    );
  };
  await fc.assert(fc.property(oddValue, keepsBytes), { seed: SEED, numRuns: 500 });
});

// Other languages use the ends of the range for "never" and "always", as in a validator or a partial index.
test.each([2n ** 63n - 1n, -(2n ** 63n), 8_640_000_000_000_001n, -1n])('the date %s keeps its value', (timeMs) => {
  const bytes = documentOf([field(Type.date, 'at', Buffer.from(BigInt64Array.of(timeMs).buffer))]);
  expect(Buffer.from(serialize(exactDocument(bytes)))).toEqual(bytes);
});
