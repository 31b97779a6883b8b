// A copy is moved or handed on only if nothing can still write to it, and one that is in use keeps its routes.
import { afterAll, expect, test, vi } from 'vitest';
import { allCopies, copiesOf, copyIn, transition } from '../../src/copies/copy.ts';
import { backgroundTask } from '../../src/copies/parts.ts';
import { tendSpares } from '../../src/copies/spares.ts';
import { tidyCopies } from '../../src/copies/tidy.ts';
import { projectNamed } from '../../src/history/projects.ts';
import { all, numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { startMongod } from '../support/mongod.ts';
import { SOON } from '../support/secured.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

const mongod = await startMongod();
const tilde = await startTilde({ upstream: mongod.uri });
afterAll(() => tilde.stop().then(() => mongod.stop()));
const admin = mongod.client.db('admin');
const c = (ref) => tilde.db(ref).collection('c');
const projectOf = (alias) => alias.split('~')[0];
const databaseOf = async (alias) => (await tilde.run('checkout', { alias })).database;
const exists = async (name) => (await admin.admin().listDatabases({ filter: { name } })).databases.length > 0;
const physicalTtl = async (alias) =>
  (await (await tilde.physical(alias)).collection('c').indexes())[1].expireAfterSeconds;

async function filled() {
  const main = await tilde.project();
  await c(main).insertMany(numbered(10));
  return main;
}

test("each of a suite's workers finds a spare, and most of those go once it has ended", async () => {
  const project = projectOf(await filled());
  const round = async () => {
    const boxes = await Promise.all(numbered(5).map(() => tilde.run('sandbox.create', { project })));
    for (const { alias } of boxes) await tilde.run('branch.delete', { alias });
    return boxes.map(({ database }) => database).sort((a, b) => a.localeCompare(b));
  };
  const databases = await round();
  const { journal } = tilde.parts;
  const { project: id } = copyIn(journal, databases[0]);
  const tend = () => tendSpares(tilde.parts, id, backgroundTask(tilde.parts));
  await tend();
  expect(await round()).toEqual(databases);
  journal.run('UPDATE copies SET changedAt = changedAt - 600000 WHERE project = ?', id);
  await tend();
  expect(databases.filter((database) => copyIn(journal, database)?.role === 'spare')).toHaveLength(2);
});

test('a spare that a sandbox has just taken is replaced only if it does not come back soon', async () => {
  const project = projectOf(await filled());
  await tilde.run('project.set', { name: project, spares: 1 });
  const { journal } = tilde.parts;
  const { id } = projectNamed(journal, project);
  const sparesAfterTending = async () => {
    await tendSpares(tilde.parts, id, backgroundTask(tilde.parts));
    return copiesOf(journal, id, 'spare').length;
  };
  const setChangedAt = (time) => journal.run('UPDATE copies SET changedAt = ? WHERE project = ?', time, id);
  const [spare] = copiesOf(journal, id, 'spare');
  tilde.on('attached', () => journal.run('UPDATE copies SET changedAt = changedAt + 600000 WHERE id = ?', spare.id));
  await tilde.run('sandbox.create', { project });
  expect(await sparesAfterTending()).toBe(0);
  setChangedAt(Date.now() - 1000);
  expect(await sparesAfterTending()).toBe(1);
});

test('after a crash no live copy is moved or handed on, and after an orderly restart they are', async () => {
  const main = await filled();
  const to = String(await tilde.head(main));
  const [first, second, third] = [await tilde.fork(main), await tilde.fork(main), await tilde.fork(main)];
  const [kept, dropped, before] = [await databaseOf(first), await databaseOf(second), await databaseOf(main)];
  const resetMain = async () => {
    await c(main).insertOne({ _id: 'later' });
    await tilde.run('reset', { alias: main, to });
    expect(await all(c(main))).toEqual(numbered(10));
    return await databaseOf(main);
  };
  await tilde.restart();
  expect(await resetMain()).toBe(before);
  await tilde.run('branch.delete', { alias: first });
  expect(copyIn(tilde.parts.journal, kept)).toMatchObject({ role: 'spare' });

  await crash(tilde, 'moved', ['checkout', { alias: third }], { upstream: mongod.uri });
  const replacement = await resetMain();
  expect(replacement).not.toBe(before);
  expect(await resetMain()).toBe(replacement);
  await tilde.run('branch.delete', { alias: second });
  await expect.poll(async () => (await exists(dropped)) || (await exists(before)), SOON).toBe(false);
  await tilde.converges(main);
});

test('a write whose connection was lost lands in no other state, and the database that it brings back is dropped', async () => {
  const main = await filled();
  const to = String(await tilde.head(main));
  const database = await databaseOf(main);
  const data = { failCommands: ['update'], namespace: `${database}.c`, closeConnection: true };
  await admin.command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
  await expect(c(main).updateMany({}, { $set: { late: true } })).rejects.toThrow();
  await c(main).insertOne({ _id: 'later' });
  await tilde.run('reset', { alias: main, to });
  await expect.poll(() => copyIn(tilde.parts.journal, database), SOON).toBeUndefined();

  await mongod.client.db(database).collection('c').insertOne({ late: true });
  expect(await all(c(main))).toEqual(numbered(10));
  await tidyCopies(tilde.parts);
  await expect.poll(() => exists(database), SOON).toBe(false);
});

test("cursors on the past outlive other branches' deletion, GC and an orderly restart", async () => {
  const main = await filled();
  const { ref: pin } = await tilde.run('pin.create', { ref: main, name: 'kept' });
  await c(main).deleteOne({ _id: 0 });
  const position = `${main}:${await tilde.head(main)}`;
  await c(main).deleteOne({ _id: 1 });
  const [onPin, onPosition] = [pin, position].map((ref) => c(ref).find().batchSize(1));
  const readOn = async () => expect(await Promise.all([onPin.next(), onPosition.next()])).not.toContain(null);
  await readOn();
  await tilde.run('branch.delete', { alias: await tilde.fork(main) });
  await readOn();
  await tilde.run('pin.delete', { ref: (await tilde.run('pin.create', { ref: pin, name: 'other' })).ref });
  await readOn();
  await tilde.restart();
  await readOn();
  await tilde.run('gc', { project: projectOf(main), retention: '0s' });
  await readOn();
  await expect(c(position).findOne()).rejects.toThrow(/reclaimed/);
  expect([(await onPin.toArray()).length, (await onPosition.toArray()).length]).toEqual([5, 4]);

  const { project } = copyIn(tilde.parts.journal, await databaseOf(main));
  await tidyCopies(tilde.parts);
  await expect
    .poll(() => allCopies(tilde.parts.journal, 'past').filter((copy) => copy.project === project), SOON)
    .toHaveLength(1);
});

test('a reset, and its undo, leave each TTL as suspended as it was at the target', async () => {
  const main = await filled();
  await c(main).createIndex({ at: 1 }, { expireAfterSeconds: 5 });
  const earlier = String(await tilde.head(main));
  await tilde.db(main).command({ collMod: 'c', index: { name: 'at_1', expireAfterSeconds: 60 } });
  const alias = await tilde.fork((await tilde.run('pin.create', { ref: main, name: 'kept' })).ref);
  const start = String(await tilde.head(alias));
  await c(alias).dropIndex('at_1');
  await tilde.run('reset', { alias, to: start });
  expect([await physicalTtl(alias), (await c(alias).indexes())[1].expireAfterSeconds]).toEqual([undefined, 60]);

  await tilde.db(alias).command({ collMod: 'c', index: { name: 'at_1', expireAfterSeconds: 60 } });
  const { operation } = await tilde.run('reset', { alias, to: earlier });
  expect([await physicalTtl(alias), (await c(alias).indexes())[1].expireAfterSeconds]).toEqual([undefined, 5]);
  await tilde.run('op.undo', { id: operation });
  expect(await physicalTtl(alias)).toBe(60);
  await tilde.converges(alias);
});

test.each([
  ['a dropped index', (alias) => c(alias).dropIndex('at_1')],
  ['a dropped collection', (alias) => c(alias).drop()],
  [
    'a new expiry',
    (alias) => tilde.db(alias).command({ collMod: 'c', index: { name: 'at_1', expireAfterSeconds: 9 } }),
  ],
])('an undo of %s brings a suspended TTL back suspended', async (_, change) => {
  const main = await filled();
  await c(main).createIndex({ at: 1 }, { expireAfterSeconds: 5 });
  const alias = await tilde.fork((await tilde.run('pin.create', { ref: main, name: 'kept' })).ref);
  const start = await tilde.head(alias);
  await change(alias);
  const { operation } = await tilde.run('undo', { alias, from: String(start + 1) });
  const ttls = async () => [await physicalTtl(alias), (await c(alias).indexes())[1].expireAfterSeconds];
  expect(await ttls()).toEqual([undefined, 5]);
  await tilde.run('op.undo', { id: (await tilde.run('op.undo', { id: operation })).operation });
  expect(await ttls()).toEqual([undefined, 5]);
  await tilde.converges(alias);
});

test("a copy is not moved after one of Tilde's own writes to it went unanswered", async () => {
  const main = await filled();
  await c(main).createIndex({ n: 1 });
  const to = await tilde.head(main);
  await c(main).dropIndex('n_1');
  const database = await databaseOf(main);
  const data = { failCommands: ['createIndexes'], closeConnection: true };
  await admin.command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
  // The build before the gate goes unanswered, and is sent again.
  await tilde.run('undo', { alias: main, from: String(to + 1) });
  await tilde.run('reset', { alias: main, to: String(to) });
  expect(await databaseOf(main)).not.toBe(database);
  await tilde.converges(main);
});

test('a copy that cannot settle is quarantined alone, is shown, and stops no start', async () => {
  const main = await filled();
  await c(main).createIndex({ at: 1 }, { expireAfterSeconds: 60 });
  const [healing, released] = [await tilde.fork(main), await tilde.fork(main)];
  const data = { failCommands: ['collMod'], errorCode: 72 };
  await admin.command({ configureFailPoint: 'failCommand', mode: 'alwaysOn', data });
  for (const alias of [healing, released])
    await expect(tilde.run('checkout', { alias })).rejects.toThrow(/quarantined/);
  await tilde.restart();
  await expect(c(healing).findOne()).rejects.toThrow(/quarantined/);
  expect(await tilde.run('status', { alias: healing })).toMatchObject({
    capture: 'degraded',
    problem: expect.stringContaining('tilde release'),
  });
  expect((await tilde.run('doctor')).checks).toContainEqual(
    expect.objectContaining({ name: 'capture', outcome: 'warning', detail: `${healing} is degraded.` }),
  );
  expect(await c(main).countDocuments()).toBe(10);
  expect(await tilde.run('release', { alias: released })).toMatchObject({ database: null });

  await admin.command({ configureFailPoint: 'failCommand', mode: 'off' });
  await tidyCopies(tilde.parts);
  await expect.poll(() => tilde.run('status', { alias: healing }), SOON).toMatchObject({ capture: 'ok' });
  for (const alias of [healing, released]) expect(await physicalTtl(alias)).toBe(60);
});

test('an adopted database is guarded from the first request after a start', async () => {
  const database = uniqueName('legacy');
  await mongod.client.db(database).collection('c').insertOne({});
  await tilde.run('branch.protect', { alias: await tilde.project({ adopt: database }) });
  let refusal;
  tilde.on('listening', async () => {
    refusal = await vi.waitFor(
      () =>
        tilde
          .db(database)
          .dropDatabase()
          .catch((error) => (error.code === 115 ? error : Promise.reject(error))),
      SOON,
    );
  });
  await tilde.restart();
  expect(refusal.message).toMatch(/protected/);
});

test('a change of role that the state machine does not have is a bug, and changes nothing', async () => {
  const { journal } = tilde.parts;
  const live = copyIn(journal, await databaseOf(await tilde.project()));
  expect(() => transition(journal, live, 'spare')).toThrow('cannot go from live to spare');
  expect(() => transition(journal, live, 'moving')).toThrow('only at a marker');
  expect(copyIn(journal, live.database)).toEqual(live);
});
