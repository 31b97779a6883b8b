// How a member's name and the upstream's options become a socket.
import net from 'node:net';
import tls from 'node:tls';
import type { ProxyOptions, UpstreamTls } from '../contract.ts';
import { Channel, type ChannelEvents } from '../wire/channel.ts';

export type Dial = (host: string, events: ChannelEvents) => Channel;

function tlsOptions({ allowInvalidCertificates, allowInvalidHostnames, servername, ...context }: UpstreamTls) {
  return {
    secureContext: tls.createSecureContext(context),
    rejectUnauthorized: !allowInvalidCertificates,
    checkServerIdentity: allowInvalidHostnames ? () => undefined : tls.checkServerIdentity,
    ...(servername && { servername }),
  };
}

function addressOf(member: string) {
  // That is how drivers tell a Unix socket.
  if (member.endsWith('.sock')) return { path: member };
  const colon = member.lastIndexOf(':');
  const host = member.slice(0, colon).replace(/^\[|\]$/g, '');
  return { host, port: Number(member.slice(colon + 1)), ...(!net.isIP(host) && { servername: host }) };
}

export function dialer(upstream: ProxyOptions['upstream']): Dial {
  const secure = upstream.tls && tlsOptions(upstream.tls);
  return (host, events) => Channel.connect({ ...upstream.socket, ...addressOf(host) }, secure, events);
}
