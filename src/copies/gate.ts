import type { Quietness } from '../../proxy/contract.ts';
import type { Copy } from './copy.ts';
import type { Parts } from './parts.ts';

/** Holds clients' commands for a copy until it is disposed. It resolves when none is in flight. */
export async function shutGate({ proxy, metrics }: Parts, { database }: Copy): Promise<Disposable & Quietness> {
  const stopTimer = metrics.gateShut.startTimer();
  const { quiet } = await proxy.shut(database);
  return {
    quiet,
    [Symbol.dispose]() {
      proxy.open(database);
      stopTimer();
    },
  };
}

/** Behind a shut gate: leaves clients no name, cursor or transaction by which to reach a copy. */
export async function cutOff({ proxy, routes }: Parts, copy: Copy): Promise<void> {
  await proxy.evict(copy.database);
  routes.withdraw(copy);
}
