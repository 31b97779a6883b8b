// Whatever catalog MongoDB accepts can be rebuilt, reset, merged and undone. What MongoDB lists is the judge.
// TILDE_TEST_SEEDS=1-200 runs more seeds.
import { BSON } from 'mongodb';
import { expect, onTestFailed, test } from 'vitest';
import { useTilde } from '../merge/branching.ts';
import { generator } from './generate.ts';

const t = useTilde();
const [first, last = first] = (process.env.TILDE_TEST_SEEDS ?? '1-2').split('-').map(Number);
const STEPS = 25;
const UNFORGETTABLE = { validationLevel: 'strict', validationAction: 'error', max: 2 ** 31 - 1 };

/** Without what a change in place cannot give back: defaults that MongoDB lists for good, and a capped order. */
function inPlace(contents) {
  const found = structuredClone(contents);
  for (const { type, options, documents } of Object.values<any>(found)) {
    for (const [name, value] of Object.entries(UNFORGETTABLE)) if (options[name] === value) delete options[name];
    if (type === 'timeseries') delete options.storageEngine;
    documents?.sort();
  }
  return found;
}

async function begin(seed) {
  const { accepted, ...random } = generator(seed);
  onTestFailed(() => console.log(accepted.map((each) => BSON.EJSON.stringify(each)).join('\n')));
  // Every other main is an adopted database, whose definitions come from listings and are never moved.
  const main = seed % 2 === 0 ? (await t.adopted(random.begin))[0] : await t.seeded(random.begin);
  const change = async (alias) => {
    await random.change(t.db(alias), STEPS);
    return { head: await t.head(alias), contents: await t.contents(alias) };
  };
  return { main, change, start: { head: await t.head(main), contents: await t.contents(main) } };
}

test.each(Array.from({ length: last - first + 1 }, (_, n) => first + n))('catalog %i', async (seed) => {
  const { main, change, start } = await begin(seed);
  const fork = await t.fork(main);
  expect(await t.contents(fork), 'rebuilt').toEqual(start.contents);

  const changed = await change(fork);
  const { operation } = await t.merge(fork);
  expect(inPlace(await t.contents(main)), 'merged').toEqual(inPlace(changed.contents));
  await t.run('op.undo', { id: operation });
  expect(inPlace(await t.contents(main)), 'merge undone').toEqual(inPlace(start.contents));

  await change(fork);
  const { reasons } = await t.run('undo', { alias: fork, from: String(changed.head + 1) });
  const coarser = reasons.filter(({ reason }) => reason.includes('finer again')).map(({ collection }) => collection);
  const reversible = (contents) => Object.entries(inPlace(contents)).filter(([name]) => !coarser.includes(name));
  expect(Object.fromEntries(reversible(await t.contents(fork))), 'undone').toEqual(
    Object.fromEntries(reversible(changed.contents)),
  );
  await t.run('reset', { alias: fork, to: `${fork}:${changed.head}` });
  expect(await t.contents(fork), 'reset').toEqual(changed.contents);

  // Whatever MongoDB would refuse of both sides' changes is a conflict in the preview, and ours settles it.
  const undoneAt = await t.head(main);
  const ours = await change(main);
  const plan = await t.preview(fork);
  await t.apply(plan, plan.conflicts > 0 ? { strategy: 'ours' } : {});
  // An undo beneath later changes skips what no longer fits.
  await t.run('undo', { alias: main, from: String(undoneAt + 1), to: String(ours.head) });
  await t.converges(main);
  const past = await t.contents(`${fork}:${changed.head}`);
  // The proxy shows a suspended TTL on the clustered index too, as MongoDB does from 7.0 on.
  for (const { indexes = [] } of t.parts.upstream.version[0] === 6 ? Object.values<any>(past) : []) {
    for (const index of indexes) if (index.clustered) delete index.expireAfterSeconds;
  }
  expect(past, 'in the past').toEqual(changed.contents);

  await t.run('reset', { alias: main, to: `${main}:${ours.head}` });
  expect(inPlace(await t.contents(main)), 'main reset').toEqual(inPlace(ours.contents));
  for (const alias of [main, fork]) expect((await t.run('verify', { alias })).problems).toEqual([]);
  await t.run('project.delete', { name: main.split('~')[0], yes: true });
});
