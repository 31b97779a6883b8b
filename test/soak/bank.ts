// What the clients write. Every write leaves a receipt with an id of its own, by which it is found in history.

/** Each branch moves money within one book, so that a merge with no conflict conserves it too. */
export const BOOKS = 3;
const ACCOUNTS = 6;
const OPENING_BALANCE = 1000;
export const MONEY = BOOKS * ACCOUNTS * OPENING_BALANCE;
export const COLLECTIONS = ['accounts', 'receipts', 'sessions'];
export const MAJORITY = { writeConcern: { w: 'majority' } };
const SESSION_MS = 2000;

export const addExpiry = (db) => db.collection('sessions').createIndex({ at: 1 }, { expireAfterSeconds: 0 });

export async function openAccounts(db) {
  const accounts = Array.from({ length: BOOKS * ACCOUNTS }, (_, _id) => ({ _id, balance: OPENING_BALANCE }));
  for (const name of COLLECTIONS) await db.createCollection(name);
  await addExpiry(db);
  await db.collection('accounts').insertMany(accounts, MAJORITY);
}

/** A receipt's id is its serial number, which all branches draw from one count, and the name of its branch. */
const prefixOf = (serial) => String(serial).padStart(10, '0');
export const serialOf = (id) => Number(id.slice(0, 10));
export const ownerOf = (id) => id.slice(11);

/** A project's count of receipts. Old ones are deleted once they have been audited, so that the data stays small. */
export class Ledger {
  issued = 0;
  /** A receipt below this serial number may have been deleted. */
  prunedBelow = 0;
  /** Below this one, they have been. */
  goneBelow = 0;

  async prune(db) {
    const below = this.prunedBelow;
    await db.collection('receipts').deleteMany({ _id: { $lt: prefixOf(below) } }, MAJORITY);
    this.goneBelow = below;
  }
}

/** A branch's client, and what it has been promised. Each way to write returns how many documents it wrote. */
export class Teller {
  readonly alias: string;
  readonly name: string;
  readonly book: number;
  readonly ledger: Ledger;
  /** The receipts of writes that have had no answer yet. */
  readonly inFlight = new Set<string>();
  /** Those that were acknowledged with majority, and whether past the proxy. The audit takes them out. */
  readonly acknowledged = new Map<string, boolean>();
  /** Those that the audit has not yet met in the log, whatever their answer was. */
  readonly unseen = new Set<string>();

  constructor(alias, book, ledger) {
    this.alias = alias;
    this.name = alias.split('~')[1];
    this.book = book;
    this.ledger = ledger;
  }

  async #issue(count, bypasses, write) {
    const ids = Array.from({ length: count }, () => `${prefixOf(++this.ledger.issued)}/${this.name}`);
    for (const id of ids) [this.inFlight, this.unseen].forEach((set) => set.add(id));
    try {
      await write(ids.map((_id) => ({ _id })));
      for (const id of ids) this.acknowledged.set(id, bypasses);
      return count;
    } finally {
      for (const id of ids) this.inFlight.delete(id);
    }
  }

  insert(db, count = 1) {
    const write = (receipts) => db.collection('receipts').insertMany(receipts, MAJORITY);
    return this.#issue(count, db.databaseName !== this.alias, write);
  }

  /** By the operation, and not by a driver. */
  write(api, count) {
    return this.#issue(count, false, (put) => api.write({ alias: this.alias, collection: 'receipts', put }));
  }

  async transfer(db, random) {
    const first = random.below(ACCOUNTS);
    const [from, to] = [first, first + random.between(1, ACCOUNTS - 1)].map(
      (n) => this.book * ACCOUNTS + (n % ACCOUNTS),
    );
    const amount = random.between(1, 100);
    await using session = db.client.startSession();
    const move = async ([{ _id }]) => {
      await db.collection('accounts').updateOne({ _id: from }, { $inc: { balance: -amount } }, { session });
      await db.collection('receipts').insertOne({ _id, from, to, amount }, { session });
      await db.collection('accounts').updateOne({ _id: to }, { $inc: { balance: amount } }, { session });
    };
    await this.#issue(1, false, (receipts) => session.withTransaction(() => move(receipts), MAJORITY));
    return 3;
  }

  /** Its TTL ends soon, so every pin and every fork of one holds some that are due. */
  openSession(db) {
    return db.collection('sessions').insertOne({ at: new Date(Date.now() + SESSION_MS) }, MAJORITY);
  }
}
