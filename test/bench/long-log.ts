// `commands`, `blame` and filtered pages of `log` on a long history, against a short one.
import os from 'node:os';
import path from 'node:path';
import { recordCommands } from '../../src/history/authors/command-pages.ts';
import { signIfBusy } from '../../src/history/authors/sign-snapshots.ts';
import { findBranch } from '../../src/history/branches.ts';
import { takeSnapshot } from '../../src/history/documents/snapshots.ts';
import { createHistory } from '../../src/history/history.ts';
import { Journal } from '../../src/history/journal/journal.ts';
import { fileStore } from '../../src/history/store/file-store.ts';
import { appendTo } from '../../src/history/writer.ts';
import { bson, plain } from '../history/samples.ts';
import { interleave, startServer, timed } from './rig.ts';

const SHORT = 100_000;
/** The last snapshot lies so many entries below the head. */
const TAIL = 20_000;
const COMMIT = 2000;
const ACCOUNTS = 5000;
const CALLS = 50;

const originOf = (user, name, collection) => ({
  name,
  user,
  app: `${user}-app`,
  collections: [collection],
  shape: '{}',
});

/**
 * Each entry is a command of its own: by turns a new order, and an update to one of a few accounts. The accounts
 * were inserted by one command of a user who never writes again.
 */
async function fill(history, branch, entries) {
  const { journal } = history;
  // The server leaves a branch alone that has not been written to lately.
  const time = Date.now() - 3_600_000;
  const append = (work) =>
    journal.withoutSync(() =>
      appendTo(history, branch, (writer) => {
        writer.stamp = { time, txn: 0, actor: writer.branch.actor };
        return work(writer);
      }),
    );
  const [orders, accounts] = append((writer) => [writer.create(plain('orders')), writer.create(plain('accounts'))]);
  const [inserts, updates] = [originOf('web', 'insert', 'orders'), originOf('worker', 'update', 'accounts')];
  const loaded = append((writer) => {
    const first = writer.nextLsn;
    for (let _id = 0; _id < ACCOUNTS; _id++) writer.put(accounts, bson({ _id, plan: 'free', visits: 0 }));
    return [first, writer.nextLsn - 1];
  });
  recordCommands(history, branch, [{ origin: originOf('alice', 'insert', 'accounts'), time, runs: loaded }]);
  for (let done = 0; done < entries; done += COMMIT) {
    const commands = append((writer) =>
      Array.from({ length: COMMIT }, (_, at) => {
        const [n, lsn] = [(done + at) >> 1, writer.nextLsn];
        if (at % 2 === 0) writer.put(orders, bson({ _id: n, status: 'paid', total: n % 997 }));
        else writer.patch(accounts, bson({ _id: (n * 37) % ACCOUNTS, d: { u: { visits: n } } }));
        return { origin: at % 2 === 0 ? inserts : updates, time, runs: [lsn, lsn] };
      }),
    );
    journal.withoutSync(() => recordCommands(history, branch, commands));
    if (done + COMMIT === entries - TAIL) {
      const position = { branch, lsn: commands.at(-1).runs[1] };
      await takeSnapshot(history, position);
      await signIfBusy(history, position);
    }
  }
}

/** A server with a branch of so many entries, which go straight into its journal while it is stopped. */
async function serverWith(mongod, entries) {
  const server = await startServer(mongod);
  const ref = await server.fork((await server.run('project.create', { name: `long${entries}` })).alias);
  await server.stop();
  const journal = new Journal(path.join(server.stateDir, 'journal.db'));
  const history = createHistory({
    journal,
    store: fileStore(path.join(server.stateDir, 'cas')),
    spillDir: os.tmpdir(),
  });
  await fill(history, findBranch(journal, 1, ref.split('~')[1]).id, entries);
  journal.close();
  await server.start();
  const [rare] = (await server.run('commands', { ref, user: 'alice' })).commands;
  return Object.assign(server, { ref, entries, rare: rare.id });
}

/** Each gives an operation and its input for the nth call. */
const READS = {
  'A page of `commands`': () => ['commands', {}],
  '`commands --user`, of a rare old user': () => ['commands', { user: 'alice' }],
  '`commands --min-entries 1000`': () => ['commands', { minEntries: 1000 }],
  'A page of `log --user`': () => ['log', { user: 'web' }],
  'A page of `log --user`, of a rare old user': () => ['log', { user: 'alice' }],
  'A page of `log --command`, of an old command': ({ rare }) => ['log', { command: rare }],
  '`blame` of a document that is updated all the time': (_, n) => [
    'blame',
    { collection: 'accounts', id: (n * 101) % ACCOUNTS },
  ],
  '`blame` of a document that was written once': ({ entries }, n) => [
    'blame',
    { collection: 'orders', id: (n * 104_729) % (entries / 2) },
  ],
};

export async function* longLogRows(mongod, { rounds, documents }) {
  await using short = await serverWith(mongod, SHORT);
  await using long = await serverWith(mongod, 10 * documents);
  const against = `the same at ${SHORT.toLocaleString('en')}`;
  for (const [work, read] of Object.entries<any>(READS)) {
    const callMs = (server) => async (round) => {
      const calls = async () => {
        for (let n = round * CALLS; n < (round + 1) * CALLS; n++) {
          const [name, input] = read(server, n);
          const result = await server.run(name, { ref: server.ref, ...input });
          if (!(result.commands ?? result.entries ?? result.fields).at(-1)?.user)
            throw new Error(`${work} names nobody.`);
        }
      };
      return (await timed(calls)) / CALLS;
    };
    const samples = await interleave(rounds, callMs(long), callMs(short));
    yield {
      work: `${work}, at ${long.entries.toLocaleString('en')} entries`,
      against,
      unit: 'ms',
      most: 2,
      ...samples,
    };
  }
}
