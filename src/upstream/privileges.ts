// What Tilde's own user needs upstream.
import { MongoClient } from 'mongodb';
import type { Upstream } from './connection.ts';
import { Code, ignoring } from './errors.ts';

interface Privilege {
  resource: { db?: string; collection?: string; cluster?: boolean; anyResource?: boolean; system_buckets?: string };
  actions: string[];
}

/** The least that a user needs. Without `userAdminAnyDatabase` all works but project roles and sandboxes' users. */
export const ROLES = ['readWriteAnyDatabase', 'dbAdminAnyDatabase', 'userAdminAnyDatabase'];

export const PRIVILEGES_HINT = `Give Tilde's user the roles ${ROLES.join(', ')}, and on a sharded cluster clusterManager.`;

const EVERYWHERE = [
  'find',
  'changeStream',
  'insert',
  'update',
  'remove',
  'createCollection',
  'createIndex',
  'collMod',
  'dropDatabase',
  'bypassDocumentValidation',
];

export async function missingPrivileges(upstream: Upstream): Promise<string[]> {
  const { authInfo } = await upstream.run('admin', { connectionStatus: 1, showPrivileges: true });
  const held = (authInfo as { authenticatedUserPrivileges?: Privilege[] }).authenticatedUserPrivileges ?? [];
  const lacks = (covers: (resource: Privilege['resource']) => unknown) => (action: string) =>
    !held.some(
      ({ resource, actions }) =>
        (resource.anyResource ?? covers(resource)) && (actions.includes(action) || actions.includes('anyAction')),
    );
  return [
    ...EVERYWHERE.filter(lacks(({ db, collection }) => db === '' && collection === '')),
    ...(upstream.kind === 'sharded' ? ['appendOplogNote'] : []).filter(lacks(({ cluster }) => cluster)),
  ];
}

/** Credentials in the URI do not say that the deployment demands them, so ask it without. */
export async function demandsLogin(upstream: Upstream): Promise<boolean> {
  await using stranger = new MongoClient(upstream.anonymousUri());
  return !(await stranger.db('admin').command({ listDatabases: 1, nameOnly: true }).catch(ignoring(Code.unauthorized)));
}
