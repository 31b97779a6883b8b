import type { Parts } from '../../copies/parts.ts';

/** The proxy has connections of its own, so it can be cut off while capture and operations work. */
export const proxyProblem = async ({ proxy }: Pick<Parts, 'proxy'>): Promise<string | null> =>
  (await proxy.reachesPrimary())
    ? null
    : "The proxy reaches no primary, so clients' commands fail. See the server's log.";
