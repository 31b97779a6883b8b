import { formatAddress, localAddress } from '../base/address.ts';
import type { Tilde } from './tilde.ts';

export type Addressed = Pick<Tilde, 'settings' | 'proxy'>;

/** The connection string for a reference, or for the server itself if there is no reference. */
export function uriOf({ settings, proxy }: Addressed, reference = '', login = ''): string {
  const address = settings.advertise ?? localAddress(settings.listen.host, proxy.port);
  const path = reference + (settings.tls ? '?tls=true' : '');
  return `mongodb://${login}${formatAddress(address)}${path ? `/${path}` : ''}`;
}
