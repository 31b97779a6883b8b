import { MongoClient } from 'mongodb';
import { afterAll, expect, test } from 'vitest';
import { operations } from '../../src/operations/table/index.ts';
import { reportOn } from '../../src/surfaces/action/report.ts';
import { ROUTES } from '../../src/surfaces/action/server.ts';
import { numbered } from '../support/contents.ts';
import { startTilde } from '../support/tilde.ts';
import { startGitHub } from './github.ts';

const tilde = await startTilde();
afterAll(tilde.stop);

async function repository() {
  const main = await tilde.project();
  const [from] = main.split('~');
  await tilde
    .db(main)
    .collection('orders')
    .insertMany(numbered(3, () => ({ email: 'private@example.com' })));
  const { token } = await tilde.run('token.create', { name: from, role: 'develop', project: [from] });
  return { ...(await startGitHub()), inputs: { server: tilde.adminUrl, token, from }, alias: `${from}~pr-42` };
}

const asShown = (markdown) => markdown.replace(/<\/?code>/g, '').replace(/&#(\d+);/g, (_, n) => String.fromCharCode(n));

test('a pull request gets a fresh branch on each run and one comment, and loses the branch when it closes', async () => {
  const { job, comments, inputs, alias } = await repository();
  // A person's copy of the mark, and enough talk that the action's own comment is on the second page.
  const theirs = numbered(100).map((_, id) => ({ id, body: `<!-- tilde ${alias} -->\n`, user: { type: 'User' } }));
  comments.push(...structuredClone(theirs));
  async function steps({ MONGODB_URI }) {
    await using client = new MongoClient(MONGODB_URI);
    await client.db().createCollection('audit', { validator: { who: 'private' } });
    const orders = client.db().collection('orders');
    await orders.createIndex({ email: 1 }, { partialFilterExpression: { email: 'private' } });
    await orders.updateMany({}, { $set: { note: 'private' } });
    await orders.insertOne({ _id: 'private' });
  }
  const first = await job(inputs, { steps });
  expect(first, first.log).toMatchObject({ failed: false, outputs: { alias } });
  const { body } = comments[100];
  expect(body).toContain(first.summary.trim());
  for (const line of [
    '- audit: collection created',
    '- audit: option validator added',
    '- orders: index email_1 added, on {"email":1}, with partialFilterExpression',
    '| orders | 1 | 3 | 0 |',
  ])
    expect(asShown(body)).toContain(line);
  expect(asShown(body) + first.log).not.toContain('private');

  await job({ ...inputs, fresh: 'false' });
  expect(comments[100].body).toBe(body);
  await job(inputs);
  expect(comments[100].body).toContain('No document has changed.');

  expect(await job(inputs, { state: 'closed' })).toMatchObject({ failed: false, outputs: {} });
  await expect(tilde.run('status', { alias })).rejects.toMatchObject({ code: 'NOT_FOUND' });
  expect(comments).toEqual([...theirs, expect.objectContaining({ body: expect.stringMatching(/is removed\.$/) })]);
});

test('a refused comment fails no job, and neither bad input nor closing costs a branch that is kept', async () => {
  const { job, comments, inputs, alias } = await repository();
  const refused = await job({ ...inputs, 'github-token': 'read-only' });
  expect(refused).toMatchObject({ failed: false, log: expect.stringMatching(/::warning::.*pull-requests: write/) });
  expect(comments).toEqual([]);
  await tilde.db(alias).collection('c').insertOne({});

  const bad = await job({ ...inputs, env: 'A\n::notice::B' });
  expect(bad).toMatchObject({ failed: true, log: expect.stringMatching(/^::add-mask::.*\n::error::.*\n$/) });
  for (const wrong of [{ ttl: '90d' }, { name: 'a -->' }])
    expect((await job({ ...inputs, ...wrong })).failed).toBe(true);
  await tilde.run('sandbox.keep', { alias });
  expect((await job(inputs)).failed).toBe(true);
  expect((await job(inputs, { state: 'closed' })).log).toContain('stays');
  expect(await tilde.db(alias).collection('c').countDocuments()).toBe(1);
});

test('what a job leaves on the branch blocks no later run, and a branch that is kept loses nothing', async () => {
  const { job, comments, inputs, alias } = await repository();
  const { from: project } = inputs;
  async function steps() {
    await tilde.run('pin.create', { ref: alias, name: 'seeded' });
    await tilde.run('sandbox.create', { project, name: 'test', from: alias });
  }
  // Opened, pushed to, closed and opened again.
  for (const options of [{ steps }, { steps }, { state: 'closed' }, { steps }]) {
    const { failed, log } = await job(inputs, options);
    expect([failed, log]).toEqual([false, expect.not.stringMatching(/::(?:warning|notice)/)]);
  }
  expect(comments).toEqual([expect.objectContaining({ body: expect.not.stringContaining('is removed') })]);

  await tilde.run('branch.create', { alias: `${project}~kept`, from: `${project}~test` });
  expect(await job(inputs, { state: 'closed' })).toMatchObject({
    failed: false,
    log: expect.stringContaining('stays'),
  });
  expect((await tilde.run('branch.list', { project })).branches).toHaveLength(4);
  expect((await tilde.run('pin.list', { project })).pins).toHaveLength(1);
});

test("a run whose branch a later one has replaced leaves that one's comment, and a fork's run says what it lacks", async () => {
  const { job, comments, inputs, alias } = await repository();
  async function steps() {
    await job(inputs);
    await tilde.db(alias).collection('c').insertOne({});
  }
  const overtaken = await job(inputs, { steps });
  expect(overtaken).toMatchObject({ failed: false, summary: '', log: expect.stringMatching(/::warning::.*replaced/) });
  expect(comments).toEqual([expect.objectContaining({ body: expect.stringContaining('No document has changed.') })]);
  expect(await job({ ...inputs, token: '' })).toMatchObject({ failed: true, log: expect.stringContaining('a fork') });
});

test('names stay text, and a report fits in a comment', () => {
  const name = '`|</code>@all [a](b) *c* #1\n# d'.repeat(10);
  const counts = { added: 1, modified: 0, removed: 0 };
  const collection = { name, change: 'renamed', renamedFrom: name, options: [{ name }], indexes: [], ...counts };
  const report = reportOn('a~b', 'c0ffee', { summary: counts, collections: numbered(5000).map(() => collection) });
  expect(report.length).toBeLessThan(60_000);
  expect(report.match(/And [\d,]+ more/g)).toHaveLength(2);
  expect(asShown(report)).toContain('`|</code>@all [a](b) *c* #1\\u000a# d');
  expect(report.replace(/<code>(?:[\w …]|&#\d+;)*<\/code>/g, '')).not.toMatch(/[`<@[*]|# d/);
});

test('its routes are those of the table', () => {
  expect(operations).toMatchObject(ROUTES);
});
