// A server on a deployment that demands a login, for all the tests of a file.
import { MongoClient } from 'mongodb';
import { afterAll, onTestFinished } from 'vitest';
import { numbered } from './contents.ts';
import { loginUri, startSecured } from './secured.ts';
import { startTilde, uniqueName } from './tilde.ts';

export const REFUSED = { code: 13 };
export const c = (client, alias) => client.db(alias).collection('c');

export function connect(uri) {
  const client = new MongoClient(uri);
  onTestFinished(() => client.close());
  return client;
}

/** `root` goes through the proxy. `filledProject` makes a project with so many `documents` in `c`. */
export async function useLogins({ documents }) {
  await using stack = new AsyncDisposableStack();
  const upstream = stack.use(await startSecured());
  const tilde = stack.use(await startTilde({ upstream: upstream.uri }));
  const root = stack.use(new MongoClient(loginUri(tilde.uri, 'root')));
  const owned = stack.move();
  afterAll(() => owned.disposeAsync());

  /** A new user with these roles, logged in through the proxy and past it. */
  async function userWith(roles, database = '', server = tilde) {
    const user = uniqueName('u');
    await upstream.addUser(user, roles);
    const client = connect(loginUri(server.uri, user, database));
    return { user, client, direct: connect(loginUri(upstream.anonymousUri, user)) };
  }
  async function filledProject() {
    const main = await tilde.project();
    await c(root, main).insertMany(numbered(documents));
    return main;
  }
  return { upstream, tilde, root, userWith, filledProject };
}
