// Holds writes' replies until they are in the journal. Writes of one document share their calls to the host: one
// answer lets go of all that the same commit has stored.
import type { ProxyHost } from '../contract.ts';

interface Write extends PromiseWithResolvers<void> {
  clusterTime: bigint;
}

export class Barriers {
  readonly #host: Pick<ProxyHost, 'barrier'>;
  /** By database: the writes that have come since its call began. */
  readonly #queues = new Map<string, Write[]>();

  constructor(host: Pick<ProxyHost, 'barrier'>) {
    this.#host = host;
  }

  /** Waits for the write of one document at a cluster time. */
  pass(database: string, clusterTime: bigint): Promise<void> {
    const write = { clusterTime, ...Promise.withResolvers<void>() };
    const queue = this.#queues.get(database);
    if (queue) queue.push(write);
    else void this.#serve(database, [write]);
    return write.promise;
  }

  async #serve(database: string, queue: Write[]): Promise<void> {
    this.#queues.set(database, queue);
    while (queue.length > 0) {
      const asked = queue.splice(0);
      const earliest = asked.reduce((a, b) => (b.clusterTime < a.clusterTime ? b : a));
      try {
        const reached = await this.#host.barrier([database], earliest.clusterTime);
        if (reached === undefined) for (const write of asked) write.resolve();
        else {
          for (const write of [...asked, ...queue.splice(0)]) {
            if (write.clusterTime <= reached) write.resolve();
            else queue.push(write);
          }
        }
      } catch (error) {
        for (const write of asked) write.reject(error);
      }
    }
    this.#queues.delete(database);
  }
}
