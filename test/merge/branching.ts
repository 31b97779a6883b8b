// What the tests of merges, undo and the journal share: one server for a file, and a fresh project for each test.
import { afterAll, beforeAll, expect } from 'vitest';
import { all, contents } from '../support/contents.ts';
import { startTilde, uniqueName } from '../support/tilde.ts';

/** Returns the file's server, with shorthands. It is ready once the tests run. */
export function useTilde(options = async () => ({})) {
  const tilde: any = {
    /** `docs(alias)` is the collection that most tests use. */
    docs: (alias, name = 'docs') => tilde.db(alias).collection(name),
    read: (alias, name = 'docs') => all(tilde.docs(alias, name)),
    contents: (alias) => contents(tilde.db(alias)),
    preview: (alias, into = undefined) => tilde.run('merge.preview', { alias, into }),
    apply: ({ plan }, more = {}) => tilde.run('merge.apply', { plan, ...more }),
    resolve: ({ plan }, choices) => tilde.run('merge.resolve', { plan, ...choices }),
    gc: (alias, more = {}) => tilde.run('gc', { project: alias.split('~')[0], retention: '0s', ...more }),
    /** The newest operation of a name. */
    latest: async (wanted) => (await tilde.run('op.list')).operations.find(({ name }) => name === wanted),
    /** Cancels an online change as Ctrl-C does, after its first batch. Returns the operation. */
    async interrupted(name, input) {
      const request = new AbortController();
      tilde.on('online batch', () => request.abort());
      await refusal(tilde.run(name, { ...input, online: true }, request.signal), 'CANCELLED', /stopped after 64 of/);
      return (await tilde.latest(name)).id;
    },
    /** Previews and applies. Without a strategy there must be no conflict. */
    async merge(alias, into = undefined, strategy = undefined) {
      const plan = await tilde.preview(alias, into);
      if (!strategy) expect(plan.items).toEqual([]);
      return await tilde.apply(plan, { strategy });
    },
    /** A project whose main holds these documents, or whatever a function puts into its database. */
    async seeded(seed) {
      const main = await tilde.project();
      await fill(tilde.db(main), seed);
      return main;
    },
    /** The same, and a fork of it. */
    async forked(seed) {
      const main = await tilde.seeded(seed);
      return [main, await tilde.fork(main)];
    },
    /** The same in a database of the user's own, which is returned too. */
    async adopted(seed) {
      const db = tilde.direct.db(uniqueName('own'));
      await fill(db, seed);
      return [await tilde.project({ adopt: db.databaseName }), db];
    },
  };
  beforeAll(async () => void Object.setPrototypeOf(tilde, await startTilde(await options())));
  afterAll(() => tilde.stop());
  return tilde;
}

const fill = (db, seed) => (Array.isArray(seed) ? db.collection('docs').insertMany(seed) : seed(db));

export const refusal = (promise, code, message = /./) =>
  expect(promise).rejects.toMatchObject({ code, message: expect.stringMatching(message) });

export const set = (collection, _id, fields) => collection.updateOne({ _id }, { $set: fields });

export const ids = (documents) => documents.map(({ _id }) => _id);
