import { expect, test } from 'vitest';
import { startTilde, uniqueName } from '../support/tilde.ts';

test('where the client named no database, a mapped one has its mapped name', async () => {
  const [project, mapped, shadowed] = [uniqueName(), uniqueName('App'), uniqueName('old')];
  const maps = [
    { database: mapped, alias: `${project}~main` },
    { database: shadowed, alias: `${project}~fix` },
  ];
  await using tilde = await startTilde({ projects: [project], maps });
  const [other, fix] = [await tilde.fork(`${project}~main`), await tilde.fork(`${project}~main`, 'fix')];
  for (const name of [mapped, shadowed, other]) await tilde.db(name).createCollection(project);
  const watch = async (filter) => {
    const stream = tilde.client.watch([{ $match: { 'ns.coll': project, ...filter } }]);
    await stream.tryNext();
    return stream;
  };
  const [all, byAlias] = [await watch({}), await watch({ 'ns.db': `${project}~main` })];
  // No client can reach this database under its name, so its events would pass for the branch's.
  await tilde.direct.db(shadowed).collection(project).insertOne({});
  for (const name of [`${project}~main`, fix, other]) await tilde.db(name).collection(project).insertOne({});
  const events = [await all.next(), await all.next(), await all.next()];
  expect(events.map(({ ns }) => ns.db)).toEqual([mapped, shadowed, other]);
  expect((await byAlias.next()).ns.db).toBe(`${project}~main`);
  await Promise.all([all.close(), byAlias.close()]);

  const admin = tilde.db('admin');
  expect((await admin.command({ top: 1 })).totals).toHaveProperty([`${mapped}.${project}`]);
  await tilde.db(mapped).command({ find: project, batchSize: 0, comment: project });
  const idle = [{ $currentOp: { idleCursors: true } }, { $match: { 'cursor.originatingCommand.comment': project } }];
  expect(await admin.aggregate(idle).toArray()).toMatchObject([{ ns: `${mapped}.${project}` }]);
});
