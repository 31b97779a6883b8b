// MongoDB holds a login's `authenticationRestrictions` against Tilde's addresses, so the proxy holds them against the
// client's. It reads them as that user, since everyone may read their own.
import net from 'node:net';
import type { Document } from 'bson';
import { CODES } from './refusal.ts';
import { unlessRefused } from './upstream/link.ts';
import { type Ends, unmapped } from './wire/channel.ts';

interface Restriction {
  clientSource?: string[];
  serverAddress?: string[];
}

/** A user or a role. It has a list for itself and for each role below it, and one item of each list must be met. */
interface Holder {
  authenticationRestrictions?: Restriction[] | Restriction[][];
  inheritedAuthenticationRestrictions?: Restriction[][];
}

type Ask = (command: Document) => Promise<Document>;

/** The login may be on a secondary, which answers only with a read preference. */
const SHOWN = { showAuthenticationRestrictions: true, $readPreference: { mode: 'primaryPreferred' }, $db: 'admin' };
/** Atlas may forbid the question. Its users cannot have restrictions. */
const ATLAS_REFUSAL = 8000;

function listsOf({
  authenticationRestrictions: own = [],
  inheritedAuthenticationRestrictions: inherited = [],
}: Holder) {
  // A user's own are one list, and a role's are a list of them.
  return [...(own.some(Array.isArray) ? own : [own]), ...inherited] as Restriction[][];
}

/** For a user who is defined outside MongoDB. It may read only its direct roles, which tell of those that they inherit. */
async function rolesOf(ask: Ask): Promise<Holder[]> {
  const { authInfo } = await ask({ connectionStatus: 1, $db: 'admin' });
  const found: Holder[] = [];
  for (const role of (authInfo as { authenticatedUserRoles: Document[] }).authenticatedUserRoles) {
    const reply = await ask({ rolesInfo: role, ...SHOWN }).catch(unlessRefused(CODES.Unauthorized));
    found.push(...((reply?.roles ?? []) as Holder[]));
  }
  return found;
}

function isWithin(address: string | undefined, ranges: string[]): boolean {
  const plain = unmapped(address) ?? '';
  const family = net.isIPv4(plain) ? 'ipv4' : 'ipv6';
  const allowed = new net.BlockList();
  for (const [network = '', bits] of ranges.map((range) => range.split('/'))) {
    if (net.isIP(network) !== net.isIP(plain)) continue;
    allowed.addSubnet(network, Number(bits ?? (family === 'ipv4' ? 32 : 128)), family);
  }
  return allowed.check(plain, family);
}

const isMet = ({ clientSource, serverAddress }: Restriction, { remote, local }: Ends): boolean =>
  (!clientSource || isWithin(remote, clientSource)) && (!serverAddress || isWithin(local, serverAddress));

/** Whether the user who has just logged in may do so over a connection with these ends. Rejects if it cannot tell. */
export async function mayLogIn(ask: Ask, login: { user: string; db: string }, ends: Ends): Promise<boolean> {
  // The members' own login is restricted by a setting of the server, which no command here shows.
  if (login.db === 'local') return false;
  const reply = await ask({ usersInfo: login, ...SHOWN }).catch(unlessRefused(ATLAS_REFUSAL));
  if (!reply) return true;
  const users = reply.users as Holder[];
  const holders = login.db === '$external' ? [...users, ...(await rolesOf(ask))] : users;
  if (users.length === 0 && login.db !== '$external') return false;
  return holders.flatMap(listsOf).every((list) => list.length === 0 || list.some((item) => isMet(item, ends)));
}
