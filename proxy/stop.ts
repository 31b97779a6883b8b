// An orderly stop. A driver does not retry every command, so it is first told to send no more, and is served until then.
import { setTimeout as sleep } from 'node:timers/promises';
import { within } from '../src/base/async/within.ts';
import type { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { KeptCursor } from './contract.ts';

const POLL_MS = 10;
/** For a driver to act on what it was told, or to read its last errors and hang up. */
const FAREWELL_MS = 250;
/** A `getMore` awaits new data for a second by default. A tailable cursor would not survive its interruption. */
const AWAIT_MS = 1250;

async function until(done: () => boolean, timeoutMs: number): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  while (!done() && performance.now() < deadline) await sleep(POLL_MS);
}

/** Returns the cursors that are still open. */
export async function stop(
  context: Context,
  connections: Set<Connection>,
  listener: { close(): unknown },
): Promise<KeptCursor[]> {
  const { transactions, topology, cursors, limits } = context;
  // A driver that had been told could not send a transaction's next statement. Other commands go on meanwhile.
  context.stopping = 'holding transactions';
  await until(() => [...transactions.open].every(({ link }) => !link?.open || link.retired), limits.drainMs);

  // A driver whose monitor is cut off lets its commands in flight finish, and holds new ones until a server is back.
  context.stopping = 'leaving';
  listener.close();
  for (const connection of connections) if (connection.exchange.monitoring) connection.close();
  context.replicaSet?.seats.close();
  // One behind a balancer has no monitor. An error makes it drop its connections to this proxy, but only those whose
  // handshake is over.
  const dismissal = setTimeout(() => {
    for (const { exchange } of connections) exchange.dismissed = exchange.client.balanced;
  }, FAREWELL_MS / 2);
  const toldAtMs = performance.now();
  const isDone = ({ exchange }: Connection) => {
    const nowMs = performance.now();
    if (exchange.state === 'idle') return nowMs - Math.max(toldAtMs, exchange.beganAtMs) > FAREWELL_MS;
    return exchange.heldFor === 'shutdown' || (exchange.awaiting && nowMs - toldAtMs > AWAIT_MS);
  };
  await until(() => connections.values().every(isDone), limits.drainMs);

  clearTimeout(dismissal);
  const kept = cursors.keep();
  const interrupted = connections.values().some(({ exchange }) => exchange.state !== 'idle');
  const aborting = transactions.open.size > 0;
  if (aborting) await within(FAREWELL_MS, transactions.abort(transactions.open));
  topology.stop();
  if (interrupted || aborting) await until(() => connections.size === 0, FAREWELL_MS);
  for (const connection of connections) connection.close();
  return kept;
}
