// Seeded orders of about 500 bytes that zstd shrinks about threefold, and the means to load and change them.
import { serialize } from 'bson';
import { sequence } from '../../src/upstream/raw-values.ts';

export function seeded(seed) {
  return (below) => {
    seed = (seed + 0x6d2b79f5) | 0;
    let mixed = Math.imul(seed ^ (seed >>> 15), 1 | seed);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return Math.floor((((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32) * below);
  };
}

const letter = seeded(1);
const WORDS = Array.from({ length: 1000 }, () =>
  String.fromCharCode(...Array.from({ length: 4 + letter(6) }, () => 97 + letter(26))),
);

export function order(_id, version = 0) {
  const random = seeded(_id * 31 + version * 1_000_003);
  const word = () => WORDS[Math.min(random(WORDS.length), random(WORDS.length))];
  return {
    _id,
    status: ['new', 'paid', 'sent', 'returned'][random(4)],
    customer: { id: random(1e6), name: `${word()} ${word()}`, email: `${word()}${random(1000)}@example.com` },
    address: { street: `${random(200)} ${word()} road`, city: word(), country: ['DE', 'FR', 'US'][random(3)] },
    lines: Array.from({ length: 2 + random(3) }, () => ({
      sku: `sku-${random(50_000)}`,
      quantity: 1 + random(5),
      price: random(10_000) / 100,
    })),
    note: Array.from({ length: 15 }, word).join(' '),
    placedAt: new Date(1.79e12 + _id * 1000 + random(1000)),
  };
}

export const INDEXES = [{ key: { 'customer.id': 1 } }, { key: { status: 1, placedAt: -1 } }];
const BATCH = 10_000;

/** Batches of encoded orders, so that the client's own encoding is not what is measured. */
export function* encodedOrders(count, from = 0) {
  for (let start = from; start < from + count; start += BATCH) {
    yield Buffer.concat(
      Array.from({ length: Math.min(BATCH, from + count - start) }, (_, n) => serialize(order(start + n))),
    );
  }
}

export async function insertEncoded(collection, batches) {
  for (const bytes of batches) {
    await collection.db.command({ insert: collection.collectionName, documents: sequence('documents', [bytes]) });
  }
}

/** So many distinct ids, spread over all of a collection. */
export function scattered(count, total, seed) {
  const random = seeded(seed);
  const step = Math.floor(total / count);
  return Array.from({ length: count }, (_, n) => n * step + random(step));
}

export const replacements = (ids, version) =>
  ids.map((_id) => ({ replaceOne: { filter: { _id }, replacement: order(_id, version) } }));
