import { findEndpoint } from '../client/endpoint.ts';
import { transport } from '../client/transport.ts';
import type { GlobalOptions } from './run.ts';
import { json, print, remark } from './views/terminal.ts';

export async function printConsoleLink(options: GlobalOptions): Promise<void> {
  // Tried first, so that a link is only printed if it signs in.
  await transport(options, 'cli')('project.list', { limit: 1 });
  const { url, token } = findEndpoint(options);
  // In the fragment, which a browser sends to no server.
  const link = `${url}/#token=${encodeURIComponent(token)}`;
  await print([options.json ? json({ url: link }) : link]);
  if (!options.json) remark('note', 'dim', 'The link holds the admin token, so keep it to yourself.');
}
