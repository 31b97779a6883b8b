import type { Tilde } from '../tilde.ts';
import type { Address } from './settings.ts';

const LOOPBACK_FOR: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/** Where this machine reaches a listener that is bound to `host`. */
export const localAddress = (host: string, port: number): Address => ({ host: LOOPBACK_FOR[host] ?? host, port });

export const formatAddress = ({ host, port }: Address): string => `${host.includes(':') ? `[${host}]` : host}:${port}`;

/** The connection string for a reference, or with none for the server. */
export function uriOf({ settings, proxy }: Tilde, reference = '', login = ''): string {
  const address = settings.advertise ?? localAddress(settings.listen.host, proxy.port);
  const path = reference + (settings.tls ? '?tls=true' : '');
  return `mongodb://${login}${formatAddress(address)}${path ? `/${path}` : ''}`;
}
