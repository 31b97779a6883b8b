import { expect, test } from 'vitest';
import { redact } from '../src/base/errors.ts';

test.each([
  ['mongodb://ada:secret@db/shop', 'mongodb://***@db/shop'],
  ['mongodb://ada:se@cr/et@db/shop', 'mongodb://***@db/shop'],
  ['mongodb+srv://ada:two words@db/shop', 'mongodb+srv://***@db/shop'],
  ['"mongodb://ada:12 a@b c@db:27017/" failed', '"mongodb://***@db:27017/" failed'],
  ['mongodb://db/?tlsCertificateKeyFilePassword=secret&w=1', 'mongodb://db/?tlsCertificateKeyFilePassword=***&w=1'],
  ['mongodb://db:27017/shop refused ada@admin', 'mongodb://db:27017/shop refused ada@admin'],
])('%s is shown as %s', (text, shown) => {
  expect(redact(text)).toBe(shown);
});
