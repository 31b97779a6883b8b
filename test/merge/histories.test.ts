// Seeded histories through a real server. The model keeps commits as Git would, each with a whole copy of its state.
import { expect, test } from 'vitest';
import { dice as diceFor } from '../history/samples.ts';
import { set, useTilde } from './branching.ts';

const t = useTilde();
const SEED = Number(process.env.TILDE_TEST_SEED ?? 1);
const STEPS = 40;

/** A state maps an `_id` to its fields, which hold text. */
const commitOf = (state, ...parents) => ({ state, parents });
const reach = (commit, seen = new Set()) =>
  seen.has(commit) ? seen : commit.parents.reduce((all, parent) => reach(parent, all), seen.add(commit));

function basesOf(a, b) {
  const shared = [...reach(a).intersection(reach(b))];
  return shared.filter((commit) => !shared.some((other) => other !== commit && reach(other).has(commit)));
}

const isSame = (a, b) => JSON.stringify(a, ['a', 'b']) === JSON.stringify(b, ['a', 'b']);

function merged(base, ours, theirs, decide) {
  if (isSame(base, ours)) return theirs;
  if (isSame(base, theirs) || isSame(ours, theirs)) return ours;
  if (typeof ours !== 'object' || typeof theirs !== 'object') return decide(ours, theirs);
  return mergedFields(base ?? {}, ours, theirs, decide);
}

function mergedFields(base, ours, theirs, decide) {
  const names = Object.keys({ ...ours, ...theirs });
  const fields = names.map((name) => [name, merged(base[name], ours[name], theirs[name], decide)]);
  return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
}

async function write({ branch, dice }) {
  const [_id, fields] = [dice.below(4), { [dice.pick(['a', 'b'])]: dice.pick(['x', 'y', 'z']) }];
  const { [_id]: old, ...state } = branch.head.state;
  const docs = t.docs(branch.alias);
  if (old && dice.oneIn(4)) {
    await docs.deleteOne({ _id });
  } else {
    state[_id] = { ...old, ...fields };
    if (isSame(old, state[_id])) return;
    await (old ? set(docs, _id, fields) : docs.insertOne({ _id, ...fields }));
  }
  branch.head = commitOf(state, branch.head);
}

async function merge({ branch, branches, dice }) {
  const source = dice.pick(branches.filter((other) => other !== branch));
  const [strategy, old] = [dice.pick(['ours', 'theirs']), branch.head];
  const [base, ...others] = basesOf(old, source.head);
  // Several bases are the pure model's business.
  if (others.length > 0 || base === source.head) return;
  let conflicts = 0;
  const decide = (ours, theirs) => (++conflicts && strategy === 'ours' ? ours : theirs);
  const state = mergedFields(base.state, old.state, source.head.state, decide);
  const applied = await t.merge(source.alias, branch.alias, strategy);
  expect(applied.conflicts).toBe(conflicts);
  if (dice.oneIn(4)) {
    await t.run('op.undo', { id: applied.operation });
    branch.head = commitOf(old.state, old);
  } else {
    branch.head = commitOf(state, old, source.head);
  }
}

/** Some writes and merges are taken back at once, by an undo or by a reset. */
async function mistake(game) {
  const { branch, dice } = game;
  const [old, lsn] = [branch.head, await t.head(branch.alias)];
  await write(game);
  await merge(game);
  if ((await t.head(branch.alias)) === lsn) return;
  if (dice.oneIn(2)) await t.run('undo', { alias: branch.alias, from: lsn + 1 });
  else await t.run('reset', { alias: branch.alias, to: String(lsn) });
  branch.head = commitOf(old.state, old);
}

async function replace({ branches, dice }) {
  await t.run('branch.delete', { alias: branches.splice(1 + dice.below(2), 1)[0].alias });
  branches.push({ alias: await t.fork(branches[0].alias), head: branches[0].head });
}

const collect = ({ branch }) => t.gc(branch.alias);

test.each([1, 2, 3])('history %i ends as the model does', async (number) => {
  const dice = diceFor(SEED * 100 + number);
  const [main, fix] = await t.forked((db) => db.createCollection('docs'));
  const root = commitOf({});
  const branches = [main, fix, await t.fork(main)].map((alias) => ({ alias, head: root }));
  const steps = [...Array(8).fill(write), ...Array(4).fill(merge), mistake, mistake, replace, collect];
  const played = [];
  for (let count = 0; count < STEPS; count++) {
    const [step, branch] = [dice.pick(steps), dice.pick(branches)];
    played.push(`${step.name} ${branches.indexOf(branch)}`);
    await step({ branch, branches, dice });
    for (const { alias, head } of branches) {
      const { documents } = await t.run('show', { ref: alias, collection: 'docs' });
      const state = Object.fromEntries(documents.map(({ _id, ...fields }) => [_id, fields]));
      expect(state, played.join(', ')).toEqual(head.state);
    }
  }
  await t.converges(main);
});
