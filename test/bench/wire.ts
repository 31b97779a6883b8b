// The proxy's rows. HAProxy leads to a working copy too, so that capture does the same work for both.

import { coldCheckoutMs } from './checkout.ts';
import { replacements, scattered } from './documents.ts';
import { measureProxy } from './proxy.ts';
import { startServer } from './rig.ts';

export async function* wireRows(mongod, { rounds, sampleMs }) {
  await using server = await startServer(mongod);
  const [subject, baseline, busy] = [await server.project(), await server.project(), await server.project(100_000)];
  let seed = 0;
  async function background() {
    await busy.orders.bulkWrite(replacements(scattered(1000, busy.count, ++seed), seed));
    await Promise.all([
      coldCheckoutMs(server, busy),
      server
        .run('snapshot.create', { ref: busy.main })
        .then(() => server.run('gc', { project: busy.name, retention: '0s' })),
    ]);
  }
  const results = await measureProxy({
    upstream: { port: mongod.port, database: baseline.orders.dbName },
    tilde: { port: server.port, database: subject.main },
    settle: () => server.barrier(subject.main),
    ...{ rounds: rounds * 2, sampleMs, background },
  });
  for (const { work, haproxy, tilde } of results) {
    const pick = (name) => ({
      subject: tilde.map((sample) => sample[name]),
      baseline: haproxy.map((sample) => sample[name]),
    });
    yield work.includes('background')
      ? {
          work: 'p99 of findOne during a checkout, a snapshot and GC',
          against: 'HAProxy',
          unit: 'ms',
          most: 2,
          ...pick('p99Ms'),
        }
      : { work, against: 'HAProxy', unit: '/s', least: 0.9, ...pick('perSecond') };
  }
}
