// Seeded histories through a real server. The model is a plain map from each position to what MongoDB itself showed
// there. Every later read of it, through whichever copy, must show the same or be refused as reclaimed.
import { expect, test } from 'vitest';
import { seeded } from '../bench/documents.ts';
import { contents, numbered } from '../support/contents.ts';
import { crash } from '../support/crashing.ts';
import { startTilde } from '../support/tilde.ts';

const FIRST_SEED = Number(process.env.TILDE_TEST_SEED ?? 1);
const STEPS = 45;

function writesOf(random, db) {
  const name = () => ['a', 'b', 'c'][random(3)];
  const c = db.collection(name());
  const options = [
    { capped: true, size: 4096, max: 3 },
    { collation: { locale: 'en', strength: 2 } },
    { viewOn: 'big', pipeline: [{ $limit: 1 }] },
  ];
  return [
    () =>
      c.insertMany(
        [
          { _id: random(9), n: random(9) },
          { _id: `k${random(9)}`, n: random(9) },
        ],
        { ordered: false },
      ),
    () => c.updateMany({}, { $inc: { n: 1 } }),
    () => c.deleteOne({}),
    () => db.collection('big').updateOne({ _id: random(1000) }, { $set: { n: -random(1e6) } }),
    () => c.createIndex({ n: 1 }, [{}, { unique: true }, { expireAfterSeconds: 60 }][random(3)]),
    () => c.dropIndexes(),
    () => c.rename(name(), { dropTarget: true }),
    () => c.drop().then(() => db.createCollection(c.collectionName, options[random(4)])),
    () => db.command({ collMod: name(), validator: { n: { $ne: random(9) } } }),
    () =>
      db
        .collection('big')
        .aggregate([{ $match: { _id: { $lt: 3 } } }, { $out: name() }])
        .toArray(),
  ];
}

test.each([0, 1, 2].map((n) => FIRST_SEED + n))('history %i', async (seed) => {
  const random = seeded(seed);
  const pick = (items) => items[random(items.length)];
  await using tilde = await startTilde({ maxCopies: 5 });
  const main = await tilde.project();
  const [project] = main.split('~');
  await tilde.db(main).collection('big').insertMany(numbered(1000));
  const states = new Map();
  const heads = new Map();
  const pins = new Set();
  let collected = false;
  async function note(alias) {
    heads.set(alias, await contents(tilde.db(alias)));
    states.set(`${alias}:${await tilde.head(alias)}`, heads.get(alias));
  }
  /** Returns whether it was done. Only history that GC may have taken, or these codes, may stop it. */
  const attempt = (work, ref, ...codes) =>
    work.then(
      () => true,
      (error) => {
        if (!codes.includes(error.code) && !(collected && !pins.has(ref) && /reclaimed/.test(error.message)))
          throw error;
        return false;
      },
    );
  const matches = async (ref, expected) => expect(await contents(tilde.db(ref)), ref).toEqual(expected);
  await note(main);

  async function write(alias) {
    await matches(alias, heads.get(alias));
    // MongoDB refuses many of these, as a write to a view, and that is part of the history too.
    for (let n = 0; n < 3; n++)
      await pick(writesOf(random, tilde.db(alias)))().catch((error) => expect(error.message).not.toMatch(/^tilde/));
    await note(alias);
  }
  async function fork(_alias, from, step) {
    if (await attempt(tilde.fork(from, `b${step}`), from)) heads.set(`${project}~b${step}`, states.get(from));
  }
  async function reset(alias, to) {
    if (await attempt(tilde.run('reset', { alias, to }), to, 'POSITION_INVALID')) heads.set(alias, states.get(to));
  }
  async function pin(_alias, ref, step) {
    const name = `${ref.split(':')[0]}:p${step}`;
    if (!(await attempt(tilde.run('pin.create', { ref, name: `p${step}` }), ref))) return;
    pins.add(name);
    states.set(name, states.get(ref));
  }
  async function remove(alias) {
    if (!(await attempt(tilde.run('branch.delete', { alias }), undefined, 'IN_USE', 'PROTECTED'))) return;
    heads.delete(alias);
    for (const ref of states.keys()) if (ref.startsWith(`${alias}:`)) states.delete(ref);
  }
  const read = (_alias, ref) => attempt(matches(ref, states.get(ref)), ref);
  const snapshot = (_alias, ref) => attempt(tilde.run('snapshot.create', { ref }), ref);
  const release = (alias) => tilde.run('release', { alias });
  const steps = [write, write, write, write, read, read, fork, reset, reset, pin, remove, snapshot, release];

  for (let step = 0; step < STEPS; step++) {
    const alias = pick([...heads.keys()]);
    if (step === 20) await release(alias).then(() => crash(tilde, 'moved', ['checkout', { alias }]));
    if (step === 30) collected = !!(await tilde.run('gc', { project, retention: '0s' }));
    await pick(steps)(alias, pick([...states.keys()]), step);
  }
  for (const ref of pins) await read(undefined, ref);
  for (const [alias, expected] of heads) await matches(alias, expected);
  expect((await tilde.run('verify')).problems).toEqual([]);
});
