import { setTimeout as sleep } from 'node:timers/promises';
import { type Db, type Document, MongoClient, MongoServerError } from 'mongodb';
import { TildeError } from '../../base/errors.ts';
import { LOOPBACK, type Mongod, POLL_MS, START_TIMEOUT_MS } from './process.ts';

/** What a member answers while it is still loading a stored configuration, or has one already. */
const TOO_EARLY = ['AlreadyInitialized', 'ConfigurationInProgress', 'NotYetInitialized', 'NotWritablePrimary'];
/** What it answers when it has lost an election, as it does until it has caught up. */
const LOST = ['CommandFailed'];

const unless = (codeNames: string[]) => (error: unknown) => {
  if (!(error instanceof MongoServerError && codeNames.includes(error.codeName ?? ''))) throw error;
};

const hostOf = (member: Mongod) => `${LOOPBACK}:${member.port}`;

/**
 * Any member can win the first election. Until a majority has a write of its term, a takeover rolls the others back to
 * the set's first entry, and MongoDB crashes on that.
 */
const canTakeOver = ({ secondary, primary, lastWrite }: Document): boolean =>
  !!secondary && !!primary && Number(lastWrite?.majorityOpTime?.t) >= 1;

/** Makes the members one replica set, or brings a stored one up to their ports. Returns its URI once the first leads. */
export async function formReplicaSet(name: string, members: readonly [Mongod, ...Mongod[]]): Promise<string> {
  const [first] = members;
  const hosts = members.map(hostOf);
  await using client = await MongoClient.connect(`mongodb://${hostOf(first)}/?directConnection=true`);
  const admin = client.db('admin');
  const deadline = Date.now() + START_TIMEOUT_MS;
  for (;;) {
    const hello = await admin.command({ hello: 1 });
    if (hello.isWritablePrimary) return `mongodb://${hosts.join(',')}/?replicaSet=${name}`;
    if (Date.now() > deadline) {
      const message = `MongoDB did not become primary in ${START_TIMEOUT_MS / 1000} s.`;
      throw new TildeError('STARTUP_FAILED', message, `See ${first.logPath}.`);
    }
    if (!hello.setName) await configure(admin, name, hosts).catch(unless(TOO_EARLY));
    else if (canTakeOver(hello)) await admin.command({ replSetStepUp: 1 }).catch(unless(LOST));
    await sleep(POLL_MS);
  }
}

async function configure(admin: Db, name: string, hosts: string[]): Promise<void> {
  const members = hosts.map((host, _id) => ({ _id, host }));
  const stored = await admin.command({ replSetGetConfig: 1 }).catch(unless(['NotYetInitialized']));
  if (!stored) {
    await admin.command({ replSetInitiate: { _id: name, members } });
  } else if (stored.config.members[0].host !== hosts[0]) {
    // The stored configuration names a port that was taken, so the member does not find itself in it.
    await admin.command({ replSetReconfig: { ...stored.config, members }, force: true });
  }
}
