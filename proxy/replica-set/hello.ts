// `hello` as the upstream's replica set answers it, with the proxy's own addresses in place of the members'.
import { type Document, Double, serialize } from 'bson';
import { formatAddress } from '../../src/base/address.ts';
import { serializeFields } from '../../src/base/bson/raw.ts';
import type { ProxyOptions } from '../contract.ts';
import { NAME_ROOM_BYTES } from '../limits.ts';
import { replaceInHello } from '../names/handshake.ts';
import { type Ends, unmapped } from '../wire/channel.ts';
import type { Message } from '../wire/message.ts';
import type { Seat, Seats } from './seats.ts';

const REPLACED = new Set(['hosts', 'passives', 'arbiters', 'me', 'primary', 'compression']);
const EVERY_ADDRESS = new Set(['0.0.0.0', '::']);
/** What a driver checks of any server, also of one that it will not use. */
const CAPABILITIES = ['minWireVersion', 'maxWireVersion', 'maxBsonObjectSize', 'maxWriteBatchSize'];

export interface Caller {
  options: ProxyOptions;
  seats: Seats;
  seat: Seat;
  ends: Ends;
}

/** Unless it is told one, the proxy goes by a name that has worked for this client, and that its certificate has. */
function addressOf({ options: { listen, replicaSet }, ends }: Caller, { index, port = 0 }: Seat): string {
  const advertise = replicaSet?.advertise;
  if (advertise) return formatAddress({ host: advertise.host.toLowerCase(), port: advertise.port + index });
  const bound = EVERY_ADDRESS.has(listen.host) ? unmapped(ends.local) : undefined;
  return formatAddress({ host: (ends.servername ?? bound ?? listen.host).toLowerCase(), port });
}

function addresses(caller: Caller, primary?: string): Document {
  const { open, roster } = caller.seats;
  const among = (names: unknown[] = []) =>
    open.filter(({ name }) => names.includes(name)).map((seat) => addressOf(caller, seat));
  const [passives, [leading]] = [among(roster?.passives), among([primary])];
  return {
    hosts: among(roster?.hosts),
    ...(passives.length > 0 && { passives }),
    ...(leading && { primary: leading }),
    me: addressOf(caller, caller.seat),
  };
}

export function poseAsMember(reply: Message, caller: Caller): void {
  replaceInHello(reply, REPLACED, serializeFields(addresses(caller, reply.text(reply.get(reply.body, 'primary')))));
}

/** For a seat whose member is down or gone: one that serves nothing, but names the others. So one port is seed enough. */
export function absentMember(caller: Caller, roster: Document): Uint8Array {
  return serialize({
    ...{ isWritablePrimary: false, ismaster: false, secondary: false, setName: roster.setName },
    ...addresses(caller),
    ...Object.fromEntries(CAPABILITIES.map((name) => [name, roster[name]])),
    maxMessageSizeBytes: roster.maxMessageSizeBytes - NAME_ROOM_BYTES,
    logicalSessionTimeoutMinutes: roster.logicalSessionTimeoutMinutes,
    ok: new Double(1),
  });
}
