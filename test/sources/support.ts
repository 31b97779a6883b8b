import { expect } from 'vitest';
import { contents } from '../support/contents.ts';
import { loginUri } from '../support/secured.ts';
import { uniqueName } from '../support/tilde.ts';

export const SOON = { timeout: 30_000, interval: 20 };

/** A fork that is built now must equal the source, byte for byte. */
export async function expectFollowed(tilde, main, db) {
  const fork = await tilde.fork(main);
  expect(await contents(tilde.db(fork))).toEqual(await contents(db));
  await tilde.run('branch.delete', { alias: fork });
}

export const nameOf = (alias) => alias.split('~')[0];

export const gapsOf = async (tilde, alias) => (await tilde.run('status', { alias })).gaps;

/** Runs `work` while nothing is followed for that project. */
export async function unfollowed(tilde, main, work) {
  const { id } = tilde.parts.journal.get("SELECT id FROM projects WHERE name = ? AND stage = 'ready'", nameOf(main));
  using _paused = await tilde.parts.followers.pause(id);
  return await work();
}

/** The URI of a database of the source, for a user who lives in `admin`. */
export function uriFor(source, user, { databaseName }) {
  const uri = loginUri(source.anonymousUri, user, databaseName);
  return `${uri}${uri.includes('?') ? '&' : '?'}authSource=admin`;
}

/** The same for a new user, who has these roles on that database. */
export async function uriWith(source, db, ...roles) {
  const user = uniqueName('u');
  const granted = roles.map((role) => ({ role, db: db.databaseName }));
  await source.addUser(user, granted);
  return uriFor(source, user, db);
}

/** `shop.c` has its documents with a negative `k` on one shard, and the rest on the other. */
export async function shardedShop({ root }) {
  const [admin, db] = [root.db('admin'), root.db('shop')];
  await admin.command({ enableSharding: 'shop', primaryShard: 'a' });
  await admin.command({ shardCollection: 'shop.c', key: { k: 1 } });
  await admin.command({ split: 'shop.c', middle: { k: 0 } });
  await admin.command({ moveChunk: 'shop.c', find: { k: 1 }, to: 'b' });
  return { db, c: db.collection('c') };
}
