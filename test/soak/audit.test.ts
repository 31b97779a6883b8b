// The soak is only as good as its checks, so these plant the faults that they must find.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Journal } from '../../src/history/journal/journal.ts';
import { createClient } from '../../src/surfaces/client/index.ts';
import { operationTime } from '../../src/upstream/change-stream.ts';
import { readCheckpoint, saveCheckpoint } from '../../src/upstream/checkpoint.ts';
import { startTilde } from '../support/tilde.ts';
import { Audit, documentsAt, hashOf } from './audit.ts';
import { Ledger, MONEY, openAccounts, Teller } from './bank.ts';
import { judge, readPin } from './clients.ts';
import { randomFor } from './random.ts';

const FIRST = '0000000001/main';

let tilde;
beforeAll(async () => {
  tilde = await startTilde();
});
afterAll(() => tilde.stop());

async function startBank() {
  const alias = await tilde.project();
  const db = tilde.db(alias);
  await openAccounts(db);
  const teller = new Teller(alias, 0, new Ledger());
  const problems = [];
  const report = (problem) => problems.push(problem.replace(`${alias}: `, ''));
  const api = createClient({ server: tilde.adminUrl, token: tilde.token });
  const audit = new Audit(api, teller, await tilde.head(alias), report);
  await teller.transfer(db, randomFor(1, 'teller'));
  const finish = () => audit.advance(true).then(() => problems);
  const context = { client: tilde.client, epoch: async () => 'the same', report, count() {} };
  return { api, alias, db, receipts: db.collection('receipts'), teller, audit, finish, context, problems };
}

async function pinOf({ api, alias }) {
  const { ref } = await api.pin.create({ ref: alias, name: 'kept' });
  return { ref, hash: await hashOf((collection) => documentsAt(api, ref, collection)) };
}

test('writes that were discarded or pruned are not taken for lost', async () => {
  const { alias, db, teller, audit, finish } = await startBank();
  await audit.advance();
  const to = `${alias}:${audit.heads.at(-1)}`;
  for (let resets = 0; resets < 2; resets++) {
    await teller.insert(db, 150);
    await tilde.run('reset', { alias, to });
  }
  teller.ledger.prunedBelow = audit.settledBelow;
  await teller.ledger.prune(db);
  expect(await finish()).toEqual([]);
  // The positions are the transfer's end and the resets.
  expect(audit.checked).toMatchObject({ receipts: 301, entries: 306, positions: 3 });
});

test('a write that capture skips is found', async () => {
  const { alias, db, teller, finish } = await startBank();
  const physical = await tilde.physical(alias);
  await tilde.restart(async () => {
    await teller.insert(physical);
    const journal = new Journal(`${tilde.stateDir}/journal.db`);
    const start = operationTime(await physical.command({ ping: 1 })) + 1n;
    saveCheckpoint(journal, { ...readCheckpoint(journal), start });
    journal.close();
  });
  await teller.insert(db);
  expect(await finish()).toEqual(['0000000002/main was acknowledged, and is not in the history.']);
});

test('a write that is logged twice is found', async () => {
  const { receipts, finish } = await startBank();
  await receipts.replaceOne({ _id: FIRST }, {});
  expect(await finish()).toEqual([expect.stringContaining(`write ${FIRST} is in the history again`)]);
});

test('a write that the head has lost is found', async () => {
  const { receipts, finish } = await startBank();
  await receipts.deleteOne({ _id: FIRST });
  expect(await finish()).toEqual([expect.stringContaining(`deletes ${FIRST}, and nobody did`)]);
});

test('a head that differs from its log is found', async () => {
  const { db, audit, finish } = await startBank();
  await audit.advance();
  await db.collection('receipts').drop();
  await db.createCollection('receipts');
  expect(await finish()).toEqual([expect.stringContaining(`lacks ${FIRST}, against its log`)]);
});

test('half a transfer is found, though the next position is whole again', async () => {
  const { db, finish } = await startBank();
  await db.collection('accounts').updateOne({ _id: 0 }, { $inc: { balance: -1 } });
  await db.collection('accounts').updateOne({ _id: 1 }, { $inc: { balance: 1 } });
  expect(await finish()).toEqual([expect.stringContaining(`holds ${MONEY - 1} of the ${MONEY}`)]);
});

test('a reset to another state than was asked for is found', async () => {
  const { alias, db, teller, audit, finish } = await startBank();
  await audit.advance();
  await teller.insert(db, 2);
  await tilde.run('reset', { alias, to: `${alias}:${audit.heads.at(-1) + 1}` });
  expect(await finish()).toEqual([expect.stringContaining('gave a state that the branch never had')]);
});

test('history that cannot be read is found', async () => {
  const { alias, finish } = await startBank();
  await tilde.head(alias);
  await tilde.run('gc', { project: alias.split('~')[0], retention: '0' });
  expect(await finish()).toEqual([expect.stringMatching(/cannot be read.*reclaimed/)]);
});

test("another branch's write is found, unless a merge can have brought it", async () => {
  const { api, alias, db, teller, audit, finish } = await startBank();
  const other = new Teller(`${alias.split('~')[0]}~other`, 1, teller.ledger);
  await other.insert(db);
  await other.insert(db);
  audit.admit(new Audit(api, new Teller(other.alias, 1, Object.assign(new Ledger(), { issued: 2 })), 0, () => {}));
  expect(await finish()).toContainEqual(expect.stringContaining("0000000003/other, which is another branch's write"));
  expect((await finish()).filter((problem) => problem.includes('another branch'))).toHaveLength(1);
});

test('a suspended TTL that runs is found', async () => {
  const { db, teller, audit, finish } = await startBank();
  audit.suspended = true;
  await teller.openSession(db);
  await db.collection('sessions').deleteMany({});
  expect(await finish()).toEqual([expect.stringContaining('its suspended TTL deleted a document')]);
});

test("a write in a pin's working copy is found", async () => {
  const bank = await startBank();
  const pin = await pinOf(bank);
  expect([await readPin(bank.context, pin), bank.problems]).toEqual([true, []]);
  const { database } = tilde.parts.journal.get("SELECT database FROM copies WHERE role = 'past' ORDER BY id DESC");
  await tilde.direct.db(database).collection('receipts').insertOne({ _id: 'late' });
  await readPin(bank.context, pin);
  expect(bank.problems).toEqual([expect.stringContaining('no longer has its first hash')]);
});

test('a cursor on a pin that is killed is found', async () => {
  const bank = await startBank();
  await bank.teller.insert(bank.db, 300);
  const pin = await pinOf(bank);
  await readPin(bank.context, pin, async () => {
    const { database } = tilde.parts.journal.get("SELECT database FROM copies WHERE role = 'past' ORDER BY id DESC");
    await tilde.direct.db(database).collection('receipts').drop();
  });
  expect(bank.problems).toEqual([expect.stringContaining(`A cursor on ${pin.ref} was ended`)]);
});

test('code 13 is a problem, and an outage is none', () => {
  const problems = [];
  const context = { report: (problem) => problems.push(problem), count() {} };
  for (const code of [13, 91, undefined]) judge(context, 'bank~main', { code, message: 'No.' });
  expect(problems).toEqual(['bank~main: a valid login got code 13: No.']);
});
