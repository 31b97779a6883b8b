// Removes what `tilde run` has borrowed from a server, also if only a part of it was made.
import { hasCode } from '../../base/errors.ts';
import { projectIn } from '../../base/refs/project.ts';
import type { ServerOptions } from '../client/endpoint.ts';
import { type Send, transport } from '../client/transport.ts';
import { deleteFamily } from './family.ts';

/** The shortest time to live. A sandbox that someone has chosen to keep refuses it. */
const AT_ONCE = '1s';
const CLEAN_UP_MS = 60_000;

export interface Borrowed {
  server: Omit<ServerOptions, 'token'>;
  alias: string;
  /** Whether the project was made for this sandbox alone. */
  ownsProject: boolean;
}

function ignoreMissing(error: unknown): void {
  if (!hasCode(error, 'NOT_FOUND')) throw error;
}

export async function giveBack({ server, alias, ownsProject }: Borrowed): Promise<void> {
  const signal = AbortSignal.timeout(CLEAN_UP_MS);
  const send: Send = (name, given) => transport(server, 'client')(name, given, { signal });
  await send('sandbox.extend', { alias, ttl: AT_ONCE })
    .then((box) => deleteFamily(send, (box as { alias: string }).alias))
    .catch(ignoreMissing);
  if (ownsProject) await send('project.delete', { name: projectIn(alias), yes: true }).catch(ignoreMissing);
}
