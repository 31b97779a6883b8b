import { expect, test } from 'vitest';
import { expiriesOf, withoutExpiries } from '../../src/base/catalog/expiry.ts';
import { plain } from '../history/samples.ts';

const collection = (own, indexed) => ({ id: 1, ...plain('a', own, [{ ...indexed, key: { at: 1 }, name: 'at_1' }]) });

test('a copy leaves out the TTLs that it inherited, but not one that was changed since', () => {
  const inherited = collection({ expireAfterSeconds: 0 }, { expireAfterSeconds: 60 });
  const held = expiriesOf(inherited);
  expect(withoutExpiries(inherited, held)).toEqual(collection({}, {}));
  const changed = collection({ expireAfterSeconds: 0 }, { expireAfterSeconds: 5 });
  expect(withoutExpiries(changed, held)).toEqual(collection({}, { expireAfterSeconds: 5 }));
  expect(withoutExpiries({ ...inherited, id: 2 }, held)).toEqual({ ...inherited, id: 2 });
});
