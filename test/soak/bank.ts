// What the clients write. Every write leaves a receipt with an id of its own, by which it is found in history.

/** Each branch moves money within one book, so that a merge with no conflict conserves it too. */
export const BOOKS = 3;
const ACCOUNTS = 6;
const OPENING_BALANCE = 1000;
export const MONEY = BOOKS * ACCOUNTS * OPENING_BALANCE;
const MAJORITY = { writeConcern: { w: 'majority' } };

export async function openAccounts(db) {
  const accounts = Array.from({ length: BOOKS * ACCOUNTS }, (_, _id) => ({ _id, balance: OPENING_BALANCE }));
  await db.createCollection('accounts');
  await db.createCollection('receipts');
  await db.collection('accounts').insertMany(accounts, MAJORITY);
}

/** A branch's client, and what it has been promised. */
export class Teller {
  readonly alias: string;
  readonly name: string;
  readonly book: number;
  /** The receipts of writes that were acknowledged with majority. */
  readonly acknowledged = new Set<string>();
  /** Those of them that went past the proxy. */
  readonly bypassed = new Set<string>();
  #issued = 0;

  constructor(alias, book) {
    this.alias = alias;
    this.name = alias.split('~')[1];
    this.book = book;
  }

  owns(receipt) {
    return receipt.startsWith(`${this.name}/`);
  }

  async insert(db) {
    const _id = `${this.name}/${++this.#issued}`;
    await db.collection('receipts').insertOne({ _id }, MAJORITY);
    if (db.databaseName !== this.alias) this.bypassed.add(_id);
    this.acknowledged.add(_id);
  }

  async transfer(db, random) {
    const _id = `${this.name}/${++this.#issued}`;
    const first = random.below(ACCOUNTS);
    const [from, to] = [first, first + random.between(1, ACCOUNTS - 1)].map(
      (n) => this.book * ACCOUNTS + (n % ACCOUNTS),
    );
    const amount = random.between(1, 100);
    await using session = db.client.startSession();
    await session.withTransaction(async () => {
      await db.collection('accounts').updateOne({ _id: from }, { $inc: { balance: -amount } }, { session });
      await db.collection('receipts').insertOne({ _id, from, to, amount }, { session });
      await db.collection('accounts').updateOne({ _id: to }, { $inc: { balance: amount } }, { session });
    }, MAJORITY);
    this.acknowledged.add(_id);
  }
}
