import {
  Binary,
  BSONRegExp,
  Code,
  Decimal128,
  Double,
  Long,
  MaxKey,
  MinKey,
  ObjectId,
  serialize,
  Timestamp,
  UUID,
} from 'bson';

export const bson = (value) => Buffer.from(serialize(value));

/** Keys that are prefixes of each other, hold zeros and high bytes, are cut and hashed, or are equal across types. */
export const IDS = [
  [new MinKey(), null, Number.NaN, -1, 0, 1, new Double(1), Long.ONE, 1.5, 127, 128, 255, 256, 2 ** 53],
  [Decimal128.fromString('0.1'), '', '\0', '\0\0', 'a', 'a\0', 'a\0b', 'a\0c', 'A', '\x7f', 'é', 'ÿ', '€', '😀'],
  [`${'x'.repeat(300)}1`, `${'x'.repeat(300)}2`, {}, { a: 1 }, { a: '\0' }, { a: [1, 'é'] }],
  [[], [0], [0x7f], [0x80], [0xc3, 0xa9], [0xff]].map((bytes) => new Binary(Buffer.from(bytes))),
  ['00', '7f', '80', 'ff'].map((byte) => new ObjectId(byte.repeat(12))),
  [new UUID('00ff0080-0000-4000-8000-0000000000c3'), false, true, new Date(-1), new Date(0)],
  [new Timestamp({ t: 0, i: 0 }), { r: new BSONRegExp('a', 'i') }, new Code('f'), new MaxKey()],
].flat();

export const plain = (name, options = {}, indexes = []) => ({
  name,
  options: bson(options),
  indexes: indexes.map(bson),
});

/** Seeded choices, from a Weyl sequence that is scrambled by multiplying. */
export function dice(seed) {
  let state = Math.imul(seed, 0x2c1b3c6d);
  function below(limit) {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x21f0aaad);
    bits = Math.imul(bits ^ (bits >>> 15), 0x735a2d97);
    return Math.floor((((bits ^ (bits >>> 15)) >>> 0) / 2 ** 32) * limit);
  }
  return { below, oneIn: (n) => below(n) === 0, pick: (items) => items[below(items.length)] };
}
