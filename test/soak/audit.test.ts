// The soak is only as good as its audit, so these plant the faults that it must find.
import { expect, onTestFinished, test } from 'vitest';
import { Journal } from '../../src/history/journal/journal.ts';
import { createClient } from '../../src/surfaces/client/index.ts';
import { operationTime } from '../../src/upstream/change-stream.ts';
import { readCheckpoint, saveCheckpoint } from '../../src/upstream/checkpoint.ts';
import { startTilde } from '../support/tilde.ts';
import { Audit } from './audit.ts';
import { MONEY, openAccounts, Teller } from './bank.ts';
import { randomFor } from './random.ts';

async function startBank() {
  const tilde = await startTilde();
  onTestFinished(() => tilde.stop());
  const alias = await tilde.project();
  const db = tilde.db(alias);
  await openAccounts(db);
  const teller = new Teller(alias, 0);
  const problems = [];
  const api = createClient({ server: tilde.adminUrl, token: tilde.token });
  const audit = new Audit(api, teller, await tilde.head(alias), (problem) => problems.push(problem));
  await teller.transfer(db, randomFor(1, 'teller'));
  const finish = () => audit.finish().then(() => problems);
  return { tilde, alias, db, teller, audit, finish };
}

test('writes that resets have discarded are not taken for lost', async () => {
  const { tilde, alias, db, teller, audit, finish } = await startBank();
  const to = `${alias}:${await tilde.head(alias)}`;
  for (let resets = 0; resets < 2; resets++) {
    await teller.insert(db);
    await tilde.run('reset', { alias, to });
  }
  expect(await finish()).toEqual([]);
  // The transfer's end, two inserts and two resets.
  expect(audit.positions).toBe(5);
});

test('a write that capture skips is found', async () => {
  const { tilde, alias, db, teller, finish } = await startBank();
  const physical = await tilde.physical(alias);
  await tilde.restart(async () => {
    await teller.insert(physical);
    const journal = new Journal(`${tilde.stateDir}/journal.db`);
    const start = operationTime(await physical.command({ ping: 1 })) + 1n;
    saveCheckpoint(journal, { ...readCheckpoint(journal), start });
    journal.close();
  });
  await teller.insert(db);
  expect(await finish()).toEqual([`${alias}: write main/2 was acknowledged, and is not in the history.`]);
});

test('a write that is logged twice is found', async () => {
  const { alias, db, finish } = await startBank();
  await db.collection('receipts').deleteOne({ _id: 'main/1' });
  await db.collection('receipts').insertOne({ _id: 'main/1' });
  expect(await finish()).toEqual([expect.stringContaining(`${alias}: write main/1 is in the history more than once`)]);
});

test('a write that the head has lost is found', async () => {
  const { alias, db, finish } = await startBank();
  await db.collection('receipts').deleteOne({ _id: 'main/1' });
  expect(await finish()).toEqual([`${alias}: write main/1 was logged, and the head lacks it.`]);
});

test('half a transfer is found, though the next position is whole again', async () => {
  const { db, finish } = await startBank();
  await db.collection('accounts').updateOne({ _id: 0 }, { $inc: { balance: -1 } });
  await db.collection('accounts').updateOne({ _id: 1 }, { $inc: { balance: 1 } });
  expect(await finish()).toEqual([expect.stringContaining(`holds ${MONEY - 1} of the ${MONEY}`)]);
});
