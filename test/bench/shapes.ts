// Times a day's operations through each surface, on data of shapes that nothing was tuned to.
import { execFile } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { promisify } from 'node:util';
import { Binary, EJSON, UUID } from 'bson';
import { readToken } from '../../src/base/state/token.ts';
import { operations } from '../../src/operations/table/index.ts';
import { INDEXES, order, scattered } from './documents.ts';
import { figure } from './report.ts';
import { launcher, startServer, timed } from './rig.ts';

const CHANGES = 100;
const BATCH_BYTES = 8e6;
const digest = (n) => createHash('md5').update(String(n)).digest();
const FIELDS = ['status', 'customer.name', 'address.city', 'lines.sku', 'placedAt'];
const TWENTY = FIELDS.flatMap((a) => FIELDS.filter((b) => a !== b).map((b) => ({ key: { [a]: 1, [b]: 1 } })));

/** `count` is the number of documents in all. */
const shapesOf = (count) => ({
  Small: { count: 1000 },
  'Documents of 200 KB': { count: count / 100, padding: 200_000 },
  'String keys': { count, idOf: (n) => `customer/${digest(n).toString('hex')}@example.com` },
  'UUID keys': { count, idOf: (n) => new UUID(digest(n)) },
  'Twenty indexes': { count: count / 2, indexes: TWENTY },
  '1,000 collections': { count: count / 2, collections: 1000 },
});

function dataOf({ count, padding = 0, idOf = (n) => n, indexes = INDEXES, collections = 1 }) {
  const each = count / collections;
  const documentOf = (n, version = 0) => ({
    ...order(n, version),
    _id: idOf(n),
    padding: new Binary(randomBytes(padding)),
  });
  const batch = Math.floor(BATCH_BYTES / (500 + padding));
  return {
    idOf,
    documentOf,
    async fill(db) {
      for (let c = 0; c < collections; c++) {
        await db.collection(`c${c}`).createIndexes(indexes);
        for (let from = 0; from < each; from += batch) {
          const documents = Array.from({ length: Math.min(batch, each - from) }, (_, n) => documentOf(from + n));
          await db.collection(`c${c}`).insertMany(documents);
        }
      }
    },
    change: (db, seed) =>
      db
        .collection('c0')
        .updateMany({ _id: { $in: scattered(Math.min(CHANGES, each), each, seed).map(idOf) } }, { $set: { seed } }),
  };
}

function argumentsOf(name, input) {
  const text = (key, value) => (/^(id|put)$/.test(key) ? EJSON.stringify(value, { relaxed: false }) : String(value));
  const { positional = [] } = operations[name];
  const flags = Object.entries(input).filter(([key]) => !positional.includes(key));
  return [
    ...name.split('.'),
    ...positional.flatMap((key) => (key in input ? String(input[key]) : [])),
    ...flags.flatMap(([key, value]) => (value === true ? `--${key}` : [`--${key}`, text(key, value)])),
  ];
}

function surfacesOf(server) {
  const token = readToken(server.stateDir);
  return {
    REST: server.run,
    '`runCommand`': (name, input) => server.client.db('admin').command({ tilde: name, ...input, token }),
    async CLI(name, { put, ...input }) {
      const args = [...argumentsOf(name, input), ...(put ? ['--put', '-'] : []), '--state-dir', server.stateDir];
      const running = promisify(execFile)(process.execPath, [launcher, ...args, '--json'], { maxBuffer: 2 ** 28 });
      running.child.stdin.end(put && EJSON.stringify(put, { relaxed: false }));
      return JSON.parse((await running).stdout);
    },
  };
}

/** Returns the milliseconds of each step, by its name. */
async function day(server, call, data, project, seed) {
  const ms = {};
  async function step(name, input, label = `\`${name.replace('.', ' ')}\``) {
    let result;
    ms[label] = await timed(async () => (result = await call(name, input)));
    return result;
  }
  const alias = `${project}~day${seed}`;
  const one = { collection: 'c0', id: data.idOf(1) };
  const { base } = await step('branch.create', { alias });
  await step('write', { alias, collection: 'c0', put: [data.documentOf(1, seed)] }, '`write`, not live');
  await step('checkout', { alias });
  await data.change(server.client.db(alias), seed);
  const { head } = await step('status', { alias });
  await step('write', { alias, collection: 'c0', put: [data.documentOf(2, seed)] }, '`write`, live');
  await step('log', { ref: alias });
  await step('log', { ref: alias, ...one }, '`log --id`');
  await step('show', { ref: alias, collection: 'c0' });
  await step('show', { ref: alias, ...one }, '`show --id`');
  await step('diff', { ref: alias });
  const { plan } = await step('merge.preview', { alias });
  await step('merge.changes', { plan });
  const { operation } = await step('merge.apply', { plan });
  await step('op.undo', { id: operation });
  await step('undo', { alias, from: String(head - 50) });
  await step('pin.create', { ref: alias, name: 'kept' });
  await step('snapshot.create', { ref: alias });
  await step('reset', { alias, to: `${alias}:${base}` });
  await step('pin.delete', { ref: `${alias}:kept` });
  await step('verify', { alias });
  await step('release', { alias });
  await step('branch.delete', { alias });
  await step('gc', { project, retention: '0s' });
  await step('backup', { destination: `${server.stateDir}-backup` });
  await step('doctor', {});
  return ms;
}

async function measure(mongod, shape) {
  await using server = await startServer(mongod);
  const data = dataOf(shape);
  const { main, name } = await server.project();
  await data.fill(server.client.db(main));
  await server.run('snapshot.create', { ref: main });
  const bySurface = {};
  for (const [seed, [surface, call]] of Object.entries(surfacesOf(server)).entries()) {
    await server.stallMs();
    bySurface[surface] = await day(server, call, data, name, seed + 1);
    bySurface[surface]['Longest stall'] = await server.stallMs();
    fs.rmSync(`${server.stateDir}-backup`, { recursive: true });
  }
  await server.run('project.delete', { name, yes: true });
  return bySurface;
}

export async function* shapeTables(mongod, { events }, only) {
  const shapes = Object.entries(shapesOf(events)).filter(([name]) => only.test(name));
  const columns = [];
  for (const [, shape] of shapes) columns.push(await measure(mongod, shape));
  for (const [surface, steps] of Object.entries(columns[0])) {
    yield [
      `| ${surface}, ms | ${shapes.map(([name]) => name).join(' | ')} |`,
      `|---|${'--:|'.repeat(shapes.length)}`,
      ...Object.keys(steps).map(
        (step) => `| ${step} | ${columns.map((of) => figure(of[surface][step])).join(' | ')} |`,
      ),
      '',
    ].join('\n');
  }
}
