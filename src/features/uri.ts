import { formatAddress, localAddress } from '../base/address.ts';
import type { Tilde } from './tilde.ts';

/** The connection string for a reference, or with none for the server. */
export function uriOf({ settings, proxy }: Tilde, reference = '', login = ''): string {
  const address = settings.advertise ?? localAddress(settings.listen.host, proxy.port);
  const path = reference + (settings.tls ? '?tls=true' : '');
  return `mongodb://${login}${formatAddress(address)}${path ? `/${path}` : ''}`;
}
