import { setTimeout as sleep } from 'node:timers/promises';
import { expect, vi } from 'vitest';
import { SOON } from '../support/secured.ts';

/** An application on the client's database: retryable writes, transactions and a change stream. */
export async function startLoad(client, paceMs = 25) {
  const db = client.db();
  const [orders, accounts] = [await db.createCollection('orders'), await db.createCollection('accounts')];
  await accounts.insertMany([
    { _id: 'from', balance: 0 },
    { _id: 'to', balance: 0 },
  ]);
  const { operationTime } = await db.command({ ping: 1 });
  const stream = orders.watch([], { startAtOperationTime: operationTime });
  const [errors, watched] = [[], []];
  const done = { orders: 0, transfers: 0 };
  let [running, nextId] = [true, 0];
  async function repeat(step) {
    while (running)
      await step().then(
        () => sleep(paceMs),
        (error) => ((running = false), errors.push(error)),
      );
  }
  const order = () => orders.insertOne({ _id: nextId++ }).then(() => done.orders++);
  async function transfer() {
    await using session = client.startSession();
    await session.withTransaction(async () => {
      await accounts.updateOne({ _id: 'from' }, { $inc: { balance: -1 } }, { session });
      await accounts.updateOne({ _id: 'to' }, { $inc: { balance: 1 } }, { session });
    });
    done.transfers++;
  }
  const loops = [order, order, transfer].map(repeat);
  stream.on('change', ({ documentKey }) => watched.push(documentKey._id)).on('error', (error) => errors.push(error));
  async function stop() {
    running = false;
    await Promise.all(loops);
  }

  return {
    done,
    /** Resolves once more of each kind of work has succeeded. */
    async advances() {
      const goal = { orders: nextId + 10, transfers: done.transfers + 3 };
      await vi.waitUntil(() => errors[0] ?? (watched.length > goal.orders && done.transfers > goal.transfers), SOON);
      expect(errors).toEqual([]);
    },
    /** Stops, and checks that the database, the client's stream and history each have every write once. */
    async check(run) {
      await stop();
      expect(errors).toEqual([]);
      const ids = Array.from({ length: nextId }, (_, id) => id);
      const sorted = (list) => list.toSorted((a, b) => a - b);
      expect(sorted(await orders.distinct('_id'))).toEqual(ids);
      expect(await accounts.findOne({ _id: 'to' })).toMatchObject({ balance: done.transfers });
      await expect.poll(() => sorted(watched), SOON).toEqual(ids);
      async function puts(collection) {
        const entries = [];
        for (let page = { next: undefined, entries: [] }; page.next !== null; entries.push(...page.entries)) {
          page = await run('log', { ref: db.databaseName, collection, limit: 1000, cursor: page.next });
        }
        return entries.filter(({ op }) => op === 'put');
      }
      expect(sorted((await puts('orders')).map(({ id }) => id))).toEqual(ids);
      const transactions = Map.groupBy((await puts('accounts')).slice(0, -2), ({ transaction }) => transaction);
      expect([...transactions.values()].map(({ length }) => length)).toEqual(Array(done.transfers).fill(2));
    },
    async [Symbol.asyncDispose]() {
      await stop();
      await stream.close();
    },
  };
}
