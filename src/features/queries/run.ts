// Runs a checked command on the working copy of a reference. It never uses Tilde's own login, and leaves nothing open.
import { type ClientSession, type Document, type MongoClient, MongoNetworkError } from 'mongodb';
import pLimit from 'p-limit';
import { splitCaller } from '../../base/callers.ts';
import { TildeError } from '../../base/errors.ts';
import { serveHead } from '../../copies/checkout.ts';
import { copiesOf } from '../../copies/copy.ts';
import type { Lent } from '../../copies/query-logins.ts';
import { Code, explain, isCode, isRejection, isTransient } from '../../upstream/errors.ts';
import { runRaw } from '../../upstream/raw-command.ts';
import type { Located } from '../branches/locate.ts';
import { serveLocated } from '../branches/serve.ts';
import type { Tilde } from '../tilde.ts';
import type { Checked } from './commands.ts';
import { connect } from './connection.ts';
import type { Deadline } from './deadline.ts';
import { type Reply, readReply, reasonOf } from './reply.ts';

/** Each may hold a reply of 16 MB. The others wait, which counts against their time. */
const inTurn = pLimit(8);
/** A reset or a release may give the name another copy between the login and the command. */
const TRIES = 4;
const CLEAN_UP_MS = 2000;

export interface Query extends Checked {
  located: Located;
  writes: boolean;
  caller: string;
  /** The most documents to take from its cursor. */
  limit: number;
}

/** The database name under which a client would ask for it. */
export function nameOf({ branch, at, position }: Located): string {
  if (at.kind === 'head') return branch.alias;
  return `${branch.alias}:${at.kind === 'pin' ? at.name : position.lsn}`;
}

/** The physical database that the name leads to, after a checkout if it needs one. */
async function databaseOf(tilde: Tilde, located: Located): Promise<string | undefined> {
  const { branch, at } = located;
  const name = nameOf(located).toLowerCase();
  const routed = () => copiesOf(tilde.journal, branch.project).find((copy) => tilde.routes.leadsTo(name, copy));
  // The copy of a followed `main` lags behind its history until it is asked for.
  const found = routed();
  const serve = () => (at.kind === 'head' ? serveHead(tilde, branch, name) : serveLocated(tilde, located, name));
  if (!found || found.mirror) await tilde.history.roots.during(serve);
  return routed()?.database;
}

export async function runQuery(tilde: Tilde, query: Query, deadline: Deadline): Promise<Reply> {
  const { roles } = tilde;
  const { located, writes, caller } = query;
  if (roles.refusal) {
    const message = `${roles.refusal}, and a query never runs under Tilde's own login.`;
    const hint =
      'Use `collections` and `show`, or a driver with a login of your own. Or give Tilde the role tildeUsers.';
    throw new TildeError('UNSUPPORTED', message, hint);
  }
  const author = writes ? splitCaller(caller).user : null;
  for (let tried = 0; tried < TRIES; tried++) {
    const database = await databaseOf(tilde, located);
    if (database === undefined) continue;
    deadline.signal.throwIfAborted();
    using login = roles.needed ? await roles.queries.lend({ database, writes, author }) : undefined;
    await tilde.hook?.('query prepared');
    try {
      return await inTurn(() => send(tilde, query, login, deadline));
    } catch (error) {
      // Neither refusal comes once a command has begun to run.
      const isStale = login && isCode(error, Code.authenticationFailed, Code.unauthorized);
      if (!isStale || tried === TRIES - 1) throw failureOf(tilde, error, query, deadline);
      if (isCode(error, Code.authenticationFailed) || database === (await databaseOf(tilde, located))) login.forget();
    }
  }
  throw new TildeError('STALE', `${nameOf(located)} was released each time it was checked out.`, 'Try again.');
}

function boundsOf({ name, limit }: Query, { leftMs }: Deadline): Document {
  // One more than is wanted shows whether there are more.
  const batch = { batchSize: limit + 1 };
  const hasCursor = ['aggregate', 'listCollections', 'listIndexes'].includes(name);
  return { ...(name === 'find' && batch), ...(hasCursor && { cursor: batch }), maxTimeMS: leftMs() };
}

async function send(tilde: Tilde, query: Query, login: Lent | undefined, deadline: Deadline): Promise<Reply> {
  const { signal } = deadline;
  signal.throwIfAborted();
  await using client = await connect(tilde, `tilde:${query.caller}`, login, signal);
  const session = client.startSession({ causalConsistency: false });
  const database = nameOf(query.located);
  const home = query.name === 'renameCollection' ? 'admin' : database;
  try {
    const bytes = await runRaw(client, home, [query.command, boundsOf(query, deadline)], { session, signal });
    const reply = readReply(bytes, query.limit);
    if (reply.close) await cleanUp(client, database, reply.close, session);
    return reply;
  } catch (error) {
    // MongoDB would finish a write whose client has left.
    if (signal.aborted && session.id) await cleanUp(client, 'admin', { killSessions: [session.id] });
    throw error;
  }
}

/** If this fails, MongoDB's own time limits end what is left. */
async function cleanUp(client: MongoClient, database: string, command: Document, session?: ClientSession) {
  const options = { signal: AbortSignal.timeout(CLEAN_UP_MS), ...(session && { session }) };
  await client
    .db(database)
    .command(command, options)
    .catch(() => {});
}

function failureOf({ upstream }: Tilde, error: unknown, { located, writes }: Query, deadline: Deadline): unknown {
  if (isCode(error, Code.maxTimeExpired)) return deadline.error;
  // The proxy hangs up on a command that holds up a change to its working copy for too long.
  if (error instanceof MongoNetworkError && upstream.isReachable) {
    const message = `The query on ${nameOf(located)} was cut off, as happens when a reset, a merge or a deletion has to wait for it, or MongoDB fails over.`;
    return new TildeError('UPSTREAM_UNAVAILABLE', message, writes ? deadline.error.hint : 'Run it again.', {
      cause: error,
    });
  }
  // The usual advice is to try again, which could make a write twice.
  if (writes && isTransient(error))
    return new TildeError('UPSTREAM_UNAVAILABLE', explain(error).message, deadline.error.hint, { cause: error });
  if (!isRejection(error)) return error;
  const byProxy = error.message.startsWith('tilde: ');
  const message = byProxy
    ? error.message.slice('tilde: '.length)
    : `MongoDB refused it: ${reasonOf(error.message, error.errInfo)}`;
  if (isCode(error, Code.unauthorized))
    return new TildeError('FORBIDDEN', message, 'A query can reach only the collections of its own branch.');
  if (byProxy && isCode(error, Code.commandNotSupported) && writes)
    return new TildeError('WRITE_REJECTED', message, 'The command was not run.');
  return new TildeError(byProxy ? 'UPSTREAM_ERROR' : 'INVALID_ARGUMENT', message, 'Put that right, and run it again.');
}
